"""Beside each group, the model is told the right answer and explains it. It is then taught that explanation and the
answer under the plain prompt, so a group in which all failed still gives a gradient.

    L = GRPO's loss - explanation_weight * log p(explanation, answer | x)

**Departures.** The variant with a DPO loss is not offered. The prompts are ours.

**Our reading.** We had third parties' notes, and no code. The weight of 0.04 is ours, and so is its straight-line
annealing. Every problem gets an explanation, which stays out of the baseline. Both terms sum over a response's tokens.
The verifier reads each explanation. One that it accepts already ends in the answer, and is taught as it is. Any other
has the answer added, however wrong its reasoning, unless `explanations=right`, which is ours. One that was cut off or
has no score is not taught.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from jaxreflect.engine.terms import Term
from jaxreflect.errors import UserError
from jaxreflect.losses import hold_then_decay
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts.spans import marked_tokens
from jaxreflect.methods.parts.terms import Likelihood
from jaxreflect.methods.reflection_method import ReflectionMethod
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Problem, Rollout, Row, grouping, hints
from jaxreflect.tasks.problem import Mark

_EXPLAIN = "The answer is {answer}. Reason your way to it, step by step, as if you had not been told."


@dataclasses.dataclass(frozen=True)
class ExPO(ReflectionMethod):
    """Adds the likelihood of its own explanation of the right answer to GRPO."""

    paper = "arXiv 2507.02834"
    prompts: ClassVar = {"explain_prompt": ("answer",), "conclusion": ("answer",)}

    explain_prompt: str = option(_EXPLAIN, "The note that asks for an explanation.")
    explanation_end: str | None = option(None, "A wrong explanation is cut after this text, such as </think>.")
    conclusion: str = option("\n\nThe answer is \\boxed{{answer}}.", "Follows it, in the form that the verifier reads.")
    explanations: Literal["all", "right"] = option("all", "Teach all, or only those that the verifier accepts.")
    explanation_weight: float = option(0.04, "Weight of their likelihood; 0 gives GRPO.", low=0)
    hold_steps: int | None = option(None, "The step from which that weight falls; None for never.", low=0)
    decay_steps: int = option(0, "Steps over which it falls to 0.", low=0)
    aggregation: Aggregation = "sequence_sum"

    def run_stages(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        rows = grouping.flat(self.credit(actor.attempt(problems)))
        if not self._weight(actor.step):
            return Collected(rows)
        explained = grouping.members(actor.attempt(problems, 1, notes=[*map(self._note, problems)]))
        taught = [self._taught(actor, explanation, index) for index, explanation in enumerate(explained)]
        shares = {"right": [verdict.correct for *_, verdict in explained], "taught": [row.mask for row in taught]}
        return Collected(rows + taught, metrics={f"explanation/{k}": float(np.mean(v)) for k, v in shares.items()})

    def _weight(self, step: int) -> float:
        left = 1 if self.hold_steps is None else hold_then_decay(step, self.hold_steps, self.decay_steps)
        return self.explanation_weight * float(left)

    def _note(self, problem: Problem) -> str:
        return self.request(self.explain_prompt, problem, answer=hints.answer_of(problem, "expo"))

    def _taught(self, actor: Actor, explained: Graded, group: int) -> Row:
        problem, sample, verdict = explained
        row = explained.row("explanation", group, context=actor.prompt(problem), mask=verdict.correct, reward=None)
        if verdict.correct or verdict.score is None or self.explanations == "right":
            return row
        kept, ended = actor.without_stop_token(sample.tokens), sample.stopped
        if self.explanation_end and (at := sample.text.find(self.explanation_end)) >= 0:
            marker = marked_tokens(actor.tokenizer, kept, Mark(at, at + len(self.explanation_end), ""))
            kept, ended = kept[: marker.end], True
        conclusion = hints.fill(self.conclusion, problem=problem.question, answer=str(problem.answer))
        if actor.opens_thinking(sample.context + kept):
            conclusion = f"\n</think>{conclusion}"
        return row.replace(tokens=kept + actor.tokenizer.reply(conclusion), mask=ended)

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        grpo = [dataclasses.replace(term, roles=("attempt",)) for term in super().terms(rollout)]
        shared = self.normaliser(rollout)
        return [*grpo, Likelihood(name="explanation", roles=("explanation",), weight=self._weight, **shared)]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.refills and self.explanation_weight and self.explanations == "all" and self.hold_steps is None:
            raise UserError(
                "Every problem learns from its explanation, so method.refills would replace none. Set it to 0, or set "
                "method.explanations=right or method.hold_steps."
            )

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        noted = actor.prompt(hints.with_note(problem, self._note(problem)))
        actor.require_room(f"{problem.id}, with its answer", noted, actor.rollout.max_new_tokens)

    def stage_loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        count, length = rollout.prompts, rollout.max_new_tokens
        note, ending = (self.size(text, prompt_tokens, answer=16) for text in (self.explain_prompt, self.conclusion))
        return [
            *super().stage_loads(rollout, prompt_tokens),
            Load("explaining", count, 1, prompt_tokens + note, length, trained=False),
            Load("explanation", count, 1, prompt_tokens, length + ending, sampled=False),
        ]
