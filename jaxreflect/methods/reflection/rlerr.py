"""GRPO with a judge's score for the quality of a reply's reflections, beside the verifier's for its outcome:

    R = r + reflection_weight * score / 10

The metric `reflection/effective` is the paper's ERR, `sum(right_i * n_i) / sum(n_i)`, where `n_i` counts the `cues` in
the answer `i`. The paper starts from a run of `scft`, and its judge is a larger model.

**Our reading.** The sum and its weight, since the paper gives neither.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.judged import Judged
from jaxreflect.methods.parts import judges, penalties
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem, Rollout, grouping

_QUALITY = """{problem}\n\nHere is a solution.\n{response}\n\nJudge only the places where it reflects on its own work. \
In order of importance: are they true, do they offer a fix, are they specific, do they really check, and do they add \
something new? End with a score from 0 to 10."""


@dataclasses.dataclass(frozen=True)
class RLERR(Judged):
    """Adds a judge's score for the quality of a reply's reflections to its reward."""

    paper = "arXiv 2601.12720"
    prompts: ClassVar = {"quality_prompt": ("response",)}

    quality_prompt: str = option(_QUALITY, "Asks the judge about a {response}.")
    reflection_weight: float = option(0.5, "The reward for the judge's highest score (lambda).", low=0)
    judge_scale: judges.Scale = "score"

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        groups = actor.attempt(problems)
        answers = grouping.members(groups)
        requests = [
            self.request(self.quality_prompt, it, response=judges.shown(actor, it.sample, self)) for it in answers
        ]
        scores = self.judge_scores(actor, requests)
        bonuses = grouping.split(self.reflection_weight * scores, [group.samples for group in groups])
        rewards = [group.rewards + bonus for group, bonus in zip(groups, bonuses, strict=True)]
        actor.note("reflection/score", *scores)
        counts = [penalties.count_cues(answer.sample.text, self) for answer in answers]
        actor.note("reflection/effective", *np.repeat([answer.verdict.correct for answer in answers], counts))
        return Collected(grouping.flat(self.credit(groups, rewards=rewards)))

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        judging = self.judge_loads(rollout.prompts * rollout.group_size, self.quality_prompt, rollout, prompt_tokens)
        return [*super().loads(rollout, prompt_tokens), *judging]
