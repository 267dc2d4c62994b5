"""TRACE: Token-Routed Alignment for Critical rEasoning (arXiv 2605.10194).

An annotator marks a few critical spans of each response. A copy of the policy, told privately what kind
of span there is, teaches those tokens through a KL. GRPO trains all the others, and takes the spans back as
the KL is annealed away. With m_t the span mask, D_t its route's KL and l_t GRPO's token loss:

    L = mean over responses of (1 / |y|) sum_t [ (1 - m_t lam_k / w0) l_t + lam_k m_t D_t ]
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from jaxreflect.engine.rows import Row
from jaxreflect.engine.terms import Teacher, Term
from jaxreflect.losses import hold_then_decay
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.methods import hints
from jaxreflect.methods.actor import Actor, Graded, Rollout
from jaxreflect.methods.annotators import Annotating
from jaxreflect.methods.base import Collected, Load, Snapshot
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.spans import Span, span_mask
from jaxreflect.methods.terms import Distillation
from jaxreflect.model.tokenizer import Tokens
from jaxreflect.options import option
from jaxreflect.tasks.problem import Problem

Route = Literal["forward", "reverse", "off"]

_NOTE = "Private note, not to be mentioned: take special care over this kind of step: {labels}."


@dataclasses.dataclass(frozen=True)
class TRACE(Annotating, GRPO):
    """Distils a privately hinted copy of the policy on critical spans only, then anneals into GRPO."""

    paper = "arXiv 2605.10194"

    key_spans: Route = option("forward", "The KL on key spans of right responses: forward, reverse or off.")
    error_spans: Route = option("off", "The KL on error spans of wrong responses: forward, reverse or off.")
    distill_weight: float = option(0.5, "The weight of that KL before it is annealed; 0 is GRPO.", low=0)
    hold_steps: int = option(10, "Steps at the full weight.", low=0)
    decay_steps: int = option(30, "Steps over which the weight then falls to 0.", low=0)
    vocabulary_clip: float | None = option(0.05, "Caps each vocabulary entry's summand; None for no cap.", low=0)
    teacher_sees: Literal["labels", "reference"] = option("labels", "Span labels, or the reference solution.")
    teacher_prompt: str = option(_NOTE, "The note that carries the labels to the teacher.")
    teacher_refresh: int = option(10, "Steps between copies of the policy; 0 freezes the teacher.", low=0)
    clip_high: float = 0.28
    aggregation: Aggregation = "sequence_mean"

    def __post_init__(self) -> None:
        super().__post_init__()
        hints.check_fields("method.teacher_prompt", self.teacher_prompt, needed=["labels"])

    @property
    def routes(self) -> dict[str, Any]:
        """The direction of each KL that is on, by the name of its term."""
        routes = {"key_spans": self.key_spans, "error_spans": self.error_spans}
        return {name: route for name, route in routes.items() if route != "off" and self.distill_weight}

    @property
    def _longest_labels(self) -> Sequence[str]:
        return max(self.key_labels, self.error_labels, key=lambda labels: len(str(labels)))

    def annealing(self, step: int) -> float:
        """lam_k / w0."""
        return float(hold_then_decay(step, self.hold_steps, self.decay_steps))

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        groups = actor.attempt(problems)
        unmarked = dict.fromkeys(self.routes, 0.0)
        rows = [row.replace(weights=unmarked) for group in self.credit(groups) for row in group]
        if not self.annealing(actor.step):
            return Collected(rows)

        responses = [member for group in groups for member in group.members]
        routed = [i for i, r in enumerate(responses) if r.verdict.score is not None and _kind(r) in self.routes]
        annotations = self.annotate(actor, [responses[i] for i in routed])
        for i, spans in zip(routed, annotations, strict=True):
            if spans:  # A response whose annotation failed keeps full GRPO.
                rows[i] = self._route(actor, rows[i], responses[i], spans)

        marked = sum(np.sum(row.weights[name]) for row in rows for name in self.routes)
        metrics = {"spans/coverage": marked / sum(len(row.tokens) for row in rows)}
        if routed:
            metrics["spans/failed"] = np.mean([not np.any(rows[i].weights[_kind(responses[i])]) for i in routed])
        return Collected(rows, metrics=metrics)

    def _route(self, actor: Actor, row: Row, response: Graded, spans: Sequence[Span]) -> Row:
        mask = span_mask(spans, len(row.tokens), self.cap)
        return row.replace(
            weights={**row.weights, _kind(response): mask, "policy": 1 - mask * self.annealing(actor.step)},
            contexts={"teacher": self.teacher_context(actor, response.problem, [s.label for s in spans])},
            notes={**row.notes, "spans": [[int(s.start), int(s.end), s.label] for s in spans]},
        )

    def teacher_context(self, actor: Actor, problem: Problem, labels: Sequence[str]) -> Tokens:
        """Labels shape the teacher's distribution. It sees neither the spans' text nor their positions."""
        if self.teacher_sees == "reference":
            return actor.prompt(hints.after_solved_turn(problem))
        note = hints.fill(self.teacher_prompt, labels=", ".join(sorted(set(labels))))
        return actor.prompt(hints.with_note(problem, note))

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        span_terms = [
            Distillation(
                name=name,
                direction=direction,
                clip=self.vocabulary_clip,
                teacher=Teacher("teacher", context="teacher"),
                weight=lambda step: self.distill_weight * self.annealing(step),
                **self.normaliser(rollout),
            )
            for name, direction in self.routes.items()
        ]
        return [*super().terms(rollout), *span_terms]

    def snapshots(self) -> Mapping[str, Snapshot]:
        teacher = Snapshot(every=self.teacher_refresh, until=self.hold_steps + self.decay_steps)
        return {**super().snapshots(), **({"teacher": teacher} if self.routes else {})}

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        note = hints.size(self.teacher_prompt, labels=len(", ".join(self._longest_labels)))
        hint = note if self.teacher_sees == "labels" else prompt_tokens + rollout.max_new_tokens
        attempts = [
            load._replace(teacher_tokens=prompt_tokens + hint) for load in super().loads(rollout, prompt_tokens)
        ]
        return [*attempts, *(self.annotation_loads(rollout, prompt_tokens) if self.routes else ())]

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        if self.annotator == "reference":
            hints.reference_of(problem, "annotator=reference")
        longest = self.teacher_context(actor, problem, self._longest_labels)
        actor.require_room(f"{problem.id}, as the teacher sees it", longest, actor.rollout.max_new_tokens)


def _kind(response: Graded) -> str:
    return "key_spans" if response.verdict.correct else "error_spans"
