"""From graded groups to rows with group-relative advantages."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxreflect.errors import refuse
from jaxreflect.losses import group_advantages
from jaxreflect.losses._arrays import Numeric
from jaxreflect.losses.advantages import Scale, whitened_advantages
from jaxreflect.methods.parts import penalties
from jaxreflect.options import option
from jaxreflect.rollout import Graded, Group, Rollout, Row
from jaxreflect.rollout.episodes import require_one_sequence


@dataclasses.dataclass(frozen=True)
class AdvantageOptions(penalties.BrevityOptions):
    """How a group's rewards become advantages: the baseline and the scale."""

    advantage_scale: Scale = option("group", "Divide by the rewards' standard deviation in the group, batch, or none.")
    advantage_ddof: int = option(1, "1 for the sample standard deviation, 0 for the population's.", low=0, high=1)
    advantage_eps: float = option(1e-4, "Added to the standard deviation.", low=0)
    leave_one_out: bool = option(False, "The baseline is the mean of the group's other rewards.")
    advantage_shift: float = option(0.0, "Added to every advantage. AsymRE has 0.1, with objective=reinforce.")
    advantage_cap: float | None = option(None, "Advantages are clipped to plus or minus this.", low=0)


def check_episodes(rollout: Rollout, options: AdvantageOptions) -> None:
    """For `check_environment`, in a method that gives a whole episode one advantage."""
    require_one_sequence(rollout)
    refuse({"method.brevity_weight is for single replies, and not for episodes.": options.brevity_weight})


def standardised(rewards: Numeric, options: AdvantageOptions) -> np.ndarray:
    """The advantages `[..., G]` of rewards `[..., G]`, before any shift or cap."""
    scaling: Any = {"scale": options.advantage_scale, "ddof": options.advantage_ddof, "eps": options.advantage_eps}
    return group_advantages(rewards, leave_one_out=options.leave_one_out, **scaling)


def shifted(advantages: Numeric, options: AdvantageOptions) -> np.ndarray:
    cap = np.inf if options.advantage_cap is None else options.advantage_cap
    return np.clip(advantages + options.advantage_shift, -cap, cap)


def group_rows(
    groups: Sequence[Group], role: str, rewards: Sequence[Numeric] | None, options: AdvantageOptions
) -> list[list[Row]]:
    """Each group's rows, with their advantages. `GRPO.credit` explains the arguments."""
    table = np.full((len(groups), max((len(group.samples) for group in groups), default=0)), np.nan)  # [P, G]
    for index, group in enumerate(groups):
        earned = group.rewards if rewards is None else rewards[index]
        table[index, : len(group.samples)] = earned - penalties.brevity(group, options) - group.costs
    advantages = standardised(table, options)
    for index, group in enumerate(groups):
        if group.advantages is not None:
            advantages[index, : len(group.samples)] = group.advantages
    advantages = shifted(advantages, options)

    def row(member: Graded, index: int, place: int) -> Row:
        reward = None if np.isnan(table[index, place]) else float(table[index, place])
        advantage = float(advantages[index, place])
        return member.row(role, index, advantages=advantage, mask=reward is not None, reward=reward)

    return [[row(member, i, place) for place, member in enumerate(group.members)] for i, group in enumerate(groups)]


def whitened(rows: Sequence[Row], options: AdvantageOptions, ddof: int = 0) -> list[Row]:
    """The rows of `group_rows`, with their rewards standardised over all their tokens in place of within groups."""
    rewards, lengths = np.array([row.reward for row in rows], float), [len(row.tokens) for row in rows]
    scales = options.advantage_scale != "none"
    values = whitened_advantages(rewards, lengths, scale=scales, eps=options.advantage_eps, ddof=ddof)
    return [row.replace(advantages=float(value)) for row, value in zip(rows, shifted(values, options), strict=True)]


def with_lone_reward(rows: Sequence[Row], options: AdvantageOptions) -> list[Row]:
    """One group's rows. If only one has a reward it has no baseline, and that reward is its advantage, as in verl."""
    rewards = [row.reward for row in rows if row.reward is not None]
    if len(rewards) != 1:
        return list(rows)
    advantage = float(shifted(np.array(rewards[0]), options))
    return [row if row.reward is None else row.replace(advantages=advantage) for row in rows]
