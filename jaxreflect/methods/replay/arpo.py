"""GRPO on episodes, in which a group with no success borrows one. Each problem keeps its latest wins. If a group's
outcomes have a deviation below 0.05 and a mean below 0.2, a stored win replaces its first episode.

    R = outcome - 0.5 [an action was invalid]

A stored episode starts from the ratio 1. Before training, the initial model tries some of the problems, and the run
keeps those that it wins at least once.

**Our reading.** That rule of the filter. If no problem passes, all that were tried are kept. A win is what the
environment calls one, where the code takes an outcome above 0.1.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.errors import refuse
from jaxreflect.methods.base import Collected, Load, State
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts import credit, dynamic_sampling, picking, replay
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout, grouping
from jaxreflect.rollout.episodes import episode_of
from jaxreflect.tasks.data.mixtures import pick


@dataclasses.dataclass(frozen=True)
class ARPO(GRPO):
    """Puts a stored win into each group of episodes that has none."""

    paper = "arXiv 2505.16282"
    needs_environment: ClassVar[bool] = True

    tried_problems: int = option(384, "The problems that the filter tries; 0 for no filter.", low=0)
    tries: int = option(16, "The initial model's episodes at each of them.", low=1)
    successes_kept: int = 8
    clip_high: float = 0.3

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        state = state or {}
        if self.tried_problems:
            if not picking.are_current(actor, state.get("winnable", {})):
                tried = picking.named(actor, self.tried_problems)
                groups = zip(tried, picking.probe(actor, [*tried], self.tries), strict=True)
                state["winnable"] = {place: tried[place] for place, group in groups if group.accuracy > 0} or tried
            problems = pick([actor.problems[place] for place in state["winnable"]], len(problems), actor.rng())
            actor.note("filter/problems", len(state["winnable"]))
        return super().collect(actor, problems, state)

    def judge(self, actor: Actor, problems: Sequence[Problem], sizes: Sequence[int], state: State) -> list[Group]:
        played, rng, groups = super().judge(actor, problems, sizes, state), actor.rng(), []
        for group in played:
            is_lost = not np.isnan(group.accuracy) and np.nanmean(group.rewards) < 0.2
            is_flat = dynamic_sampling.deviation(group) < 0.05
            stored = replay.successes(actor, group, 1, state, rng) if is_lost and is_flat else []
            actor.note("replay/joined", bool(stored))
            groups.append(Group.of(group.problem, [*stored, *group.members[len(stored) :]]))
        replay.store_successes(grouping.members(played), state, self)
        return credit.reshaped(groups, _reward)

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse({"arpo has a replay of its own. Set method.replay=none.": self.replay != "none"})

    @property
    def picks_problems(self) -> bool:
        return bool(self.tried_problems or self.refills)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        attempt, *others = super().loads(rollout, prompt_tokens)
        stored = attempt._replace(name=replay.REPLAY, samples=1, sampled=False)
        return [attempt, *others, stored, picking.load(rollout, prompt_tokens, self.tries)]


def _reward(attempt: Graded) -> float:
    return (attempt.verdict.score or 0) - 0.5 * (not all(turn.valid for turn in episode_of(attempt).turns))
