"""Why a row has no score, and when that is reason to stop."""

import dataclasses
import logging
import traceback
from collections.abc import Sequence

from jaxreflect import plugins
from jaxreflect.errors import UserError, printable
from jaxreflect.tasks.problem import Response, Verdict

logger = logging.getLogger(__name__)

_LONGEST_MESSAGE = 1000
_WARNINGS = 3
_ROWS_IF_NEW = 3
_ROWS_IF_PROVEN = 16


@dataclasses.dataclass(frozen=True)
class Failure:
    """Stands in the place of a result.

    Attributes:
      message: what went wrong.
      raised: whether it was an exception, and not a hang, a crash or a reply that could not be read.
    """

    message: str
    raised: bool = False

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        text = str(error) if isinstance(error, UserError) else f"{_place(error)}: {type(error).__name__}: {error}"
        return cls(printable(text[:_LONGEST_MESSAGE]) + "..." * (len(text) > _LONGEST_MESSAGE), raised=True)


Outcome = Verdict | Failure

OUT_OF_TOKENS = Failure("The judge ran out of tokens. Raise grading.judge.max_tokens.")


def _place(error: BaseException) -> str:
    """The last line that ran of the user's own code, or else the last line of all."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = ([frame for frame in frames if not plugins.is_library(frame.filename)] or frames)[-1]
    return f"{frame.filename}, line {frame.lineno}"


class Health:
    """Tells a verifier that meets a bad row from one that is broken."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._has_worked = False
        self._rows = self._problems = 0  # In the batches that failed as a whole, since the last that did not.
        self._warnings: set[str] = set()

    def record(self, responses: Sequence[Response], outcomes: Sequence[Outcome]) -> None:
        """Raises a UserError if the verifier is broken, and warns of its first few failures."""
        pairs = zip(responses, outcomes, strict=True)
        failures = [(response.problem.id, outcome) for response, outcome in pairs if isinstance(outcome, Failure)]
        if len(failures) < len(outcomes):
            self._has_worked, self._rows, self._problems = True, 0, 0
        elif failures:
            self._rows += len(failures)
            self._problems += len({where for where, _ in failures})
            where, first = failures[0]
            if self._is_broken(first):
                which = f"each of the last {self._rows} rows" if self._has_worked else "every row"
                raise UserError(f"The verifier {self._name} failed on {which}. For {where}: {first.message}")
        for where, failure in failures:
            if len(self._warnings) < _WARNINGS and failure.message not in self._warnings:
                self._warnings.add(failure.message)
                logger.warning("A reply to %s is unscored, since %s failed: %s", where, self._name, failure.message)

    def _is_broken(self, failure: Failure) -> bool:
        if self._has_worked:  # A few odd replies, or the whole group of one odd problem, must not end a long run.
            return self._rows >= _ROWS_IF_PROVEN and self._problems > 1
        return failure.raised or self._rows >= _ROWS_IF_NEW  # A lone hang is more likely the reply's fault.
