"""Learns to forecast its own performance. Beside each group of solutions, a second group forecasts their pass rate, the
length of a right one, and the concepts that help. Both get GRPO, and a forecast's reward is the mean of

    rate:      0.01^|forecast / top_rate - true rate|
    length:    1 if it lies strictly between the shortest and the longest right solution
    concepts:  the share that occur in more right solutions than wrong ones, leaving out those in the problem

From the step `gate_from` on, the forecasts save tokens. A problem is skipped if they agree that it is trivial or
hopeless, and a solution ends at twice their mean length.

**Departures.** The optional imitation of the best forecast is left out, and the concepts are not shown to the solver.

**Our reading.** Trivial and hopeless mean a mean forecast within 0.1 of either end.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.errors import refuse
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import derived
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option, pattern
from jaxreflect.rollout import Actor, Group, Problem, Rollout, grouping

_FORECAST = """{problem}\n\nDo not solve this. Forecast how you would do, in three lines:
Pass rate: how many of 8 attempts would be right\nLength: a right solution's tokens\nConcepts: a few, with commas"""
_PATTERNS = ("rate_pattern", "length_pattern", "concepts_pattern")


@dataclasses.dataclass(frozen=True)
class MASA(Staged):
    """Also rewards forecasts of a problem's pass rate, length and concepts, and may skip and cut by them."""

    paper = "arXiv 2510.03259"
    prompts: ClassVar = {"forecast_prompt": ("problem",)}

    forecast_prompt: str = option(_FORECAST, "Asks for a forecast.")
    forecast_tokens: int = option(512, "The longest forecast.", low=1)
    top_rate: int = option(8, "The forecast that stands for always right.", low=1)
    rate_pattern: str = pattern(r"(?i)pass rate\W*(\d{1,9})", "Its group is the forecast rate.")
    length_pattern: str | None = pattern(r"(?i)length\W*(\d{1,9})", "Its group is the length. None leaves that out.")
    concepts_pattern: str | None = pattern(
        r"(?i)concepts\W*(.+)", "Its group lists the concepts. None leaves them out."
    )
    gate_from: int | None = option(None, "The step from which forecasts skip problems and cut solutions.", low=0)
    clip_high: float = 0.28

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        requests, size = [self.request(self.forecast_prompt, problem) for problem in problems], actor.rollout.group_size
        forecasts = derived.attempt_derived(
            actor, problems, requests, grade=lambda *_: 0.0, tokens=self.forecast_tokens
        )
        said = [[actor.said(sample) * sample.stopped for sample in group.samples] for group in forecasts]
        if self.gate_from is None or actor.step < self.gate_from:
            groups = actor.attempt(problems)
        else:
            counts = [0 if self.is_skipped(texts) else size for texts in said]
            limits = [
                2 * np.mean(_numbers(self.length_pattern, texts) or [actor.rollout.max_new_tokens]) for texts in said
            ]
            samples = actor.sample_within([*map(actor.prompt, problems)], [*map(int, limits)], counts)
            groups = actor.verify(problems, samples)
            actor.note("skipped", *(not count for count in counts))
        rewards = [
            np.array([self.reward(text, group) for text in texts]) for texts, group in zip(said, groups, strict=True)
        ]
        actor.note("forecast/reward", *(reward for reward in np.concatenate(rewards) if not np.isnan(reward)))
        return Collected(grouping.flat([*self.credit(groups), *self.credit(forecasts, "forecast", rewards)]))

    def reward(self, forecast: str, group: Group) -> float:
        """NaN if no solution has a score. A part that cannot be read earns 0."""
        right, wrong = ([it.sample for it in group.members if it.verdict.correct == side] for side in (True, False))
        parts = [
            sum(0.01 ** abs(rate / self.top_rate - group.accuracy) for rate in _numbers(self.rate_pattern, [forecast]))
        ]
        if self.length_pattern:
            lengths = [len(sample.tokens) for sample in right] or [0]
            named = _numbers(self.length_pattern, [forecast])
            parts.append(sum(min(lengths) < length < max(lengths) for length in named))
        if self.concepts_pattern:
            listed = "".join(re.findall(self.concepts_pattern, forecast)[-1:]).lower().split(",")
            concepts = [
                it for it in dict.fromkeys(it.strip(" .") for it in listed) if it not in group.problem.question.lower()
            ]
            counts = [
                [sum(concept in it.text.lower() for it in side) for side in (right, wrong)] for concept in concepts
            ]
            parts.append(np.mean([in_right > in_wrong for in_right, in_wrong in counts] or [False]))
        return np.nan if np.isnan(group.accuracy) else float(np.mean(parts))

    def is_skipped(self, forecasts: Sequence[str]) -> bool:
        rates = np.array(_numbers(self.rate_pattern, forecasts)) / self.top_rate
        return len(rates) > 1 and float(rates.std()) < 0.1 and not 0.1 < rates.mean() < 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        given = {key: getattr(self, key) for key in _PATTERNS if getattr(self, key) is not None}
        refuse({f"method.{key} needs exactly one group.": re.compile(it).groups != 1 for key, it in given.items()})

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        [attempt], asked = super().loads(rollout, prompt_tokens), self.size(self.forecast_prompt, prompt_tokens)
        forecast = attempt._replace(context_tokens=prompt_tokens + asked, new_tokens=self.forecast_tokens)
        return [attempt, forecast._replace(name="forecast")]


def _numbers(finder: str | None, texts: Sequence[str]) -> list[int]:
    """The last that each text has."""
    return [int(it) for text in texts if finder for it in re.findall(finder, text)[-1:] if it.strip().isdecimal()]
