"""Charges for checking an answer that was already right. A judge finds where the right answer first appears, and counts
the `v` checks after it:

    R = 1 + R_verify + R_final,   R_verify = clip(1 - (v - low) / (high - low), 0, 1),   R_final = +1 or -1

The bounds are `check_range` if at least half of the group is right, and otherwise its fewest and most checks. With no
check, `R_verify` is `R_final`. A reply that never has the right answer gets -3, and one that was cut off loses 1 more.
The loss is kept on the fifth of each reply's tokens with the most entropy, a negative advantage has its ratio clipped
on both sides, and groups with equal rewards are replaced.

**Departures.** Groups are replaced by new problems, and not by repeating the easiest. Faults of language and repetition
are not charged. `counted_by=cues` needs no judge.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from jaxreflect.errors import refuse
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.judged import Judged
from jaxreflect.methods.parts import credit, dynamic_sampling, judges, penalties
from jaxreflect.options import option, pattern
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout, grouping, hints

_COUNT = """{problem}\n\nThe right answer is {answer}. Here is a solution.\n{response}\n\nFind where it first \
reaches that answer. End with how often it checks it again afterwards, or with "never" if it never reaches it."""


@dataclasses.dataclass(frozen=True)
class RAPO(dynamic_sampling.RefillOptions, Judged):
    """Charges for the checks that follow the first right answer, and trains only high-entropy tokens."""

    paper = "arXiv 2601.01718"
    prompts: ClassVar = {"count_prompt": ("response", "answer?")}

    counted_by: Literal["judge", "cues"] = option("judge", "The judge counts, or the cues after first_pattern do.")
    count_prompt: str = option(_COUNT, "Asks the judge.")
    first_pattern: str = pattern(r"(?<!\w){answer}(?!\w)", "For counted_by=cues: finds the first right {answer}.")
    check_range: tuple[int, ...] = option((2, 10), "The checks that are free, and those that lose the whole reward.")
    high_entropy_share: float = 0.2
    clip_high: float = 0.28
    dual_clip: float | None = 1.28
    refills: int = 3

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        def draw(batch: Sequence[Problem]) -> list[Group]:
            groups = actor.attempt(batch)
            checks = grouping.split(self._checks(actor, grouping.members(groups)), [group.samples for group in groups])
            return [
                credit.rescored(it, self.rewards(it, np.array(its))) for it, its in zip(groups, checks, strict=True)
            ]

        groups, dropped = dynamic_sampling.fill(actor, problems, draw, lambda group: group.is_mixed, self)
        return Collected(grouping.flat(self.credit(groups)) + grouping.logged(dropped, first=len(groups)))

    def rewards(self, group: Group, checks: np.ndarray) -> np.ndarray:
        """`checks [G]` is NaN for a reply that never has the right answer."""
        final, found = np.array([2.0 * verdict.correct - 1 for verdict in group.verdicts]), checks[~np.isnan(checks)]
        low, high = self.check_range if group.accuracy >= 0.5 or not len(found) else (found.min(), found.max())
        verify = np.clip(1 - (checks - low) / (high - low), 0, 1) if high > low else 1.0
        rewards = np.where(np.isnan(checks), -3, 1 + np.where(checks == 0, final, verify) + final)
        return rewards - [not sample.stopped for sample in group.samples]

    def _checks(self, actor: Actor, attempts: Sequence[Graded]) -> list[float]:
        def by_cues(attempt: Graded) -> float:
            wanted = self.first_pattern.replace("{answer}", re.escape(str(attempt.problem.answer)))
            first = re.search(wanted, text := attempt.sample.text)
            return penalties.count_cues(text[first.end() :], self) if first else np.nan

        def request(attempt: Graded) -> str:
            shown = judges.shown(actor, attempt.sample, self)
            return self.request(self.count_prompt, attempt, response=shown, answer=str(attempt.problem.answer))

        def read(text: str) -> float:
            last = "".join(re.findall(r"(?i)\b(never|\d{1,4})\b", text)[-1:])
            return float(last) if last.isdigit() else np.nan

        if self.counted_by == "cues":
            counts = np.array([*map(by_cues, attempts)], float)
        else:
            votes = judges.replies(actor, [*map(request, attempts)], self)
            counts = judges.mean_vote(np.array([[*map(read, texts)] for texts in votes]))
        # A reply that ends right has reached the answer, whatever was found.
        counts[np.isnan(counts) & [attempt.verdict.correct for attempt in attempts]] = 0
        actor.note("checks", *counts[~np.isnan(counts)])
        return counts.tolist()

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse({"method.check_range needs two numbers, as in 2,10.": len(self.check_range) != 2})

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        hints.answer_of(problem, "rapo")

    @property
    def asks_judge(self) -> bool:
        return self.counted_by == "judge"

    @property
    def picks_problems(self) -> bool:
        return self.refills > 0

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        count = rollout.prompts * rollout.group_size
        judging = self.judge_loads(count, self.count_prompt, rollout, prompt_tokens, answer=64)
        return [*super().loads(rollout, prompt_tokens), *judging]
