"""Credit for each stage of an open-ended task, from a judge. A reply or an episode has tagged stages, such as plan,
research, review and answer. The judge gives each stage `R_k` from 0 to 1, and that stage's tokens get `z(G_k)`:

    G_k = R_k + later_weight * sum over j > k of R_j

The policy also writes `reflections` reflections on one attempt at each problem. The judge scores them, GRPO trains
them, and the best is shown to later attempts at that problem. The verifier's scores are only logged.

**Departures.** The judge has one fixed prompt, where the paper's keeps and renews rubric items for each stage.
Reflections are trained in their own step, and are recalled for the same problem only, not for similar ones.

**Our reading.** `later_weight`, the grouping of reflections, and 0 for a stage that is missing.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.judged import Judged
from jaxreflect.methods.parts import advantages, credit, judges, retries, spans
from jaxreflect.options import option, pattern
from jaxreflect.rollout import Actor, Environment, Graded, Group, Problem, Rollout, Row, grouping, hints

_STAGE = """{problem}\n\nHere is the work so far.\n{response}\n\nHow well does its last stage serve the task, and keep \
to any rubric in its plan? End with a score from 0 to 10."""
_USEFUL = "{problem}\n\nAdvice: {reflection}\n\nHow much would that help a new attempt? End with a score from 0 to 10."


@dataclasses.dataclass(frozen=True)
class RubricEM(Judged):
    """Credits each stage of a reply by a judge's scores, and trains and keeps reflections that the judge likes."""

    paper = "arXiv 2605.10899"
    prompts: ClassVar = {
        "stage_prompt": ("response",),
        "useful_prompt": ("reflection",),
        "recall_prompt": ("reflection",),
    }

    stage_pattern: str = pattern(r"(?s)<(plan|research|review|answer)>.*?</\1>", "Each match is the next stage.")
    stages: int = option(4, "The number of stages.", low=1)
    later_weight: float = option(0.5, "What a stage gets of each later one's score.", low=0)
    stage_prompt: str = option(_STAGE, "Asks the judge about the {response} up to the end of a stage.")
    reflections: int = option(4, "The reflections on one attempt at each problem.", low=2)
    reflection_request: str = option("What should a new attempt at this do better? Be brief.", "Asks for one.")
    reflection_tokens: int = option(256, "The longest reflection.", low=1)
    useful_prompt: str = option(_USEFUL, "Asks the judge about a {reflection}.")
    useful_scale: judges.Scale = option("score", "How that answer is read, as in judge_scale.")
    recall_prompt: str = option("A lesson from an earlier attempt: {reflection}", "Shows the best one.")
    judge_scale: judges.Scale = "score"

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        bank = state or {}
        recalled = {
            it.id: self.request(self.recall_prompt, it, reflection=bank[it.id]) for it in problems if it.id in bank
        }
        groups = actor.attempt(problems, notes=[recalled.get(problem.id, "") for problem in problems])
        actor.note("bank/recalled", *(problem.id in recalled for problem in problems))
        rows, rng = self.stage_rows(actor, groups), actor.rng()
        chosen = [group.members[rng.integers(len(group.samples))] for group in groups if group.samples]
        reflections = self.judged_reflections(actor, chosen)
        for group in reflections:
            if group.rewards.max() and (best := actor.said(group.samples[int(group.rewards.argmax())])):
                bank[group.problem.id] = best
        return Collected(rows + grouping.flat(self.credit(reflections, "reflection")), bank)

    def stage_rows(self, actor: Actor, groups: Sequence[Group]) -> list[Row]:
        attempts = grouping.members(groups)
        found = [spans.matches(actor.tokenizer, it.sample, self.stage_pattern)[: self.stages] for it in attempts]
        present = [(index, k, stage) for index, stages in enumerate(found) for k, stage in enumerate(stages)]

        def request(attempt: Graded, stage: spans.Span) -> str:
            begun = dataclasses.replace(attempt.sample, tokens=attempt.sample.tokens[: stage.end])
            return self.request(self.stage_prompt, attempt, response=judges.shown(actor, begun, self))

        judged = self.judge_scores(actor, [request(attempts[index], stage) for index, _, stage in present])
        scores = np.zeros((self.stages, len(attempts)))  # R_k, as [K, N]
        masks = [[np.zeros(len(attempt.sample.tokens), bool) for attempt in attempts] for _ in scores]
        for (index, k, stage), score in zip(present, judged, strict=True):
            scores[k, index], masks[k][index][stage.start : stage.end] = score, True
        actor.note("stages/score", *scores.T.ravel())
        returns = scores + self.later_weight * (scores.sum(0) - scores.cumsum(0))  # G_k
        parts = [credit.RewardPart(rewards, tokens=tokens) for rewards, tokens in zip(returns, masks, strict=True)]
        return credit.credit_by_parts(groups, parts, self)

    def judged_reflections(self, actor: Actor, attempts: Sequence[Graded]) -> list[Group]:
        requests, each = [self.reflection_request] * len(attempts), [range(self.reflections)] * len(attempts)
        written = retries.reflect(actor, attempts, requests, self.reflection_tokens, self.reflections)
        pairs = zip((attempt for attempt in attempts for _ in range(self.reflections)), written, strict=True)
        asked = [self.request(self.useful_prompt, attempt, reflection=actor.said(it)) for attempt, it in pairs]
        scores = dataclasses.replace(self, judge_scale=self.useful_scale).judge_scores(actor, asked)
        actor.note("reflection/score", *scores)
        problems = [attempt.problem for attempt in attempts]
        return [*map(grouping.with_scores, problems, grouping.split(written, each), grouping.split(scores, each))]

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        advantages.check_episodes(rollout, self)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        prompt = prompt_tokens + self.size(self.recall_prompt, prompt_tokens, reflection=self.reflection_tokens)
        [attempt], count = super().loads(rollout, prompt), rollout.prompts * rollout.group_size * self.stages
        before = prompt + rollout.max_new_tokens + hints.size(self.reflection_request)
        longest = max(self.stage_prompt, self.useful_prompt, key=len) + "{response}{reflection}"
        count = max(count, rollout.prompts * self.reflections)
        judging = self.judge_loads(count, longest, rollout, prompt, reflection=self.reflection_tokens)
        reflecting = Load("reflection", rollout.prompts, self.reflections, before, self.reflection_tokens)
        return [attempt, reflecting, *judging]
