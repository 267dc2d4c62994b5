"""The trainer: it checks and assembles the parts of a run, and takes one training step at a time."""

import dataclasses
import functools
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxreflect import hosts, plugins
from jaxreflect.engine import memory
from jaxreflect.engine.chips import device_memory
from jaxreflect.engine.inference import Workspace
from jaxreflect.engine.mesh import inefficiencies, require_platform
from jaxreflect.engine.rows import Row, without_cut_off
from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import UserError, unknown
from jaxreflect.methods.base import all_trained, copy_for_step, has_scalar_head
from jaxreflect.methods.parts import picking
from jaxreflect.model import lora
from jaxreflect.model.remote import is_remote
from jaxreflect.model.source import Source
from jaxreflect.rollout.actor import Actor
from jaxreflect.rollout.endpoints import Endpoints
from jaxreflect.rollout.lag import Lookahead
from jaxreflect.rollout.models import Model
from jaxreflect.run import models, remote_models
from jaxreflect.run.checks import method_checks
from jaxreflect.run.environments import open_world, warn_of_equal_levels
from jaxreflect.run.evaluation.accuracy import EvalSet, evaluate, reviser
from jaxreflect.run.evaluation.answering import ALONE, Answering
from jaxreflect.run.grading import Verifiers
from jaxreflect.run.monitoring.metrics import rollout_metrics, sampler_metrics, speed_metrics, utilisation
from jaxreflect.run.monitoring.profiling import compile_seconds
from jaxreflect.run.problems import representatives, step_problems, to_check
from jaxreflect.run.run_data import open_data
from jaxreflect.run.settings import Resolved
from jaxreflect.run.sizing import PromptLengths, Sizing, has_optimizer, local_loads
from jaxreflect.run.state import TrainState, followed, restarted, with_averages, with_copies, with_snapshots
from jaxreflect.run.storage import method_state
from jaxreflect.run.storage.addresses import adopt_images_of
from jaxreflect.run.storage.directory import RunDirectory
from jaxreflect.run.storage.history import Past
from jaxreflect.run.updating import update_models
from jaxreflect.tasks.data import pictures
from jaxreflect.tasks.data.mixtures import with_each_part
from jaxreflect.tasks.problem import Problem

logger = logging.getLogger(__name__)

_TRAINING, _EVALUATION = 1, 2  # Separate streams of randomness, so that evaluating never changes a run.


class Trainer:
    """The constructor raises a UserError for every mistake that can be found without loading weights."""

    def __init__(self, config: Resolved, source: Source | None = None, past: Past | None = None) -> None:
        settings = config.settings
        require_platform(settings.mesh)
        settings.wandb.check()
        self._name, self._workspace = config.method_name, Workspace()
        self._blame = functools.partial(plugins.blame_plugin, config.method_name)
        with self._blame():
            self.method = method = method_checks.with_lag(config)
            others = method.other_models()
            self.trained = all_trained(method)
            self.terms = method_checks.checked_terms(method, settings.rollout)
            picking.check(settings.curriculum, method, settings.rollout)
            remote_models.require_text_suffices(config.method_name, method, self.terms, settings)

        self._verifiers = Verifiers(settings, self._workspace)
        with pictures.for_model(functools.partial(models.sees, settings.model.name, source)):
            self.data = data = open_data(config, method.needs_verifier or method.has_held_out_metrics, past)
        self.problems, sets = data.train, data.sets
        self.settings = settings = dataclasses.replace(settings, steps=data.steps(settings))
        self.config = config = dataclasses.replace(config, settings=settings)
        hosts.require_same("their data", {"its hash": data.fingerprint}, "Give every host the same files.")
        self._world = world = open_world(settings, method, [self.problems, *sets.values()])
        if world:
            self.problems = with_each_part(self.problems, world.opened)
            sets = {name: world.opened(problems) for name, problems in sets.items()}
            warn_of_equal_levels(world, self.problems, sets)
        self.verifier = self._verifiers.for_problems(self.problems)
        self.eval_sets = {
            name: EvalSet(problems, self._verifiers.for_problems(problems, fallback=self.problems))
            for name, problems in sets.items()
        }

        self.endpoints = Endpoints(settings.endpoint)
        if is_remote(settings.model.name):  # It then has no `source` and no `sizes`.
            self.model: Model = remote_models.remote_policy(settings.model.name, settings, self.endpoints)
            self.model_files: Mapping[str, bytes] = {"endpoint.txt": settings.model.name.encode()}
        else:
            self._place_policy(source)
        self._other_sources = {name: models.open_source(name) for name in others if not is_remote(name)}
        self._others: Mapping[str, Model] = {
            name: models.place_helper(name, self._other_sources.get(name), settings, self.endpoints) for name in others
        }
        self._check_problems()
        self._check_length()
        if not self.model.is_remote:
            self._fit_sizes(dataclasses.replace(config, method=method))
        for warning in method_checks.misgivings(method, settings, self._actor(TrainState(0, {}, None), _TRAINING)):
            logger.warning("%s", warning)

    def _place_policy(self, source: Source | None) -> None:
        settings, method = self.settings, self.method
        self.source = models.configured(source or models.open_source(settings.model.name), settings.model)
        if not self.trained[POLICY].scalar_head or any(load.sampled for load in method.loads(settings.rollout, 1)):
            models.require_writer(self.source)
        given = settings.model, settings.mesh, settings.engine, settings.lora
        self.model = models.place(self.source, *given, scalar_head=has_scalar_head(method))
        self.model_files = files = self.source.files
        hashes = {f"the hash of {name}": method_checks.digest_of([content]) for name, content in files.items()}
        hosts.require_same("their model", hashes, "Give every host the same files.")

    def _fit_sizes(self, config: Resolved) -> None:
        settings, actor, placed = self.settings, self._actor(TrainState(0, {}, None), _TRAINING), self.model.programs
        prompts = [actor.prompt(problem) for problem in representatives(self.problems)]
        lengths = PromptLengths.of(prompts, settings.rollout.max_prompt_tokens)
        with self._blame():
            loads = local_loads(config, lengths.longest)
        archs = {name: source.arch for name, source in self._other_sources.items()}
        archs |= {name: models.open_source(name).arch for load in loads if (name := load.model) and name not in archs}
        self._sizing = sizing = Sizing(config, placed.arch, placed.mesh, loads, lengths, archs)
        hosts.require_same("their sizes", dataclasses.asdict(sizing.engine), "Give every device the same memory.")
        memory.require_room(sizing.needs.resident, device_memory(list(placed.mesh.devices.flat)))
        self.sizes = sizing.describe()

        def sized(model: Model, name: str | None) -> Model:
            programs = sizing.programs_for(model.programs.arch, model.programs.mesh)
            return dataclasses.replace(model, programs=programs, sizes=sizing.sizes(name), workspace=self._workspace)

        self.model = sized(self.model, None)
        self._verifiers.fit_models(sizing.programs_for)
        self._others = {name: model if is_remote(name) else sized(model, name) for name, model in self._others.items()}
        completions = settings.rollout.prompts * settings.rollout.group_size
        for warning in inefficiencies(placed.mesh, self.source.arch, completions):
            logger.warning("%s", warning)

    def _check_problems(self) -> None:
        actor = self._actor(TrainState(0, {}, None), _TRAINING)
        visits = (self.settings.steps + actor.rollout.lag) * actor.rollout.prompts + self.data.offset
        with self._blame():
            for name in self.method.teacher_models(self.settings.rollout):
                self.model.require_same_vocabulary(name, self._others[name])
            may_pick_any = self.method.picks_problems or self.settings.curriculum.score
            for problem in to_check(self.problems, self.settings.seed, None if may_pick_any else visits):
                self.method.check(actor, problem)
            given = self.method, actor, bool(self.settings.verifier)
            self.eval_sets = {name: eval_set.for_method(*given) for name, eval_set in self.eval_sets.items()}
        for eval_set in self.eval_sets.values():
            eval_set.check(actor, reviser(self.method, self.settings.eval))

    def _check_length(self) -> None:
        settings = self.settings
        needed = -(-(settings.until.problems or 0) // settings.rollout.prompts)
        if needed > settings.steps and not self.method.picks_problems:
            raise UserError(
                f"until.problems={settings.until.problems} takes {needed} steps of {settings.rollout.prompts} "
                f"problems, and steps is {settings.steps}. Raise steps, which is only an upper limit here."
            )

    def round_steps(self) -> int:
        """The length of the method's first round, which is 1 if it does not train in rounds."""
        return next(iter(self.method.ends_of_rounds(self._actor(TrainState(0, {}, None), _TRAINING))))

    def _step_problems(self, step: int) -> Sequence[Problem]:
        return step_problems(self.problems, self.settings.seed, step, self.settings.rollout.prompts, self.data.offset)

    def _actor(self, state: TrainState, stream: int) -> Actor:
        for verifier in (self.verifier, *(eval_set.verifier for eval_set in self.eval_sets.values())):
            verifier.set_progress(state.step, self.settings.steps)
        model = dataclasses.replace(self.model, weights=state.weights)
        settings, parts = self.settings, (self._others, self.problems, self._world)
        seed = (settings.seed, stream)
        return Actor(model, self.verifier, settings.rollout, seed, state.step, *parts, endpoint=settings.grading.judge)

    def _lookahead(self, actor: Actor, state: TrainState) -> Lookahead | None:
        rollout = actor.rollout
        if not rollout.lag:
            return None
        steps = range(state.step, state.step + rollout.lag + 1)
        prompts = [[actor.prompt(problem) for problem in self._step_problems(step)] for step in steps]
        # The seeds of each step's first call, so that a reply has the random numbers that it would have without lag.
        seeds = [(*actor.seed, step, 0) for step in steps]
        return Lookahead(prompts, seeds, rollout.group_size, actor.sampling(), state.carried)

    def initial_state(self) -> TrainState:
        if memory_from := getattr(self.method, "memory_from", None):
            adopt_images_of(str(memory_from))
        with self._blame():
            first = self.method.first_state(self._actor(TrainState(0, {}, None), _TRAINING), _logged_steps)
        params = {} if self.model.is_remote else models.initial_params(self.model, self.source, self.settings.seed)
        return self.with_optimizers(TrainState(0, {POLICY: params}, None, first))

    def with_optimizers(self, state: TrainState) -> TrainState:
        """With a new optimiser state for each trained model that has none. A method without a loss gets none."""
        if state.optimizer is None and has_optimizer(self.config):
            params = state.weights[POLICY]
            state = state.with_model(POLICY, params, self.model.programs.init_state(lora.trainable(params)))
        return with_copies(state, self.trained, self.model.programs)

    def close(self) -> None:
        self._verifiers.close()
        if self._world:
            self._world.close()

    def load_other_models(self) -> None:
        loaded = {name: models.with_weights(self._others[name], it) for name, it in self._other_sources.items()}
        self._others = {**self._others, **loaded}

    def prepare(self, state: TrainState) -> TrainState:
        """Adds the coming step's snapshots. The caller must drop the old state, to free its snapshots."""
        if state.optimizer is None:  # Its weights never change, so a snapshot needs no copy.
            names = POLICY, *self.method.snapshots()
            return dataclasses.replace(state, weights=dict.fromkeys(names, state.weights[POLICY]))
        with memory.explained(memory.STATE_ADVICE):
            return with_snapshots(state, self.method.snapshots(), self.model.programs)

    def step(self, state: TrainState) -> tuple[TrainState, Sequence[Row], dict[str, Any]]:
        """Collects rows and updates each model. The buffers of `state` are donated, unless `hosts.Stop` is raised."""
        with compile_seconds() as compiles:
            state, rows, metrics = self._step(state)
        return state, rows, metrics | {"time/compile": sum(compiles)}

    def _step(self, state: TrainState) -> tuple[TrainState, Sequence[Row], dict[str, Any]]:
        settings, programs, started = self.settings, self.model.programs, time.perf_counter()
        actor = self._actor(state, _TRAINING)
        actor = dataclasses.replace(actor, lookahead=(lookahead := self._lookahead(actor, state)))
        places = picking.pick(actor, state.visits, settings.curriculum) if settings.curriculum.score else []
        problems = [self.problems[place] for place in places] or self._step_problems(state.step)
        self.endpoints.take_metrics()  # Those of an abandoned step.
        with self._blame(), self._workspace.kept() as counts:
            collected = self.method.collect(actor, problems, copy_for_step(self.method, state.method))
            method_checks.check_names(collected.rows, self.terms)
            if collected.restart not in (None, *(state.weights.keys() - {POLICY})):
                raise unknown("snapshot to restart from:", str(collected.restart), state.weights.keys() - {POLICY})
        if lookahead and lookahead.stale is None:
            raise method_checks.lag_refused(
                self._name, f"step {state.step + 1} did not sample a group for each problem"
            )
        if state.method is None or not state.step:
            method_state.encode(collected.state)  # A state that cannot be saved fails now, not at a checkpoint.
        if hosts.count() > 1:
            summary = {
                "their number": len(collected.rows),
                "their hash": method_checks.digest_of(method_checks.contents(collected.rows)),
            }
            hosts.require_same(f"the rows of step {state.step + 1}", summary)
        hosts.pause()
        sampled = time.perf_counter()

        rows = without_cut_off(collected.rows) if settings.rollout.cut_off == "mask" else collected.rows
        given = self.terms, self.trained, settings.optimizer.for_steps(settings.steps), collected.rate_factor
        state, learned, gaps, flops = update_models(state, rows, *given, self.model, self._others)
        carried = lookahead.carried if lookahead else []
        visits = picking.visited(actor, state.visits, places, collected.rows)
        state = dataclasses.replace(state, step=state.step + 1, method=collected.state, carried=carried, visits=visits)
        if self.terms:
            state = with_averages(state, self.method.snapshots(), programs)
            state = restarted(state, collected.restart, programs) if collected.restart else state
        ended = time.perf_counter()
        metrics = {
            **rollout_metrics(rows, actor),
            **sampler_metrics(counts, actor),
            **learned,
            **self.endpoints.take_metrics(),
            **actor.noted,
            **collected.metrics,
        }
        seconds = {"step": ended - started, "collect": sampled - started, **actor.seconds, "update": ended - sampled}
        rows = [
            row.replace(notes={**row.notes, "gaps": row.notes.get("gaps", {}) | gaps.get(i, {})})
            for i, row in enumerate(rows)
        ]
        return (
            state,
            rows,
            metrics | speed_metrics(seconds, metrics) | (utilisation(programs, flops, seconds) if self.terms else {}),
        )

    def evaluate(self, state: TrainState) -> tuple[dict[str, float], list[dict[str, Any]]]:
        started = time.perf_counter()
        actor = self._actor(state, _EVALUATION)
        # No snapshot has been taken before the first step, and each would equal its model.
        untaken = {name: followed(it, state.weights) for name, it in self.method.snapshots().items() if not state.step}
        weights = {**untaken, **state.weights}
        sizes = actor.model.sizes if self.model.is_remote else self._sizing.sizes(evaluating=True)
        model = dataclasses.replace(actor.model, sizes=sizes, weights=weights)
        with self._blame(), self._workspace.kept():
            answering = Answering.after(self.method, state.method) if self.settings.eval.memory else ALONE
            sets = {name: dataclasses.replace(it, answering=answering) for name, it in self.eval_sets.items()}
            metrics, records = evaluate(dataclasses.replace(actor, model=model), sets, self.settings.eval, self.method)
        metrics |= {f"eval/{name}": count for name, count in self.endpoints.take_metrics().items()}
        return metrics | {"time/eval": time.perf_counter() - started}, records


def _logged_steps(path: str) -> Iterator[list[dict[str, Any]]]:
    run = RunDirectory(path)
    if run.stored() is None:
        raise UserError(f"{path} is not a run directory, so it has no rollouts to read.")
    run.adopt_images()
    return (run.read_rollouts("train", step) for step in reversed(run.rollout_steps("train")))
