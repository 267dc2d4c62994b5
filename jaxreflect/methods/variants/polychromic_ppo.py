"""Rewards sets of attempts for being both good and unlike each other. From a group of `N`, it forms sets of `set_size`:

    f(set) = mean reward * the share of distinct attempts,   A_i = mean over the sets with i of (f - mean f)

So a failure is reinforced if it makes its sets more varied. Rewards should lie between 0 and 1. Replies are distinct if
`diversity_pattern` finds different things in them, and episodes if they pass through different states.

In an environment, `vine_states` states of each problem's episodes are restored, and `N` more episodes are played from
each. Their first action gets the sets' advantage, and every other turn the standardised return.

**Departures.** There is no critic, and no KL from the sampling policy. Cloning an expert first is left to `sft`.

**Our reading.** The form for single replies, and the use of all sets, follow the authors' code for a later paper.
"""

import dataclasses
import itertools
import math
import re
from collections.abc import Hashable, Sequence

import numpy as np

from jaxreflect.engine.terms import Term
from jaxreflect.errors import UserError
from jaxreflect.methods.base import Collected, Load, State
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts import penalties, turn_control
from jaxreflect.options import option, pattern
from jaxreflect.rollout import Actor, Episode, Graded, Group, Rollout, grouping
from jaxreflect.rollout.episodes import episode_of, turn_rows

_MOST_SETS = 256  # Beyond that, they are drawn at random.


@dataclasses.dataclass(frozen=True)
class PolychromicPPO(GRPO):
    """Credits an attempt by the reward and the diversity of the sets that it belongs to."""

    paper = "arXiv 2509.25424"

    set_size: int = option(4, "The attempts in a set (n).", low=2)
    diversity_pattern: str = pattern(r"\S+", "Two replies are the same if it has the same matches in both.")
    counts_diversity: bool = option(True, "False gives every set the diversity 1, as a control.")
    vine_states: int = option(2, "In an environment, the states of each problem from which sets are played.", low=1)

    def learn_from(self, actor: Actor, groups: Sequence[Group], state: State) -> Collected:
        rng = actor.rng()
        if not actor.world:
            by_sets = [dataclasses.replace(group, advantages=self._advantages(actor, group, rng)) for group in groups]
            return Collected(grouping.flat(self.credit(by_sets)), state)
        owners = [index for index, group in enumerate(groups) if group.samples for _ in range(self.vine_states)]
        bases = [groups[index].members[rng.integers(len(groups[index].samples))] for index in owners]
        starts = [turn_control.start_after(it, int(rng.integers(len(episode_of(it).turns)))) for it in bases]
        vines, rows = actor.play(starts, actor.rollout.group_size), grouping.flat(self.credit(groups))
        for index, vine, credited in zip(owners, vines, self.credit(vines), strict=True):
            for attempt, row, advantage in zip(vine.members, credited, self._advantages(actor, vine, rng), strict=True):
                is_first = np.arange(len(episode_of(attempt).turns)) == episode_of(attempt).first_new
                rows += turn_rows(attempt, "vine", index, np.where(is_first, advantage, row.advantages))
        return Collected(rows, state)

    def _advantages(self, actor: Actor, group: Group, rng: np.random.Generator) -> np.ndarray:
        rewards, kinds = group.rewards - penalties.brevity(group, self) - group.costs, [*map(self._kind, group.members)]
        actor.note("distinct_wins", len({kind for kind, it in zip(kinds, group.verdicts, strict=True) if it.correct}))
        scored = np.flatnonzero(~np.isnan(rewards)).tolist()
        if math.comb(len(scored), self.set_size) <= _MOST_SETS:
            sets = [*map(list, itertools.combinations(scored, self.set_size))]
        else:
            sets = [rng.choice(scored, self.set_size, replace=False).tolist() for _ in range(_MOST_SETS)]
        return set_advantages(rewards, kinds if self.counts_diversity else range(len(kinds)), sets)

    def _kind(self, attempt: Graded) -> Hashable:
        if isinstance(episode := attempt.sample, Episode):
            return *(turn.position.anchor for turn in episode.turns), episode.position and episode.position.anchor
        return tuple(re.findall(self.diversity_pattern, episode.text))

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        if rollout.group_size <= self.set_size:
            raise UserError("A group needs several sets. Raise rollout.group_size above method.set_size.")
        return super().terms(rollout)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.replay == "successes":
            raise UserError("A stored episode has no states to restore or compare. Set method.replay=none.")

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        attempt, *others = super().loads(rollout, prompt_tokens)
        return [attempt, *others, attempt._replace(name="vine", contexts=rollout.prompts * self.vine_states)]


def set_advantages(rewards: np.ndarray, kinds: Sequence[Hashable], sets: Sequence[list[int]]) -> np.ndarray:
    """`[G]`, and 0 for an attempt that is in no set."""
    values = np.array([rewards[members].mean() * len({kinds[i] for i in members}) / len(members) for members in sets])
    belongs = np.array([[index in members for members in sets] for index in range(len(rewards))], float)  # [G, sets]
    if not sets or np.ptp(values) < 1e-12:
        return np.zeros(len(rewards))
    return belongs @ (values - values.mean()) / np.maximum(belongs.sum(1), 1)
