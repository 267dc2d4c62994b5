"""Credit by parts: several rewards for one reply, each with its own tokens, baseline and weight."""

import dataclasses
import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from jaxreflect.engine.rows import PerToken
from jaxreflect.losses._arrays import Numeric
from jaxreflect.methods.parts import advantages, penalties
from jaxreflect.rollout import Episode, Graded, Group, Row, Sample, grouping
from jaxreflect.rollout.samples import joined


class RewardPart(NamedTuple):
    """One reward for each of the `N` samples of some groups, in their order.

    Attributes:
      rewards: `[N]`, NaN for none.
      weight: multiplies the part's advantages.
      tokens: for each sample, the mask of the tokens that get them. The default is all.
      among: `[N]` keys. A sample is compared only with those of its group that have the same key.
      baseline: `[N]`, to be taken from the rewards in place of any comparison.
    """

    rewards: Numeric
    weight: float = 1.0
    tokens: Sequence[PerToken] | None = None
    among: Sequence[Hashable] | None = None
    baseline: Numeric | None = None


def credit_by_parts(
    groups: Sequence[Group], parts: Sequence[RewardPart], options: advantages.AdvantageOptions | None = None
) -> list[Row]:
    """A row for each sample, whose advantages are the weighted sum of those of the parts.

    The first part is the row's reward. It bears any penalties, and a sample that it leaves without one is not trained.
    `options` is a method that has GRPO's keys for advantages.
    """
    options = options or advantages.AdvantageOptions()
    owners = [index for index, group in enumerate(groups) for _ in group.samples]
    costs = np.array(grouping.flat(penalties.brevity(group, options) + group.costs for group in groups))
    parts = [parts[0]._replace(rewards=np.subtract(parts[0].rewards, costs)), *parts[1:]]
    by_part = [part.weight * _compared(part, owners, options) for part in parts]

    def row(place: int, member: Graded) -> Row:
        masks = (1.0 if part.tokens is None else np.asarray(part.tokens[place]) for part in parts)
        summed = advantages.shifted(sum(it[place] * mask for it, mask in zip(by_part, masks, strict=True)), options)
        reward = None if math.isnan(earned := np.asarray(parts[0].rewards)[place]) else float(earned)
        return member.row("attempt", owners[place], advantages=summed, mask=reward is not None, reward=reward)

    return [row(place, member) for place, member in enumerate(grouping.members(groups))]


def _compared(part: RewardPart, owners: Sequence[int], options: advantages.AdvantageOptions) -> np.ndarray:
    rewards, places = np.asarray(part.rewards, float), dict[Hashable, list[int]]()
    if part.baseline is not None or not owners:
        return np.nan_to_num(rewards - np.asarray(0.0 if part.baseline is None else part.baseline))
    for place, key in enumerate(zip(owners, owners if part.among is None else part.among, strict=True)):
        places.setdefault(key, []).append(place)
    table, compared = np.full((len(places), max(map(len, places.values()))), np.nan), np.zeros(len(owners))
    for line, members in zip(table, places.values(), strict=True):
        line[: len(members)] = rewards[members]
    for line, members in zip(advantages.standardised(table, options), places.values(), strict=True):
        compared[members] = line[: len(members)]
    return compared


def shaped(group: Group, reward: Callable[[Graded], float]) -> np.ndarray:
    """`[G]`: that reward for each member that has a score, and NaN for the others."""
    return np.array([np.nan if member.verdict.score is None else reward(member) for member in group.members], float)


def rescored(group: Group, rewards: Numeric) -> Group:
    """The group with these scores `[G]` in place of the verifier's. What was right stays right."""
    verdicts = [
        dataclasses.replace(verdict, score=float(reward), success=-math.inf if verdict.correct else math.inf)
        if verdict.score is not None
        else verdict
        for verdict, reward in zip(group.verdicts, np.asarray(rewards), strict=True)
    ]
    return dataclasses.replace(group, verdicts=verdicts)


def reshaped(groups: Sequence[Group], reward: Callable[[Graded], float]) -> list[Group]:
    """The groups, with that reward as each member's score."""
    return [rescored(group, shaped(group, reward)) for group in groups]


def entropies(sample: Sample) -> np.ndarray:
    """`[T]`: the sampler's entropy at each token, which is 0 at an episode's observations."""
    return (
        joined(sample.turns, [it.entropies for it in sample.turns]) if isinstance(sample, Episode) else sample.entropies
    )
