"""Prepares the run directory and the first state, for a new run, a resume or a fork."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxreflect import files, hosts
from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import UserError
from jaxreflect.model import lora
from jaxreflect.model.decoder import Params
from jaxreflect.model.vision.config import FROZEN
from jaxreflect.run import best, models
from jaxreflect.run.schedule import Schedule
from jaxreflect.run.state import TrainState
from jaxreflect.run.storage import forking, former_defaults, given_rows, resuming
from jaxreflect.run.storage.checkpoints import Checkpoints
from jaxreflect.run.storage.directory import FREE_KEYS, RunDirectory, changed_keys, flatten
from jaxreflect.run.storage.history import History, Past
from jaxreflect.run.storage.lease import BusyError
from jaxreflect.run.stored_memory import USES_MEMORY
from jaxreflect.run.trainer import Trainer

logger = logging.getLogger(__name__)

# After a change to one of these, an evaluation measures something else.
_MEASURING_KEYS = (
    *("eval.", "data.eval", "data.system", "verifier", "grading.", "env."),
    *("model.chat", "model.template_options.", "model.image_options."),
    *(f"rollout.{key}" for key in ("max_new_tokens", "stop", "cut_off", "max_turns", "turn_tokens", "history")),
)


def begin(
    trainer: Trainer, code: dict[str, str], run: RunDirectory, checkpoints: Checkpoints, past: Past | None
) -> bool:
    """Records the launch in the run directory. Returns False if the run has already finished."""
    config, saved, stored = trainer.config, checkpoints.latest, run.stored() or {}
    # Checked again, since another run may have held the lock meanwhile.
    run.check_usable(config.record(), former_defaults.defaults(config))
    origin = past if past and past.fork_step else None
    if (saved is not None) != (past is not None and origin is None):
        raise BusyError(f"Another process has just changed the run in {run.path}. Run the command again.")
    identity = hosts.on_leader(lambda: resuming.code_record(config, code, stored, saved))
    step, logged = (origin.fork_step or 0, origin.run) if origin else (saved or 0, run)
    resuming.check_metrics(logged, trainer.settings, step)
    schedule, steps = schedule_at(trainer, logged, step), trainer.settings.steps
    limit = schedule.ended_by(step)
    limit = "epochs" if limit == "steps" and trainer.settings.epochs else limit
    if origin and limit:
        raise UserError(f"The fork would begin at step {step}, where this config ends. Raise `{limit}`.")
    if saved is not None and saved >= steps and not saved == steps == stored.get("steps"):
        fix = f"These epochs make {steps} steps, so raise them" if trainer.settings.epochs else "Set steps above that"
        raise UserError(f"The run in {run.path} is at step {saved}. {fix}.")
    if saved is not None and limit and not lacks_evaluation(schedule, run, saved):
        logger.info("This run has finished. Raise `%s` to extend it", limit)
        return False
    if stored and saved is None:
        logger.info("The run in %s has no checkpoint, so it starts again", run.path)
    if past and trainer.settings.optimizer.depends_on_steps and steps != past.stored["steps"]:
        logger.warning("The learning-rate schedule now spans %d steps, and not %d", steps, past.stored["steps"])
    if origin:
        forking.check_rounds(config, origin, trainer.data.is_new, trainer.round_steps())
    history = _history(trainer, code, past, step)
    _check_best(trainer, [line for line in logged.metrics() if line["step"] <= step], history)
    record = config.record() | {"data_fingerprint": trainer.data.fingerprint, **identity}
    record |= {"history": dataclasses.asdict(history), **_origin_record(origin, stored if past else {})}
    if trained := trainer.method.trained_models():  # So that a checkpoint opens without the method's code.
        record["trained_models"] = {name: {"scalar_head": model.scalar_head} for name, model in trained.items()}
    record |= {USES_MEMORY: True} if trainer.method.uses_memory else {}
    record |= former_defaults.record(config, origin.stored if origin else stored)
    given_rows.store(run, trainer.settings.data)
    run.begin(record, trainer.model_files, saved)
    if origin:
        run.inherit(origin.run, step, trainer.settings.rollout_log.compresses)
    return True


def _origin_record(origin: Past | None, stored: Mapping[str, Any]) -> dict[str, Any]:
    if origin:
        return {"origin": {"run": str(files.canonical(origin.run.path)), "step": origin.fork_step}}
    return {"origin": stored["origin"]} if "origin" in stored else {}


def _history(trainer: Trainer, code: dict[str, str], past: Past | None, step: int) -> History:
    data, earlier = trainer.data, past.history if past else History()
    since, bests = min(earlier.evaluated_since, step + 1), earlier.former_bests
    if past and (changes := _changes_of_measure(trainer, code, past)):
        logger.info("With the change to %s, evaluations after step %d are of a new kind", ", ".join(changes), step)
        if metric := past.stored["checkpoint"].get("keep_best"):
            kept = past.run.read(past.run.checkpoint_files.steps)
            former = best.best_step(best.evaluations(past.run.metrics(), since), metric, kept)
            bests = bests if former is None else [*bests, former]
        since = step + 1
    bests = () if past and past.fork_step else bests  # Those are the origin's checkpoints.
    return History(str(Path.cwd()), data.held_out, data.train_fingerprint, data.offset, since, bests)


def _changes_of_measure(trainer: Trainer, code: dict[str, str], past: Past) -> list[str]:
    changed = changed_keys(past.stored, trainer.config.record(), trainer.config.defaults())
    # Of the keys that a resume may change, only the evaluation's own bear on what it measures.
    keys = [key for key in changed if key.startswith(("eval.", "data.eval")) or not key.startswith(FREE_KEYS)]
    keys = [key for key in keys if key.startswith(_MEASURING_KEYS) and key != "eval.every"]
    edited = resuming.changed_code(code, flatten(past.stored))
    keys += [f"the code of {key}" for key in edited if key.startswith((*_MEASURING_KEYS, "data.train"))]
    return keys or ["the data"] * (trainer.data.fingerprint != past.stored.get("data_fingerprint"))


def _check_best(trainer: Trainer, lines: list[dict[str, Any]], history: History) -> None:
    settings = trainer.settings
    if not (metric := settings.checkpoint.keep_best):
        return
    if not (trainer.eval_sets and settings.eval.every):
        need = "eval.every" if trainer.eval_sets else "data.eval and eval.problems"
        raise UserError(f"checkpoint.keep_best chooses among evaluations, and this run has too few. Set {need}.")
    for line in best.evaluations(lines, history.evaluated_since)[-1:]:
        if error := best.missing_metric(line, metric):
            raise error


def starting_state(trainer: Trainer, run: RunDirectory, checkpoints: Checkpoints, past: Past | None) -> TrainState:
    programs, base = trainer.model.programs, None
    if past is None:
        state = trainer.initial_state()
    elif past.fork_step is None:
        logger.info("Resuming from step %d", checkpoints.latest)
        return checkpoints.restore(programs, _unchanged_weights(trainer, checkpoints))
    else:
        with Checkpoints(past.run, problems=trainer.problems, step=past.fork_step) as inherited:
            base, is_new = _unchanged_weights(trainer, inherited), trainer.data.is_new
            state = inherited.restore(programs, base, is_new, forking.has_new_optimizer(trainer.config, past))
        if state.optimizer is None:  # Its snapshots share the policy's arrays, which an update would use up.
            state = dataclasses.replace(state, weights={POLICY: state.weights[POLICY]})
        if (state := trainer.with_optimizers(state)).optimizer is not None:
            state = forking.adapted(state, trainer.config, past, is_new, programs)
    if not trainer.model.is_remote and (programs.arch.has_frozen_weights or state.optimizer is None):
        run.write_base(models.with_tower_as(FROZEN, base or _base_of(state, trainer)), trainer.source.arch)
    if past:  # From here on, a fork no longer needs its origin.
        checkpoints.save(state)
    return state


def _unchanged_weights(trainer: Trainer, checkpoints: Checkpoints) -> Params | None:
    """Those that a checkpoint lacks: a frozen base or tower, or all the weights of a method without a loss."""
    if trainer.model.is_remote or (checkpoints.has_weights and not trainer.model.programs.arch.has_frozen_weights):
        return None
    return models.load_base(trainer.model, trainer.source)


def _base_of(state: TrainState, trainer: Trainer) -> Params:
    """A base that is itself a reward model has a head."""
    params = state.weights[POLICY]
    if state.optimizer is None:
        return params
    return lora.frozen(params) | (
        {lora.SCALAR_HEAD: params[lora.SCALAR_HEAD]} if trainer.source.arch.scalar_head else {}
    )


def schedule_at(trainer: Trainer, run: RunDirectory, step: int) -> Schedule:
    schedule = Schedule(trainer.settings, bool(trainer.eval_sets))
    for line in (line for line in run.metrics() if 0 < line["step"] <= step):
        schedule.add(line)
    return schedule


def lacks_evaluation(schedule: Schedule, run: RunDirectory, step: int) -> bool:
    """Whether the run was stopped while it evaluated this step."""
    return schedule.evaluates(step) and any(line["step"] == step and "time/eval" not in line for line in run.metrics())
