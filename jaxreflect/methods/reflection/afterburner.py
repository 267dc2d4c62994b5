"""Learns to make a program cheaper. The prompt has a solution with its verdict and cost, and GRPO pays its rewrites:

    R = 0.5 (T + 0.5 [it passes] * tanh(clip((old cost - new cost) / old cost, -1, 1))) + 0.2 [it has an answer]

`T` is 1 from failing to passing, 0.5 if both pass, -0.5 if both fail, and -1 from passing to failing. With
`verifier=code_cost` the cost is the lines executed. A failing solution has no cost, so mending it earns `T` alone.

**Departures.** The paper measures time and memory, which would keep a run from resuming exactly. The first solution is
the policy's, unless `start_column` gives one. The cold start is left to `sft`.

**Our reading.** At inference a rewrite is kept only if it is better, where the verifier is asked.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from jaxreflect.errors import UserError, unknown
from jaxreflect.losses import transition_reward
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import credit, derived, prompts
from jaxreflect.methods.parts.retry_metrics import retry_metrics
from jaxreflect.methods.reflection_method import ReflectionMethod
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Problem, Rollout, grouping

_REWRITE = "{verdict} {feedback}\n\nRewrite it so that it passes all tests, and does as little work as it can."


@dataclasses.dataclass(frozen=True)
class Afterburner(prompts.VerdictOptions, ReflectionMethod):
    """Pays a rewrite of a solution for passing the tests, and for costing less."""

    paper = "arXiv 2505.23387"
    prompts: ClassVar = {"cheaper_prompt": ()}

    cheaper_prompt: str = option(_REWRITE, "Asks for the rewrite. The {feedback} of code_cost gives the cost.")
    cost: Literal["lines", "tokens"] = option("lines", "The verifier's reward `lines`, or the reply's length.")
    start_column: str | None = option(None, "A column with the solution to rewrite.")

    def run_stages(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        if column := self.start_column:
            old = actor.grade(problems, [actor.given(actor.prompt(it), str(it.columns[column])) for it in problems])
        else:
            old = grouping.members(actor.attempt(problems, 1))
        groups = derived.attempt_derived(actor, old, [self.request(self.cheaper_prompt, it) for it in old])
        pairs, new = [*zip(old, groups, strict=True)], grouping.members(groups)
        rewards = [credit.shaped(group, functools.partial(self.reward, first)) for first, group in pairs]
        rows = [first.row("attempt", index) for index, first in enumerate(old)]
        rows += grouping.flat(self.credit(groups, "retry", rewards))
        actor.note("cost", *(self._cost(rewrite) for rewrite in new if rewrite.verdict.correct))
        before = [first for first, group in pairs for _ in group.samples]
        return Collected(rows, metrics=retry_metrics(len(old), before, new))

    def reward(self, old: Graded, new: Graded) -> float:
        passes = old.verdict.correct, new.verdict.correct
        change = transition_reward(*passes, mended=1, stayed_right=0.5, stayed_wrong=-0.5, broke=-1)
        saving = np.tanh(np.clip(1 - self._cost(new) / self._cost(old), -1, 1)) if all(passes) else 0
        return float(0.5 * (change + 0.5 * saving) + 0.2 * (new.verdict.answer is not None))

    def _cost(self, attempt: Graded) -> float:
        if self.cost == "lines" and "lines" not in attempt.verdict.rewards:
            raise UserError("method.cost=lines needs a count of lines. Set verifier=code_cost, or method.cost=tokens.")
        return max(attempt.verdict.rewards["lines"] if self.cost == "lines" else len(attempt.sample.tokens), 1)

    def second_attempts(self, actor: Actor, attempts: Sequence[Graded]) -> Sequence[Graded]:
        shown = [derived.as_first(actor, attempt) for attempt in attempts]
        rewrites = derived.attempt_derived(actor, shown, [self.request(self.cheaper_prompt, it) for it in shown], 1)
        pairs = zip(attempts, grouping.members(rewrites), strict=True)
        return [
            old if old.verdict.correct and self.reward(old, new) <= self.reward(old, old) else new for old, new in pairs
        ]

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        if self.start_column:
            if not problem.columns.get(self.start_column):
                raise unknown(f"or empty column in {problem.id}:", self.start_column, problem.columns)
            actor.check_reply(problem, actor.tokenizer.reply(str(problem.columns[self.start_column])))

    def stage_loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        attempt, retry = derived.loads(rollout, prompt_tokens, self.size(self.cheaper_prompt, prompt_tokens), False)
        return [attempt._replace(samples=1), retry]
