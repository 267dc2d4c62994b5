"""One run's parts, checked and put together, and the step that advances its state."""

import copy
import dataclasses
import functools
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxreflect import hosts, plugins
from jaxreflect.engine import learner
from jaxreflect.engine.mesh import inefficiencies, require_platform
from jaxreflect.engine.rows import Row
from jaxreflect.engine.sizes import Sizes
from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import UserError, unknown
from jaxreflect.methods.actor import Actor
from jaxreflect.methods.models import Model
from jaxreflect.model import lora
from jaxreflect.model.decoder import param_shapes
from jaxreflect.model.source import Source
from jaxreflect.run import checks, method_state, models
from jaxreflect.run.directory import RunDirectory
from jaxreflect.run.evaluation import EvalSet, evaluate, reviser
from jaxreflect.run.grading import Verifiers
from jaxreflect.run.metrics import rollout_metrics, speed_metrics
from jaxreflect.run.problems import fingerprint, load_sets, representatives, step_problems
from jaxreflect.run.profiling import compile_seconds
from jaxreflect.run.settings import ModelConfig, Resolved
from jaxreflect.run.state import TrainState, restarted, with_averages, with_snapshots
from jaxreflect.run.worlds import open_world, warn_of_equal_levels

logger = logging.getLogger(__name__)

_TRAINING, _EVALUATION = 1, 2  # Separate streams of randomness, so that evaluating never changes a run.


class Trainer:
    """Making one finds every mistake that can be found without loading weights."""

    def __init__(self, config: Resolved, source: Source | None = None) -> None:
        self.settings = settings = config.settings
        require_platform(settings.mesh)
        settings.wandb.check()
        self.method = method = config.method
        self._blame = functools.partial(plugins.blame_plugin, config.method_name)
        with self._blame():
            others = method.other_models()
            self.terms = checks.checked_terms(method.terms(settings.rollout), [POLICY, *method.snapshots()], others)

        self._verifiers = Verifiers(settings)
        self.problems, sets = load_sets(settings.data, settings.eval, may_hold_out=method.needs_verifier)
        self.data_fingerprint = fingerprint([self.problems, *sets.values()])
        hosts.require_same("their data", {"its hash": self.data_fingerprint}, "Give every host the same files.")
        self._world = world = open_world(settings, method, [self.problems, *sets.values()])
        if world:
            self.problems, sets = world.opened(self.problems), {name: world.opened(own) for name, own in sets.items()}
            warn_of_equal_levels(world, self.problems, sets)
        self.verifier = self._verifiers.for_problems(self.problems)
        self.eval_sets = {
            name: EvalSet(own, self._verifiers.for_problems(own, fallback=self.problems)) for name, own in sets.items()
        }

        self.source = source or models.open_source(settings.model.name)
        self.model = models.place(self.source, settings.model, settings.mesh, settings.engine, settings.lora)
        files = {f"the hash of {name}": checks.digest_of([own]) for name, own in self.source.files.items()}
        hosts.require_same("their model", files, "Give every host the same files.")
        self._other_sources = {name: models.open_source(name) for name in others}
        self._others: Mapping[str, Model] = {
            name: models.place(own, ModelConfig(name), settings.mesh, settings.engine)
            for name, own in self._other_sources.items()
        }
        self._check_problems()
        self.model = dataclasses.replace(self.model, sizes=self._sizes())
        completions = settings.rollout.prompts * settings.rollout.group_size
        for warning in inefficiencies(self.model.programs.mesh, self.source.arch, completions):
            logger.warning("%s", warning)
        for warning in checks.misgivings(method, settings, self._actor(TrainState(0, {}, None), _TRAINING)):
            logger.warning("%s", warning)

    def _sizes(self) -> Sizes:
        rollout, actor = self.settings.rollout, self._actor(TrainState(0, {}, None), _TRAINING)
        prompts = [actor.prompt(problem) for problem in representatives(self.problems)]
        with self._blame():
            loads = self.method.loads(rollout, max(map(len, prompts)))
        longest = max((load.new_tokens for load in loads if load.trained), default=rollout.max_new_tokens)
        at_once = min(rollout.group_size, self.settings.engine.micro_batch)
        sizes = Sizes.of(prompts, rollout.min_new_tokens, longest, at_once)
        squeeze = self.settings.engine.squeeze
        if squeeze is None:  # Replies of a fixed length leave no padding to speak of.
            on_cpu = self.model.programs.decoder.execution.platform == "cpu"
            squeeze = on_cpu and rollout.min_new_tokens < rollout.max_new_tokens
        rows = -(
            -sum(own.contexts * own.samples for own in loads if own.trained) // self.settings.optimizer.minibatches
        )
        return dataclasses.replace(sizes, planned_prompt=rollout.max_prompt_tokens or 0, rows=rows, squeeze=squeeze)

    def _check_problems(self) -> None:
        actor = self._actor(TrainState(0, {}, None), _TRAINING)
        visits = min(self.settings.steps * self.settings.rollout.prompts, len(self.problems))
        visits = len(self.problems) if self.method.picks_problems else visits
        with self._blame():
            for name in self.method.teacher_models(self.settings.rollout):
                self.model.require_same_vocabulary(name, self._others[name])
            for problem in step_problems(self.problems, self.settings.seed, 0, visits):
                self.method.check(actor, problem)
        for own in self.eval_sets.values():
            own.check(actor, reviser(self.method, self.settings.eval))

    def _actor(self, state: TrainState, stream: int) -> Actor:
        for verifier in (self.verifier, *(own.verifier for own in self.eval_sets.values())):
            verifier.set_progress(state.step, self.settings.steps)
        model = dataclasses.replace(self.model, weights=state.weights)
        seed = (self.settings.seed, stream)
        return Actor(
            model, self.verifier, self.settings.rollout, seed, state.step, self._others, self.problems, self._world
        )

    def initial_state(self) -> TrainState:
        with self._blame():
            first = self.method.first_state(self._actor(TrainState(0, {}, None), _TRAINING), _logged_steps)
        params, programs = models.load_base(self.model, self.source), self.model.programs
        if programs.arch.lora:
            adapters = lora.new_adapters(param_shapes(programs.arch), programs.param_shardings, self.settings.seed)
            params = lora.combine(params, adapters)
        return TrainState(0, {POLICY: params}, programs.init_state(lora.trainable(params)), first)

    def close(self) -> None:
        self._verifiers.close()
        if self._world:
            self._world.close()

    def load_other_models(self) -> None:
        self._others = {name: models.with_weights(own, self._other_sources[name]) for name, own in self._others.items()}

    def prepare(self, state: TrainState) -> TrainState:
        """The state with the coming step's snapshots. Let go of the old one, or its snapshots stay on the devices."""
        return with_snapshots(state, self.method.snapshots(), self.model.programs)

    def step(self, state: TrainState) -> tuple[TrainState, Sequence[Row], dict[str, Any]]:
        """Collects rows and learns from them. The prepared `state` is used up, unless the step ends in `hosts.Stop`."""
        with compile_seconds() as compiles:
            state, rows, metrics = self._step(state)
        return state, rows, metrics | {"time/compile": sum(compiles)}

    def _step(self, state: TrainState) -> tuple[TrainState, Sequence[Row], dict[str, Any]]:
        settings, programs, started = self.settings, self.model.programs, time.perf_counter()
        actor = self._actor(state, _TRAINING)
        problems = step_problems(self.problems, settings.seed, state.step, settings.rollout.prompts)
        with self._blame():
            # A copy, since a method may change its state in place and the step may yet be abandoned.
            collected = self.method.collect(actor, problems, copy.deepcopy(state.method))
            checks.check_names(collected.rows, self.terms)
            if collected.restart not in (None, *(state.weights.keys() - {POLICY})):
                raise unknown("snapshot to restart from:", str(collected.restart), state.weights.keys() - {POLICY})
        if state.method is None or not state.step:
            method_state.encode(collected.state)  # Fails now, and not at the first checkpoint.
        if hosts.count() > 1:
            summary = {
                "their number": len(collected.rows),
                "their hash": checks.digest_of(checks.contents(collected.rows)),
            }
            hosts.require_same(f"the rows of step {state.step + 1}", summary)
        hosts.pause()
        sampled = time.perf_counter()

        rows, sizes = collected.rows, self.model.sizes
        others = {name: (own.programs, own.weights[POLICY]) for name, own in self._others.items()}
        given = state.weights, state.optimizer, rows, self.terms, state.step, sizes, others, collected.rate_factor
        params, optimizer, learned, gaps = learner.update(programs, settings.optimizer, *given)
        state = TrainState(state.step + 1, {**state.weights, POLICY: params}, optimizer, collected.state)
        state = with_averages(state, self.method.snapshots(), programs)
        state = restarted(state, collected.restart, programs) if collected.restart else state
        ended = time.perf_counter()
        metrics = {**rollout_metrics(rows, actor), **learned, **actor.noted, **collected.metrics}
        seconds = {"step": ended - started, "collect": sampled - started, **actor.seconds, "update": ended - sampled}
        rows = [
            row.replace(notes={**row.notes, "gaps": row.notes.get("gaps", {}) | gaps.get(i, {})})
            for i, row in enumerate(rows)
        ]
        return state, rows, metrics | speed_metrics(seconds, metrics)

    def evaluate(self, state: TrainState) -> tuple[dict[str, float], list[dict[str, Any]]]:
        started = time.perf_counter()
        with self._blame():
            metrics, records = evaluate(
                self._actor(state, _EVALUATION), self.eval_sets, self.settings.eval, self.method
            )
        return metrics | {"time/eval": time.perf_counter() - started}, records


def _logged_steps(path: str) -> Iterator[list[dict[str, Any]]]:
    run = RunDirectory(path)
    if run.stored() is None:
        raise UserError(f"{path} is not a run directory, so it has no rollouts to read.")
    return (run.read_rollouts("train", step) for step in reversed(run.rollout_steps("train")))
