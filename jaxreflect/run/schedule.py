"""When a run evaluates, saves and ends."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from jaxreflect.run.problem_counts import logged_problems
from jaxreflect.run.settings import Settings

_BUDGETS = {"token_budget": "tokens/sampled", "turn_budget": "env/turns"}  # The metric that each budget sums.


@dataclasses.dataclass
class Schedule:
    settings: Settings
    has_eval_sets: bool
    spent: dict[str, float] = dataclasses.field(default_factory=lambda: dict.fromkeys(_BUDGETS, 0))
    problems: int = 0
    reached_at_round_end: int = 0  # How many targets had been reached when the latest round ended.
    # Of the last step that was added:
    is_at_target: bool = False  # It reached a target in `until`, or ended the round in which one was reached.
    is_within_round: bool = False  # Its weights may be the initial ones again, so no target ends the run there.

    def add(self, metrics: Mapping[str, Any]) -> None:
        """Counts a step against the budgets."""
        before = len(self._reached())
        for key, metric in _BUDGETS.items():
            self.spent[key] += metrics.get(metric, 0)
        self.problems += logged_problems(metrics, self.settings.rollout.prompts)
        self.is_within_round, reached = bool(metrics.get("round/left")), len(self._reached())
        self.is_at_target = reached != (before if self.is_within_round else self.reached_at_round_end)
        if not self.is_within_round:
            self.reached_at_round_end = reached

    def _targets(self) -> dict[str, tuple[int, float]]:
        """Each key of `until` that is set, with its value and the count so far."""
        until, tokens = self.settings.until, self.spent["token_budget"]
        targets = {"until.tokens": (until.tokens, tokens), "until.problems": (until.problems, self.problems)}
        if until.problems and not tokens:  # A method that samples nothing would wait for its tokens for ever.
            del targets["until.tokens"]
        return {key: (target, count) for key, (target, count) in targets.items() if target}

    def _reached(self) -> list[str]:
        return [key for key, (target, count) in self._targets().items() if count >= target]

    def unreached(self) -> list[str]:
        """The keys of `until` that the run has yet to reach."""
        return [key for key in self._targets() if key not in self._reached()]

    def ended_by(self, step: int) -> str | None:
        """The config key whose limit ends the run at this step, or None."""
        counts = {"steps": step, **self.spent}
        limits = [key for key, count in counts.items() if count >= (getattr(self.settings, key) or math.inf)]
        targets = () if self.unreached() or self.is_within_round else self._targets()
        return next(iter([*limits, *targets]), None)

    def is_over(self, step: int) -> bool:
        return self.ended_by(step) is not None

    def steps_left(self, step: int) -> float:
        """An estimate of the remaining steps, if the budgets continue to be spent at the rate so far."""
        budgets = ((getattr(self.settings, key), spent) for key, spent in self.spent.items())
        ends = [step * budget / spent for budget, spent in budgets if budget and spent]
        last_target = max((step * goal / count for goal, count in self._targets().values() if count), default=math.inf)
        return max(min([self.settings.steps, last_target, *ends]) - step, 0)

    def evaluates(self, step: int) -> bool:
        """`step` is the last one that was added."""
        is_due = step == 0 or self.is_at_target or self._is_due(step, self.settings.eval.every)
        return self.has_eval_sets and is_due

    def saves(self, step: int) -> bool:
        return self._is_due(step, self.settings.checkpoint.every)

    def _is_due(self, step: int, every: int) -> bool:
        return self.is_over(step) or (every > 0 and step % every == 0)
