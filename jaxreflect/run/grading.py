"""Chooses the verifier for a set of problems, and runs it on one host."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from jaxreflect import hosts, images
from jaxreflect.engine.inference import Workspace
from jaxreflect.errors import UserError
from jaxreflect.run.local_graders import LocalGrader, LocalJudge, LocalRewardModel, ProgramsFor
from jaxreflect.run.settings import Settings
from jaxreflect.tasks.data.mixtures import examples
from jaxreflect.tasks.data.specs import OWN_GRADING, Source, sources_in
from jaxreflect.tasks.problem import Origin, Problem, Response, Verdict, Verifier, start_grading
from jaxreflect.tasks.verifiers import (
    GradingConfig,
    describe_verifier,
    load_verifier,
    needs_local_judge,
    needs_reward_model,
)
from jaxreflect.tasks.verifiers.by_source import BySource, source_name
from jaxreflect.tasks.verifiers.pool import wait_if_crashed

logger = logging.getLogger(__name__)


class _OnOneHost:
    """Host 0 grades the whole batch, as a single host would, and every host gets the verdicts."""

    def __init__(self, verifier: Verifier) -> None:
        self._verifier = verifier

    def __call__(self, responses: Sequence[Response]) -> list[Verdict]:
        if not hosts.is_alone():
            hosts.require_same("a call to the verifier", {"the number of replies": len(responses)})
        verdicts, files = hosts.interruptibly(lambda: self._grade(responses))
        images.adopt(files)
        hosts.pause()  # A stop signal may have killed the workers, so these verdicts must not be used after one.
        return verdicts

    def start(self, responses: Sequence[Response]) -> None:
        if hosts.is_leader():
            start_grading(self._verifier, responses)

    def _grade(self, responses: Sequence[Response]) -> tuple[list[Verdict], dict[str, bytes]]:
        """With the images in their feedback, which the other hosts lack."""
        try:
            verdicts = self._verifier(responses)
        except UserError as error:
            wait_if_crashed([str(error)])
            raise
        wait_if_crashed([verdict.error or "" for verdict in verdicts])
        return verdicts, images.files_added(verdicts, responses) if hosts.count() > 1 else {}

    def check(self, problem: Problem) -> None:
        self._verifier.check(problem)

    def set_progress(self, finished: int, steps: int) -> None:
        self._verifier.set_progress(finished, steps)

    def close(self) -> None:
        self._verifier.close()


def warn_if_overruled(settings: Settings, sources: Iterable[Source | Origin | None]) -> None:
    """Keys for the run's verifier do nothing if every source has its own."""
    values = {"verifier": settings.verifier} | {f"grading.{key}": getattr(settings.grading, key) for key in OWN_GRADING}
    idle = [key for key, value in values.items() if value]
    if idle and all(source and source.verifier for source in sources):
        logger.warning("%s has no effect, since every source has its own verifier. Set it in the source.", idle[0])


class _Choice(NamedTuple):
    spec: Any
    config: GradingConfig


class Verifiers:
    """The verifiers of one run or command. Sets that need the same one share it, and its workers."""

    def __init__(self, settings: Settings, workspace: Workspace | None = None) -> None:
        self._settings, self._workspace = settings, workspace or Workspace()
        self._open: list[tuple[_Choice, Verifier]] = []
        self._models: dict[type, LocalGrader] = {}
        specs = (settings.data.train, *settings.data.eval)
        warn_if_overruled(settings, [source for spec in specs for source in sources_in(spec)])

    def spec(self, problems: Sequence[Problem], fallback: Sequence[Problem] = ()) -> Any:
        """The verifier of `problems`, or a list of those of their sources if they differ."""
        chosen = {describe_verifier(choice.spec): choice.spec for choice in self._choices(problems, fallback).values()}
        return list(chosen.values()) if len(chosen) > 1 else next(iter(chosen.values()))

    def for_problems(self, problems: Sequence[Problem], fallback: Sequence[Problem] = ()) -> Verifier:
        verifiers = {name: self._opened(choice) for name, choice in self._choices(problems, fallback).items()}
        first, *others = verifiers.values()
        return first if all(other is first for other in others) else BySource(verifiers)

    def _choices(self, problems: Sequence[Problem], fallback: Sequence[Problem]) -> dict[str | None, _Choice]:
        """For each source, by name."""
        sources: dict[str | None, list[Problem]] = {} if problems else {None: []}
        for problem in examples(problems):
            sources.setdefault(source_name(problem), []).append(problem)
        return {name: self._choice(members, fallback) for name, members in sources.items()}

    def _choice(self, problems: Sequence[Problem], fallback: Sequence[Problem]) -> _Choice:
        """The source's own verifier, else the configured one, the one that `problems` imply, `fallback`'s, or exact."""
        config, origin = self._settings.grading, problems[0].origin if problems else None
        if origin and origin.verifier:
            unset = {key: getattr(GradingConfig(), key) for key in OWN_GRADING}
            return _Choice(origin.verifier, dataclasses.replace(config, **{**unset, **origin.grading}))
        if self._settings.verifier:
            return _Choice(self._settings.verifier, config)
        implied = {problem.verifier for problem in problems} - {None}
        if len(implied) > 1:
            raise UserError(f"These problems suit different verifiers ({sorted(map(str, implied))}). Name one.")
        if implied or not fallback:
            return _Choice(implied.pop() if implied else "exact", config)
        trained = self._choices(fallback, ())
        if origin and origin.name in trained:
            return trained[origin.name]
        first, *others = trained.values()
        if any(other != first for other in others):
            raise UserError(
                f"The training sources have different verifiers, so it is not clear which grades {problems[0].id}. "
                'Give its set one, as in data.eval=[{"source": "test.jsonl", "verifier": "math"}].'
            )
        return first

    def _opened(self, choice: _Choice) -> Verifier:
        # Not by name, which two closures or lambdas may share.
        if found := next((verifier for known, verifier in self._open if known == choice), None):
            return found
        ask = self._local(LocalJudge) if needs_local_judge(*choice) else None
        rate = self._local(LocalRewardModel) if needs_reward_model(*choice) else None
        self._open.append((choice, _OnOneHost(load_verifier(*choice, ask=ask, rate=rate))))
        return self._open[-1][1]

    def _local(self, kind: type[LocalJudge | LocalRewardModel]) -> Any:
        if kind not in self._models:
            self._models[kind] = kind(self._settings, self._workspace)
        return hosts.Joint(self._models[kind])  # type: ignore[arg-type]

    def fit_models(self, programs_for: ProgramsFor) -> None:
        """Gives a local judge or reward model the run's batch sizes, which allow for the memory that training uses."""
        for model in self._models.values():
            model.fit(programs_for)

    def close(self) -> None:
        for _, verifier in self._open:
            verifier.close()
