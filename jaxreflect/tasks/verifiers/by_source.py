"""A verifier for several sources, which hands each response to the verifier of its problem's source."""

from collections.abc import Mapping, Sequence

from jaxreflect.errors import UserError
from jaxreflect.tasks.problem import Problem, Response, Verdict, Verifier, start_grading


def source_name(problem: Problem) -> str | None:
    return problem.origin.name if problem.origin else None


class BySource:
    """Sources that share a verifier are graded in one call to it."""

    def __init__(self, verifiers: Mapping[str | None, Verifier]) -> None:
        self._verifiers = verifiers
        self._distinct = list(dict.fromkeys(verifiers.values()))

    def _for(self, problem: Problem) -> Verifier:
        if source_name(problem) not in self._verifiers:
            raise UserError(
                f"{problem.id} belongs to no source, so it has no verifier. A method that makes its own problems must "
                "derive them from a training problem with dataclasses.replace."
            )
        return self._verifiers[source_name(problem)]

    def _places(self, responses: Sequence[Response]) -> dict[Verifier, list[int]]:
        places: dict[Verifier, list[int]] = {}
        for place, response in enumerate(responses):
            places.setdefault(self._for(response.problem), []).append(place)
        return places

    def __call__(self, responses: Sequence[Response]) -> list[Verdict]:
        verdicts: dict[int, Verdict] = {}
        for verifier, places in self._places(responses).items():
            verdicts.update(zip(places, verifier([responses[place] for place in places]), strict=True))
        return [verdicts[place] for place in range(len(responses))]

    def start(self, responses: Sequence[Response]) -> None:
        for verifier, places in self._places(responses).items():
            start_grading(verifier, [responses[place] for place in places])

    def check(self, problem: Problem) -> None:
        self._for(problem).check(problem)

    def set_progress(self, finished: int, steps: int) -> None:
        for verifier in self._distinct:
            verifier.set_progress(finished, steps)

    def close(self) -> None:
        for verifier in self._distinct:
            verifier.close()
