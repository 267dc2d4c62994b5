"""Calls a reward function that takes a batch, so that a faulty row costs only itself."""

import abc
import functools
import itertools
import logging
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.tasks.problem import Response
from jaxreflect.tasks.verifiers import functions, results
from jaxreflect.tasks.verifiers.combined import Progress, reply_keys
from jaxreflect.tasks.verifiers.config import GradingConfig
from jaxreflect.tasks.verifiers.failures import Failure, Outcome
from jaxreflect.tasks.verifiers.pool import Pool

logger = logging.getLogger(__name__)

_LEEWAY = 4  # A batch may take this many times as long as the last one, and grading.timeout on top.


def _set_up(function: functions.UserFunction) -> Callable[[tuple[int, dict[str, Any]]], list[Outcome]]:
    call = functions.start(function)
    return lambda batch: results.read_batch(call(batch[1]), count=batch[0])


class BatchReward(abc.ABC):
    """A subclass gives the arguments of its form."""

    def __init__(self, function: functions.UserFunction, config: GradingConfig) -> None:
        self.name, self._function, self._timeout = function.name, function, config.timeout
        self._pool = Pool(self.name, functools.partial(_set_up, function), config.workers)
        self._per_reply = config.per_reply
        self._warned: set[str] = set()
        self._pace = 0.0  # Seconds a row in the last whole batch, or 0 if none has worked yet.

    @abc.abstractmethod
    def _arguments(self, responses: Sequence[Response], progress: Progress) -> dict[str, Any]: ...

    def _keys(self, responses: Sequence[Response]) -> list[Hashable]:
        """What the pool knows a started reply by."""
        return reply_keys(responses)

    def _explained(self, failure: Failure, batch: Sequence[Response]) -> Failure:
        return failure

    def start(self, responses: Sequence[Response], progress: Progress) -> None:
        if self._per_reply:  # Otherwise a score may depend on the rest of the batch.
            items = [(1, self._arguments([response], progress)) for response in responses]
            self._pool.start(items, self._timeout, self._keys(responses))

    def grade(self, responses: Sequence[Response], progress: Progress) -> list[Outcome]:
        if self._per_reply:
            singly = self._call([[response] for response in responses], progress, self._timeout, self._keys(responses))
            return [result if isinstance(result, Failure) else result[0] for result in singly]
        result = self._call_whole(responses, progress, self._timeout + _LEEWAY * self._pace * len(responses))
        if not isinstance(result, Failure):
            return result
        outcomes = self._narrow(responses, progress, result)
        healthy = [index for index, outcome in enumerate(outcomes) if not isinstance(outcome, Failure)]
        if len(healthy) < 2:
            return outcomes
        # A score may depend on the rest of the batch, so the sound rows are graded together once more. Each is known
        # to finish, so a function that is merely slow now gets its full time.
        again = self._call_whole([responses[index] for index in healthy], progress, self._timeout * len(healthy))
        if not isinstance(again, Failure):
            together = dict(zip(healthy, again, strict=True))
            return [together.get(index, outcome) for index, outcome in enumerate(outcomes)]
        problem = f"The verifier {self.name} fails on a batch of rows that it can score apart. {again.message}"
        if len(healthy) == len(responses) and not self._pace:
            raise UserError(problem)
        self._warn_once("apart", f"{problem} The scores of the smaller calls are used.")
        return outcomes

    def forget(self) -> None:
        self._pool.forget()

    def close(self) -> None:
        self._pool.close()

    def _call_whole(self, responses: Sequence[Response], progress: Progress, seconds: float) -> list[Outcome] | Failure:
        started = time.monotonic()
        [result] = self._call([responses], progress, seconds)
        if not isinstance(result, Failure) and len(responses) > 1:
            self._pace = (time.monotonic() - started) / len(responses)
        return result

    def _narrow(self, responses: Sequence[Response], progress: Progress, failure: Failure) -> list[Outcome]:
        """Grades each problem's rows apart, since a function may need whole groups, and then the rest row by row."""
        outcomes: list[Outcome] = [failure] * len(responses)
        rows = range(len(responses))
        groups = [list(group) for _, group in itertools.groupby(rows, lambda row: responses[row].problem.id)]

        def attempt(batches: list[list[int]]) -> list[int]:
            failed = []
            answers = self._call([[responses[row] for row in batch] for batch in batches], progress, self._timeout)
            for batch, result in zip(batches, answers, strict=True):
                failed += batch if isinstance(result, Failure) else []
                for place, row in enumerate(batch):
                    outcomes[row] = result if isinstance(result, Failure) else result[place]
            return failed

        if len(responses) > 1:
            suspects = attempt(groups) if 1 < len(groups) < len(responses) else rows
            attempt([[row] for row in suspects])
        return outcomes

    def _call(
        self, batches: Sequence[Sequence[Response]], progress: Progress, seconds: float, keys: Sequence[Hashable] = ()
    ) -> list[list[Outcome] | Failure]:
        items = [(len(batch), self._arguments(batch, progress)) for batch in batches]
        pairs = zip(self._pool.map(items, seconds, keys=keys), batches, strict=True)
        return [self._explained(result, batch) if isinstance(result, Failure) else result for result, batch in pairs]

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            logger.warning("%s", message)
