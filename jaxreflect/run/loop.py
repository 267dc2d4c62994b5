"""The training loop."""

import contextlib
import logging
from collections.abc import Sequence
from typing import Any

from jaxreflect import hosts
from jaxreflect.engine import memory
from jaxreflect.errors import ResumableError, UserError
from jaxreflect.run import best
from jaxreflect.run.monitoring import console
from jaxreflect.run.monitoring.callbacks import Callback, ask_to_stop
from jaxreflect.run.monitoring.diagnostics import Diagnostics
from jaxreflect.run.monitoring.metrics import row_record
from jaxreflect.run.monitoring.profiling import profiled
from jaxreflect.run.monitoring.tracking import tracked
from jaxreflect.run.starting import lacks_evaluation, schedule_at, starting_state
from jaxreflect.run.storage.checkpoints import Checkpoints
from jaxreflect.run.storage.directory import RunDirectory, flatten
from jaxreflect.run.storage.history import Past
from jaxreflect.run.storage.rollout_log import first_groups
from jaxreflect.run.trainer import Trainer
from jaxreflect.run.xla import mappings

logger = logging.getLogger(__name__)


def run_steps(
    trainer: Trainer, run: RunDirectory, checkpoints: Checkpoints, past: Past | None, callbacks: Sequence[Callback]
) -> hosts.Stop | None:
    """Trains to the last step, or until a signal or a callback asks for a stop. The last finished step is saved."""
    with memory.explained(memory.STATE_ADVICE):
        settings, state = trainer.settings, starting_state(trainer, run, checkpoints, past)
        trainer.load_other_models()
    record, rollout_log = trainer.config.record(), settings.rollout_log
    diagnostics, schedule = Diagnostics(flatten(record)), schedule_at(trainer, run, state.step)
    for line in run.metrics():  # A trend is measured from the start of the run, and not from a resume.
        diagnostics(line)
    with (
        tracked(settings.wandb, run, record) as track,
        hosts.stoppable(),
        console.Progress(state.step, schedule, diagnostics) as progress,
    ):

        def evaluate() -> dict[str, float]:
            progress.status("evaluating")
            measured, records = trainer.evaluate(state)
            run.write_rollouts("eval", state.step, records, rollout_log.compresses)
            if (metric := settings.checkpoint.keep_best) and (error := best.missing_metric(measured, metric)):
                if not state.step:
                    raise error
                logger.warning("%s", error)
            return measured

        def log(metrics: dict[str, Any]) -> dict[str, Any]:
            try:
                metrics = metrics | (evaluate() if schedule.evaluates(state.step) else {})
            except (hosts.Stop, ResumableError):
                if state.step:  # The step is kept. A resume adds its evaluation.
                    run.log({"step": state.step, **metrics})
                raise
            run.log(line := {"step": state.step, **metrics})
            track(line)
            progress.update(state.step, metrics)
            return line

        def add_evaluation() -> None:
            run.amend(measured := evaluate())
            track({"step": state.step, **measured})
            progress.update(state.step, measured)

        def save() -> None:
            progress.status("saving")
            checkpoints.save(state)
            checkpoints.wait()

        try:
            if state.step == 0 and trainer.eval_sets:
                log({})
            elif lacks_evaluation(schedule, run, state.step):
                add_evaluation()
            while not schedule.is_over(state.step):
                hosts.pause()
                state = trainer.prepare(state)
                with profiled(run) if state.step + 1 == settings.profile_step else contextlib.nullcontext():
                    state, rows, metrics = trainer.step(state)
                if rollout_log.is_due(state.step):
                    rows = first_groups(rows, rollout_log.groups)
                    records = (row_record(row, trainer.model.tokenizer) for row in rows)
                    run.write_rollouts("train", state.step, records, rollout_log.compresses)
                schedule.add(metrics)
                line = log(metrics)
                if metrics["time/compile"]:
                    mappings.release_programs_above(mappings.WITHIN_A_RUN)
                checkpoints.check()
                if schedule.saves(state.step) or ("time/eval" in line and checkpoints.is_best(state.step)):
                    checkpoints.save(state)
                try:
                    is_stopped = ask_to_stop(callbacks, line)
                except Exception:
                    save()  # A fault in a callback must not cost the steps since the last checkpoint.
                    raise
                if is_stopped:
                    logger.info("A callback has stopped the run at step %d", state.step)
                    if trainer.eval_sets and "time/eval" not in line:
                        add_evaluation()
                    break
            if (limit := schedule.ended_by(state.step)) and (unreached := schedule.unreached()):
                logger.warning("The run has ended short of %s. Raise `%s`", " and ".join(unreached), limit)
            save()
            hosts.pause()  # A signal during the last save must not be swallowed.
            return None
        except ResumableError as error:
            save()
            raise UserError(
                f"{error} The same command then goes on from step {state.step}, and repeats no request."
            ) from None
        except hosts.Stop as error:
            # A new exception drops the traceback, which would keep the abandoned step's arrays on the devices.
            stop = hosts.Stop(error.signal, error.host)
        save()
        return stop
