"""The training loop."""

import contextlib
import logging
import os
from typing import Any

import jax
from tensorboardX import SummaryWriter

from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import UserError
from jaxreflect.model import lora
from jaxreflect.model.source import open_model
from jaxreflect.model.weights import lossless_dtype, write_tensors
from jaxreflect.run import console, models
from jaxreflect.run.checkpoints import Checkpoints
from jaxreflect.run.config import load_config
from jaxreflect.run.directory import RunDirectory
from jaxreflect.run.metrics import row_record
from jaxreflect.run.settings import resolve
from jaxreflect.run.state import TrainState
from jaxreflect.run.summary import Result, read_result
from jaxreflect.run.trainer import Trainer

logger = logging.getLogger(__name__)


def train(config: Any, workdir: str | os.PathLike[str]) -> Result:
    """Trains, or resumes the run that `workdir` holds.

    Args:
      config: a ConfigDict or dict, which may leave keys out, or what `load_config` takes.
      workdir: the run directory.

    Raises:
      UserError: for a mistake in the config, the data or the model.
    """
    resolved = resolve(load_config(os.fspath(config)) if isinstance(config, str | os.PathLike) else config)
    settings, run = resolved.settings, RunDirectory(workdir)
    run.check_usable(resolved.record())
    models.enable_compilation_cache()
    with console.messages():
        # A run that has a checkpoint no longer needs the model it started from, nor a network.
        trainer = Trainer(resolved, open_model(str(run.model)) if run.has_checkpoint() else None)
        mesh = trainer.model.programs.mesh
        logger.info("Backend: %s, using %d of %d device(s)", jax.default_backend(), mesh.size, jax.device_count())
        with (
            contextlib.closing(trainer),
            run.locked(),
            Checkpoints(run.checkpoints, settings.checkpoint.keep) as checkpoints,
        ):
            saved, stored = checkpoints.latest, run.stored() or {}
            if saved is not None and stored["data_fingerprint"] != trainer.data_fingerprint:
                raise UserError(
                    f"The data has changed since the run in {run.path} began. Restore it to resume, or train "
                    f"further in another workdir with model.name={run.path}."
                )
            if saved == settings.steps == stored.get("steps"):
                logger.info("This run has finished. Raise `steps` to extend it")
            elif saved is not None and saved >= settings.steps:
                raise UserError(f"The run in {run.path} is at step {saved}. Set steps above that.")
            else:
                if stored and saved is None:
                    logger.info("The run in %s has no checkpoint, so it starts again", run.path)
                record = resolved.record() | {"data_fingerprint": trainer.data_fingerprint}
                run.begin(record, trainer.source.files, saved)
                _run_steps(trainer, run, checkpoints)
    return read_result(run)


def _starting_state(trainer: Trainer, run: RunDirectory, checkpoints: Checkpoints) -> TrainState:
    programs = trainer.model.programs
    if checkpoints.latest is None:
        state = trainer.initial_state()
        if programs.arch.lora:  # Checkpoints hold only adapters, so the base that they belong to is stored once.
            base = lora.frozen(state.weights[POLICY])
            write_tensors(run.model, base, trainer.source.arch, lossless_dtype(base))
        return state
    logger.info("Resuming from step %d", checkpoints.latest)
    return checkpoints.restore(
        programs, models.load_base(trainer.model, trainer.source) if programs.arch.lora else None
    )


def _run_steps(trainer: Trainer, run: RunDirectory, checkpoints: Checkpoints) -> None:
    settings, state = trainer.settings, _starting_state(trainer, run, checkpoints)
    trainer.load_other_models()

    def due(every: int) -> bool:
        return state.step == settings.steps or (every > 0 and state.step % every == 0)

    # purge_step hides the events that an interrupted run wrote after its checkpoint.
    events = SummaryWriter(str(run.events), purge_step=state.step + 1 if state.step else 0)
    with contextlib.closing(events), console.Progress(state.step, settings.steps) as progress:

        def log(state: TrainState, metrics: dict[str, Any], evaluating: bool) -> None:
            if evaluating:
                progress.status("evaluating")
                measured, records = trainer.evaluate(state)
                run.write_rollouts("eval", state.step, records)
                metrics = metrics | measured
            run.log({"step": state.step, **metrics})
            for name, value in metrics.items():
                if value is not None:
                    events.add_scalar(name, value, state.step)
            progress.update(state.step, metrics)

        if state.step == 0 and trainer.eval_sets:
            log(state, {}, evaluating=True)
        while state.step < settings.steps:
            state, rows, metrics = trainer.step(state)
            run.write_rollouts("train", state.step, (row_record(row, trainer.model.tokenizer) for row in rows))
            log(state, metrics, evaluating=bool(trainer.eval_sets) and due(settings.eval.every))
            if due(settings.checkpoint.every):
                checkpoints.save(state)
