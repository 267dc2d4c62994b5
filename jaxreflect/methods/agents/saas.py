"""Learns when a search is needless. Half of a group must answer at once, and half may search. The allowance `n*` is 0
if at least two of the first half are right, and otherwise the fewest searches of a right episode. From `charge_from`
on:

    R = s - search_cost * [right] * max(0, searches - n*),   s = the score, or 0.1 for a well-formed miss

Each half is standardised by itself. The paper's score is `env.options.metric=f1`.

**Paper and code.** The released script splits groups for one data set only. We follow its README, and split all.

**Our reading.** The step at which the charge begins. A reply that searches against its instruction scores 0.
Every turn before the answer counts as a search, or a malformed one would be a free try.
"""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from jaxreflect.errors import refuse
from jaxreflect.methods.base import Collected, Load, State
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts import credit, phases, prompts
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Graded, Group, Problem, Rollout, Start, grouping
from jaxreflect.rollout.episodes import episode_of


@dataclasses.dataclass(frozen=True)
class SAAS(GRPO):
    """Charges for the searches beyond those that a problem is seen to need."""

    paper = "arXiv 2605.29796"
    needs_environment: ClassVar[bool] = True

    search_cost: float = option(0.05, "Taken from a right episode for each search beyond the allowance (beta).", low=0)
    charge_from: int = option(50, "The step at which that begins. An early charge is easily hacked.", low=0)
    no_search_prompt: str = option("Do not search. Answer from what you know.", "The note of the first half.")
    clip_high: float = 0.28
    kl_weight: float = 0.001

    def judge(self, actor: Actor, problems: Sequence[Problem], sizes: Sequence[int], state: State) -> list[Group]:
        starts = [
            Start(problem, prompts.request(self.no_search_prompt, problem, self), turns=1) for problem in problems
        ]
        unaided = actor.play(starts, [size // 2 for size in sizes])
        searching = actor.attempt(problems, [size - size // 2 for size in sizes])
        return [Group.of(it.problem, it.members + other.members) for it, other in zip(unaided, searching, strict=True)]

    def learn_from(self, actor: Actor, groups: Sequence[Group], state: State) -> Collected:
        charges = phases.current(actor, {"outcome": self.charge_from, "charged": 1}) == "charged"
        plain = ((group, actor.prompt(group.problem)) for group in groups)
        halves = [np.array([sample.context == prompt for sample in group.samples]) for group, prompt in plain]
        rewards = [
            self.rewards(actor, group, half, self.search_cost * charges)
            for group, half in zip(groups, halves, strict=True)
        ]
        part = credit.RewardPart(grouping.flat(rewards), among=grouping.flat(halves))
        return Collected(credit.credit_by_parts(groups, [part], self), state)

    def rewards(self, actor: Actor, group: Group, may_search: np.ndarray, cost: float) -> np.ndarray:
        def score(attempt: Graded) -> float:
            return attempt.verdict.score or 0.1 * (episode_of(attempt).end == "done")

        right = np.array([verdict.correct for verdict in group.verdicts])
        searches = np.array([len(episode_of(attempt).turns) - 1 for attempt in group.members])
        allowed = 0 if (right & ~may_search).sum() >= 2 else min(searches[right & may_search], default=0)
        excess = right * np.maximum(searches - allowed, 0)
        actor.note("searches", *searches[may_search])
        actor.note("searches/needless", *excess[may_search])
        return credit.shaped(group, score) - cost * excess

    def __post_init__(self) -> None:
        super().__post_init__()
        prompts.check_options({"no_search_prompt": ()}, self)
        faults = {
            "method.no_search_prompt must say something, or the halves are alike.": not self.no_search_prompt.strip(),
            "A stored win belongs to neither half. Set method.replay=none.": self.replay == "successes",
        }
        refuse(faults)

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        super().check_environment(rollout, kind)
        refuse(
            {"Each half of a group needs two episodes. Set rollout.group_size to 4 or more.": rollout.group_size < 4}
        )

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        return super().loads(rollout, prompt_tokens + prompts.size(self.no_search_prompt, prompt_tokens, self))
