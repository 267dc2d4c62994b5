"""The verifier that the rest of the library sees: a weighted sum of one or more parts."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Protocol, Self

from jaxreflect.tasks.problem import Problem, Response, Verdict
from jaxreflect.tasks.verifiers.failures import Failure, Health, Outcome
from jaxreflect.tasks.verifiers.scoring import Scoring


@dataclasses.dataclass(frozen=True)
class Progress:
    """The steps that are finished, and the steps in all, under the names that TRL's `trainer_state` has."""

    global_step: int = 0
    max_steps: int = 1


def reply_keys(responses: Sequence[Response]) -> list[Hashable]:
    """What a pool knows started replies by. Problems cannot be hashed, and two may have one id."""
    return [(_Identity(response.problem), response.text) for response in responses]


class _Identity:
    """Holds its problem, so that no other can take its address."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def __hash__(self) -> int:
        return id(self._problem)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._problem is self._problem


class Part(Protocol):
    name: str

    def start(self, responses: Sequence[Response], progress: Progress) -> None:
        """Begins on them in the background, if this part grades each reply by itself in a worker."""

    def forget(self) -> None:
        """Drops what was started and not collected."""

    def grade(self, responses: Sequence[Response], progress: Progress) -> Sequence[Outcome]:
        """One outcome for each response. A verdict without a score means that this part does not apply."""

    def check(self, problem: Problem) -> None: ...

    def close(self) -> None: ...


class CombinedVerifier:
    def __init__(self, parts: Sequence[Part], scoring: Scoring) -> None:
        self._parts, self._scoring = parts, scoring
        self._health = [Health(part.name) for part in parts]
        self._progress = Progress()

    def __call__(self, responses: Sequence[Response]) -> list[Verdict]:
        if not responses:
            return []
        columns = []
        try:
            for part, health in zip(self._parts, self._health, strict=True):
                columns.append(part.grade(responses, self._progress))
                health.record(responses, columns[-1])
        except BaseException:
            self._forget()
            raise
        verdicts = [self._combine(outcomes) for outcomes in zip(*columns, strict=True)]
        self._scoring.review(verdicts)
        return verdicts

    def start(self, responses: Sequence[Response]) -> None:
        """Begins to grade in the background, and returns at once. A later call with these responses collects."""
        for part in self._parts:
            part.start(responses, self._progress)

    def set_progress(self, finished: int, steps: int) -> None:
        """Tells reward functions that take `trainer_state` how far the run is, and drops uncollected work."""
        self._forget()
        self._progress = Progress(finished, steps)

    def check(self, problem: Problem) -> None:
        for part in self._parts:
            part.check(problem)

    def close(self) -> None:
        """Ends the workers. A later call starts new ones."""
        for part in self._parts:
            part.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _forget(self) -> None:
        for part in self._parts:
            part.forget()

    def _combine(self, outcomes: Sequence[Outcome]) -> Verdict:
        verdicts = []
        for part, outcome in zip(self._parts, outcomes, strict=True):
            if isinstance(outcome, Failure):  # The sum of the others would pass for a real score.
                return Verdict(None, error=f"{part.name}: {outcome.message}", success=self._scoring.success)
            verdicts.append(outcome)
        return self._scoring.combine(verdicts)
