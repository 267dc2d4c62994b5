"""A built-in grader as a part of a verifier."""

import functools
from collections.abc import Callable, Sequence

from jaxreflect.tasks.graders import GRADERS, SandboxConfig
from jaxreflect.tasks.problem import Problem, Response, Verdict
from jaxreflect.tasks.verifiers.combined import Progress, reply_keys
from jaxreflect.tasks.verifiers.config import GradingConfig
from jaxreflect.tasks.verifiers.failures import Failure, Outcome
from jaxreflect.tasks.verifiers.pool import Pool, one_a_core


def _set_up(name: str, sandbox: SandboxConfig) -> Callable[[tuple[str, Problem]], Verdict]:
    grader = GRADERS[name]
    grader.warm_up()
    return lambda row: grader.grade(*row, sandbox)


def _rows(responses: Sequence[Response]) -> list[tuple[str, Problem]]:
    return [("<think>" * response.begins_in_thought + response.text, response.problem) for response in responses]


class BuiltIn:
    def __init__(self, name: str, config: GradingConfig) -> None:
        self.name, self._grader, self._sandbox = name, GRADERS[name], config.sandbox
        # A program that loops must meet the sandbox's limit first: that makes it wrong, and not unscored.
        self._seconds = config.timeout + config.sandbox.seconds * {"code": 1, "code_cost": 1, "sql": 2}.get(name, 0)
        # These graders compute, so more workers than cores would only bring their deadlines nearer.
        self._pool = Pool(name, functools.partial(_set_up, name, config.sandbox), config.workers or one_a_core())

    def start(self, responses: Sequence[Response], progress: Progress) -> None:
        if self._grader.isolated:
            self._pool.start(_rows(responses), self._seconds, reply_keys(responses))

    def grade(self, responses: Sequence[Response], progress: Progress) -> list[Outcome]:
        rows = _rows(responses)
        if self._grader.isolated:
            outcomes = self._pool.map(rows, self._seconds, keys=reply_keys(responses))
        else:
            outcomes = [self._grader.grade(*row, self._sandbox) for row in rows]
        return [Failure(own.error) if isinstance(own, Verdict) and own.error else own for own in outcomes]

    def check(self, problem: Problem) -> None:
        self._grader.check(problem, self._sandbox)

    def forget(self) -> None:
        self._pool.forget()

    def close(self) -> None:
        self._pool.close()
