"""When a run evaluates, saves and ends."""

import dataclasses

from jaxreflect.run.settings import Settings


@dataclasses.dataclass
class Course:
    settings: Settings
    has_eval_sets: bool
    sampled: int  # Tokens, up to the latest step.

    def is_over(self, step: int) -> bool:
        budget = self.settings.token_budget
        return step >= self.settings.steps or (budget is not None and self.sampled >= budget)

    def evaluates(self, step: int) -> bool:
        return self.has_eval_sets and (step == 0 or self._is_due(step, self.settings.eval.every))

    def saves(self, step: int) -> bool:
        return self._is_due(step, self.settings.checkpoint.every)

    def _is_due(self, step: int, every: int) -> bool:
        return self.is_over(step) or (every > 0 and step % every == 0)
