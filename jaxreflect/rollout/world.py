"""Runs the environment in worker processes. A call that hangs or crashes loses only the episode that made it."""

import dataclasses
import functools
import logging
import zlib
from collections.abc import Hashable, Sequence
from typing import Any

from jaxreflect import hosts, images
from jaxreflect.errors import UserError
from jaxreflect.rollout.env_config import EnvConfig as EnvConfig
from jaxreflect.rollout.env_config import name_of
from jaxreflect.tasks.environments import serving
from jaxreflect.tasks.environments.interface import Environment
from jaxreflect.tasks.environments.serving import Move, Outcome, Reset
from jaxreflect.tasks.problem import Level, Position, Problem
from jaxreflect.tasks.verifiers.failures import Failure
from jaxreflect.tasks.verifiers.pool import Pool, wait_if_crashed

logger = logging.getLogger(__name__)

_WARNINGS = 3
_FAILURES_IF_BROKEN = 256  # Consecutive failures after which an environment that once worked counts as broken.


def _keys(moves: Sequence[Move]) -> list[Hashable]:
    """Everything that an outcome depends on, by which `step` finds the actions that `start` has begun."""
    return [(move.position.state, move.position.held, move.action, move.luck) for move in moves]


class World:
    """Every host makes the same calls. Host 0 runs the environment, and all get its answers."""

    def __init__(self, config: EnvConfig, problems: Sequence[Problem]) -> None:
        self.name, self._seconds = str(name_of(config.name)), config.timeout
        self.kind = serving.find_environment(config.name)
        studied = problems if self.kind.study is not Environment.study else ()
        setup = functools.partial(serving.set_up, config.name, config.options, config.rules, studied)
        portable = serving.with_users_code(setup, f"The environment {self.name}") if config.objects() else setup
        self._pool = Pool(self.name, portable, config.workers, kind="environment", module=serving.__name__)
        self._warnings: set[str] = set()
        self._failures, self._has_worked = 0, False

    def _call(self, requests: Sequence[Reset | Move], keys: Sequence[Hashable] = ()) -> list[Outcome | Failure]:
        def run() -> tuple[list[Outcome | Failure], dict[str, bytes]]:
            outcomes = self._pool.map(requests, self._seconds, try_all=self._has_worked, keys=keys)
            wait_if_crashed([outcome.message for outcome in outcomes if isinstance(outcome, Failure)])
            return outcomes, images.files_added(outcomes, requests) if hosts.count() > 1 else {}

        found, files = hosts.interruptibly(run)
        images.adopt(files)
        hosts.pause()  # The signal that asks for a stop may have ended the workers.
        return found

    def opened(self, problems: Sequence[Problem], self_play: bool = False) -> list[Problem]:
        """Resets the environment on each problem. The first observation becomes its question, and the state `opening`.

        In a game the policy is one of the players, chosen by the seed. With `self_play` it is all of them.
        """

        def request(problem: Problem) -> Reset:
            given = problem.opening_of or problem
            if given.started:
                raise UserError(
                    f"{given.id} ends with the first words of a reply, but in the environment {self.name} the model "
                    "writes each action whole. Remove that last message."
                )
            seed = given.target.seed if isinstance(given.target, Level) else zlib.crc32(given.question.encode())
            return Reset(given, seed, self_play)

        def open_one(given: Problem, outcome: Outcome | Failure) -> Problem:
            if isinstance(outcome, Failure):
                raise UserError(f"The environment {self.name} could not begin {given.id}. {outcome.message}")
            if outcome.done:
                raise UserError(f"In the environment {self.name}, {given.id} is over before the model has acted.")
            *earlier, last = given.messages
            prompt, position = [*earlier, {**last, "content": outcome.position.text}], outcome.position
            verifier = given.verifier if self.kind.uses_verifier else "unscored"
            changes: Any = {"opening": position, "opening_of": given, "verifier": verifier}
            return dataclasses.replace(given, prompt=prompt, tools=outcome.tools or given.tools, **changes)

        requests = [request(problem) for problem in problems]
        return [open_one(reset.problem, outcome) for reset, outcome in zip(requests, self._call(requests), strict=True)]

    def start(self, positions: Sequence[Position], actions: Sequence[str | None], seeds: Sequence[int]) -> None:
        """Begins these actions in the background, and returns at once. The next `step` collects or drops them."""
        if hosts.is_leader():
            moves = [Move(*fields) for fields in zip(positions, actions, seeds, strict=True)]
            self._pool.start(moves, self._seconds, _keys(moves))

    def step(
        self, positions: Sequence[Position], actions: Sequence[str | None], seeds: Sequence[int]
    ) -> list[Outcome | Failure]:
        """The outcome of each action, which depends only on the position, the action and its seed."""
        moves = [Move(*fields) for fields in zip(positions, actions, seeds, strict=True)]
        try:
            outcomes = self._call(moves, _keys(moves))
        finally:
            self._pool.forget()
        failures = [outcome for outcome in outcomes if isinstance(outcome, Failure)]
        self._has_worked |= len(failures) < len(outcomes)
        self._failures = self._failures + len(failures) if len(failures) == len(outcomes) else 0
        if self._failures > _FAILURES_IF_BROKEN * self._has_worked:
            raise UserError(
                f"The environment {self.name} failed on {self._failures} actions in a row. {failures[0].message}"
            )
        for failure in failures:
            if len(self._warnings) < _WARNINGS and failure.message not in self._warnings:
                self._warnings.add(failure.message)
                logger.warning("An episode is unscored, since %s failed: %s", self.name, failure.message)
        return outcomes

    def close(self) -> None:
        self._pool.close()
