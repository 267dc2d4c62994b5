"""Chooses the verifier for a set of problems, runs it on one host, and loads the model of a local judge."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from jax.sharding import Mesh

from jaxreflect import hosts
from jaxreflect.engine.inference import Workspace
from jaxreflect.engine.programs import Programs
from jaxreflect.engine.replies import Completion
from jaxreflect.engine.sampler import Sampling
from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import UserError
from jaxreflect.model.config import Architecture
from jaxreflect.model.tokenizer import Tokens
from jaxreflect.rollout.models import Model
from jaxreflect.run import models
from jaxreflect.run.settings import ModelConfig, Settings
from jaxreflect.tasks.data.mixtures import examples
from jaxreflect.tasks.data.specs import OWN_GRADING, Source, sources_in
from jaxreflect.tasks.problem import Message, Origin, Problem, Response, Verdict, Verifier, start_grading
from jaxreflect.tasks.verifiers import GradingConfig, describe_verifier, load_verifier, needs_local_judge
from jaxreflect.tasks.verifiers.by_source import BySource, source_name
from jaxreflect.tasks.verifiers.failures import OUT_OF_TOKENS, Failure
from jaxreflect.tasks.verifiers.pool import wait_if_crashed

logger = logging.getLogger(__name__)

ProgramsFor = Callable[[Architecture, Mesh], Programs]


class _LocalJudge:
    """An LLM judge that decodes greedily. It runs in the main process, which owns the accelerator."""

    def __init__(self, settings: Settings, workspace: Workspace) -> None:
        judge = settings.grading.judge
        self._sampling = Sampling(judge.max_tokens, temperature=0.0)
        self._source = models.open_source(judge.model or "")
        # Thinking seldom fits into the token limit of a short verdict.
        config = ModelConfig(template_options={"enable_thinking": False, **judge.template_options})
        placed = models.place(self._source, config, settings.mesh, settings.engine)
        self._placed = dataclasses.replace(placed, workspace=workspace)

    def fit(self, programs_for: ProgramsFor) -> None:
        last = self._placed.programs
        self._placed = dataclasses.replace(self._placed, programs=programs_for(last.arch, last.mesh))

    @functools.cached_property
    def _model(self) -> Model:
        return models.with_weights(self._placed, self._source)

    def __call__(self, conversations: Sequence[Sequence[Message]]) -> list[str | Failure | None]:
        tokenizer, room = self._placed.tokenizer, self._source.arch.max_positions - self._sampling.max_new_tokens
        contexts = [tokenizer.chat(conversation) for conversation in conversations]
        replies = iter(self._model.sample(POLICY, [c for c in contexts if len(c) <= room], 1, self._sampling, (0,)))
        return [self._text(c, next(replies)[0]) if len(c) <= room else None for c in contexts]

    def _text(self, context: Tokens, reply: Completion) -> str | Failure:
        return self._placed.tokenizer.whole_reply(context, reply.tokens) if reply.stopped else OUT_OF_TOKENS


class _OnOneHost:
    """Host 0 grades the whole batch, as a single host would, and every host gets the verdicts."""

    def __init__(self, verifier: Verifier) -> None:
        self._verifier = verifier

    def __call__(self, responses: Sequence[Response]) -> list[Verdict]:
        if not hosts.is_alone():
            hosts.require_same("a call to the verifier", {"the number of replies": len(responses)})
        verdicts = hosts.interruptibly(lambda: self._grade(responses))
        hosts.pause()  # A stop signal may have killed the workers, so these verdicts must not be used after one.
        return verdicts

    def start(self, responses: Sequence[Response]) -> None:
        if hosts.is_leader():
            start_grading(self._verifier, responses)

    def _grade(self, responses: Sequence[Response]) -> list[Verdict]:
        try:
            verdicts = self._verifier(responses)
        except UserError as error:
            wait_if_crashed([str(error)])
            raise
        wait_if_crashed([verdict.error or "" for verdict in verdicts])
        return verdicts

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
        self._judges: list[_LocalJudge] = []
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
        ask = None
        if needs_local_judge(choice.spec, choice.config):
            self._judges = self._judges or [_LocalJudge(self._settings, self._workspace)]
            ask = hosts.Joint(self._judges[0])
        self._open.append((choice, _OnOneHost(load_verifier(choice.spec, choice.config, ask=ask))))
        return self._open[-1][1]

    def fit_judges(self, programs_for: ProgramsFor) -> None:
        """Gives local judges the run's batch sizes, which allow for the memory that training uses."""
        for judge in self._judges:
            judge.fit(programs_for)

    def close(self) -> None:
        for _, verifier in self._open:
            verifier.close()
