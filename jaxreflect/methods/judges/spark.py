"""Beside GRPO, the step's own groups become further problems whose answers are known, and the policy trains on those
too.

    a group with equal verdicts    "is this right?"
    a mixed group                  the same with the chance `single_share`, or else "which of these two is better?"
    a group with a wrong answer    also that answer, to be repaired

The model's own verdicts never reward its answers. An evaluation adds `eval/verdict_accuracy`, the balanced accuracy of
its verdicts on its own held-out answers.

**Departures.** The new problems join the same update. The code queues them for a step of their own, which with its
defaults comes after every ordinary one. A repair always sees the whole wrong answer, where the code hides the reasoning
for half of them. A judging problem shows all that follows the thinking, and not only the final answer. The prompts are
ours.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import cases, judges, ratings
from jaxreflect.methods.parts.retries import retry
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout, grouping

_REPAIR = "That answer may have a mistake. Check it, correct anything that is wrong, and give your whole answer again."


@dataclasses.dataclass(frozen=True)
class SPARK(cases.CaseOptions, Staged):
    """Also trains on judging and repairing its own answers, whose verdicts are known."""

    paper = "arXiv 2509.22624"
    prompts: ClassVar = {"judge_prompt": ("response",), "compare_prompt": ("first", "second"), "recheck_prompt": ()}

    judge_prompt: str = option(ratings.IS_CORRECT, "Asks whether a {response} is right, as yes or no.")
    recheck_prompt: str = option(_REPAIR, "Asks for the repair.")
    single_share: float = option(
        0.3, "The chance that a mixed group gives one answer to judge, not two.", low=0, high=1
    )
    recycled_share: float = option(0.5, "The most problems of each new kind, as a share of the step's.", low=0, high=1)
    kl_weight: float = 0.001

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        groups, rng, size = actor.attempt(problems), actor.rng(), actor.rollout.group_size
        scored, most = [group for group in groups if not np.isnan(group.accuracy)], self._most(actor.rollout)
        asked = [self._case(actor, group, rng) for group in scored[:most]]
        wrong = [_any(rng, [m for m in group.members if m.failed]) for group in scored if group.accuracy < 1][:most]

        judged = cases.answer(actor, asked, size, self.judging_tokens)
        repairs = retry(actor, wrong, [self.request(self.recheck_prompt, attempt) for attempt in wrong], size)
        actor.note("judging/accuracy", *(group.accuracy for group in judged if group.samples))
        actor.note("repair/accuracy", *(group.accuracy for group in repairs if not np.isnan(group.accuracy)))
        credited = [*self.credit(groups), *self.credit(judged, cases.JUDGING), *self.credit(repairs, "repair")]
        return Collected(grouping.flat(credited))

    def _case(self, actor: Actor, group: Group, rng: np.random.Generator) -> cases.Case:
        right, wrong = [m for m in group.members if m.verdict.correct], [m for m in group.members if m.failed]
        if not (right and wrong) or rng.random() < self.single_share:
            return cases.of_one(actor, _any(rng, right + wrong), self.judge_prompt, self)
        better, worse = (judges.shown(actor, _any(rng, side).sample, self) for side in (right, wrong))
        return cases.of_two(group.problem, better, worse, rng.random() < 0.5, self)

    def held_out_metrics(self, actor: Actor, problems: Sequence[Problem]) -> Mapping[str, float]:
        attempts = [it for it in grouping.members(actor.attempt(problems, 1)) if it.verdict.score is not None]
        asked = [cases.of_one(actor, attempt, self.judge_prompt, self) for attempt in attempts]
        found = cases.balanced_accuracy(asked, [g.accuracy for g in cases.answer(actor, asked, 1, self.judging_tokens)])
        return {} if np.isnan(found) else {"verdict_accuracy": found}

    def _most(self, rollout: Rollout) -> int:
        return round(self.recycled_share * rollout.prompts)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        answer, sizes = rollout.max_new_tokens, (max(self._most(rollout), 1), rollout.group_size)
        judging = max(
            cases.request_tokens(p, prompt_tokens, answer, self) for p in (self.judge_prompt, self.compare_prompt)
        )
        return [
            *super().loads(rollout, prompt_tokens),
            Load(cases.JUDGING, *sizes, judging, self.judging_tokens),
            Load("repair", *sizes, prompt_tokens + answer + self.size(self.recheck_prompt, prompt_tokens), answer),
        ]


def _any(rng: np.random.Generator, members: Sequence[Graded]) -> Graded:
    return members[int(rng.integers(len(members)))]
