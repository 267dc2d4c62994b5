"""One completion solves, checks and solves again. A solution scores +1 or -1. A check scores +1 if its verdict on the
solution before it is true, -1 if it is false, and 0 without one. With `K` a unit's sum of `log p_old - log p_ref`:

    outcome:  the unit is the completion,  A = leave-one-out(last solution's score) - unit_kl_weight * K
    process:  the unit is a span,          A = s * (score - b) - unit_kl_weight * K

`b` is the mean score of all earlier spans that had the same scores before them, and 0 until there are ten. `s` is 2 for
a solution that flips the verdict and for a check of a right one, and otherwise 1. A unit has one importance ratio. A
completion whose leave-one-out term is 0 is not trained. The paper's `unit_kl_weight` for `process` is 0.05.

**Departures.** A check stands between tags, where the paper has marker phrases. The warm-up is left to `sft`.
"""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxreflect.errors import refuse
from jaxreflect.losses.advantages import Scale
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.methods.base import Collected, Load, Snapshot
from jaxreflect.methods.parts import inline
from jaxreflect.methods.parts.terms import Ratio
from jaxreflect.methods.reflection_method import ReflectionMethod
from jaxreflect.options import option, pattern
from jaxreflect.rollout import Actor, Problem, Rollout, Row, Sample, grouping, hints

_INSTRUCTION = """Give a whole answer. Then check it between <reflection> and </reflection>, and end the check with \
"correct" or "incorrect". After "incorrect", answer and check again."""


class Scored(NamedTuple):
    start: int
    end: int
    score: int
    factor: int  # s


@dataclasses.dataclass(frozen=True)
class S2R(inline.InlineOptions, ReflectionMethod):
    """Trains solving and self-checking in one completion, by its outcome or span by span."""

    paper = "arXiv 2502.12853"

    credits: Literal["outcome", "process"] = option("outcome", "What is paid: the last solution, or each span.")
    unit_kl_weight: float = option(0.01, "Weight (beta) of a unit's KL, which is taken from its advantage.", low=0)
    verdict_pattern: str = pattern(
        r"(?i)\b(?:(?P<wrong>incorrect|not correct|wrong)|correct)\b", "Its last match is a check's verdict."
    )
    instruction_prompt: str = _INSTRUCTION
    ratio: Ratio = "geometric"
    aggregation: Aggregation = "sequence_mean"
    advantage_scale: Scale = "none"
    leave_one_out: bool = True

    def run_stages(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        groups = inline.attempt(actor, problems, self, ends_in_check=True)
        completions, totals = grouping.flat(groups), dict(state or {})
        graded = [*map(inline.as_group, groups)]
        signs = [np.where(np.isnan(it.rewards), np.nan, [2.0 * v.correct - 1 for v in it.verdicts]) for it in graded]
        rows = grouping.flat(self.credit(graded, rewards=signs))
        spans = [[*self.scored(actor, completion)] for completion in completions]
        if self.credits == "outcome":
            units = [row for row in rows if row.advantages]
            rows = [row.untrained() for row in rows if not row.advantages]
        else:
            pairs = [(row, its) for row, its in zip(rows, spans, strict=True) if row.mask and its]
            mean = float(np.mean([len(its) for _, its in pairs] or [1]))  # So that each completion counts once.
            units = [it for row, its in pairs for it in span_rows(row, its, mean / len(its), state or {}, totals)]
            rows = [row.untrained() for row in rows]
        return Collected(rows + self._with_kl(actor, units), totals, inline.metrics(completions))

    def scored(self, actor: Actor, completion: inline.Revised) -> Iterator[Scored]:
        whole, answers = completion.sample, completion.answers.members
        starts = [len(answer.sample.context) - len(whole.context) for answer in answers]
        ends = [*starts[1:], len(whole.tokens)]
        for place, (answer, start, after) in enumerate(zip(answers, starts, ends, strict=True)):
            is_right, end = answer.verdict.correct, min(start + len(answer.sample.tokens), after)
            flips = place > 0 and is_right != answers[place - 1].verdict.correct
            is_checked = place < len(completion.reflections)
            yield Scored(start, end if is_checked else after, 2 * is_right - 1, 1 + flips)
            if is_checked:
                verdicts = [*re.finditer(self.verdict_pattern, actor.tokenizer.decode(whole.tokens[end:after]))]
                score = (2 * (bool(verdicts[-1]["wrong"]) != is_right) - 1) if verdicts else 0
                actor.note("verdict/accuracy", score > 0)
                yield Scored(end, after, score, 1 + is_right)

    def _with_kl(self, actor: Actor, units: list[Row]) -> list[Row]:
        if not (self.unit_kl_weight and units):
            return units
        texts = [row.context for row in units], [row.tokens for row in units]
        scored = zip(units, actor.score(*texts), actor.score(*texts, "reference"), strict=True)
        weight = self.unit_kl_weight
        return [row.replace(advantages=row.advantages - weight * (old - ref).sum()) for row, old, ref in scored]

    def two_answers(self, actor: Actor, problems: Sequence[Problem]) -> Sequence[tuple[Sample, Sample]]:
        return inline.two_answers(actor, problems, self, ends_in_check=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        inline.check_options(self)
        hints.check_pattern("method.verdict_pattern", self.verdict_pattern, "wrong")
        message = "With method.credits=process no span bears a penalty. Set overlong_share and brevity_weight to 0."
        refuse({message: self.credits == "process" and (self.overlong_share or self.brevity_weight)})

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {**super().snapshots(), **({"reference": Snapshot()} if self.unit_kl_weight else {})}

    def stage_loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        [attempt] = super().stage_loads(rollout, prompt_tokens + self.size(self.instruction_prompt, prompt_tokens))
        context = attempt.context_tokens + attempt.new_tokens
        span = Load(
            "span", rollout.prompts, 4 * rollout.group_size, context, attempt.new_tokens, sampled=False, scored=True
        )
        return [attempt._replace(scored=True)] if self.credits == "outcome" else [attempt._replace(trained=False), span]


def span_rows(whole: Row, spans: Sequence[Scored], weight: float, before: Any, totals: Any) -> Iterator[Row]:
    """`before` has the sum and the count of the scores after each history, and `totals` takes in those of `spans`."""
    notes = {key: whole.notes[key] for key in ("sample", "stopped")}
    shared: Any = {"role": "span", "group": whole.group, "temperature": whole.temperature, "notes": notes}
    for place, (start, end, score, factor) in enumerate(spans):
        history = " ".join(str(span.score) for span in spans[:place])
        total, count = totals.get(history, (0, 0))
        totals[history] = total + score, count + 1
        total, count = before.get(history, (0, 0))
        advantage = factor * (score - (total / count if count >= 10 else 0))
        if start < end:
            texts = whole.context + whole.tokens[:start], whole.tokens[start:end]
            yield Row(*texts, advantage, weights={"policy": weight}, reward=score, **shared)
