"""Runs what is left of a sweep."""

import contextlib
import dataclasses
import functools
import logging
import os
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence

import jax
import psutil

from jaxreflect import hosts
from jaxreflect.errors import UserError
from jaxreflect.lab import processes
from jaxreflect.lab.comparison import Comparison, compare
from jaxreflect.lab.design import Job, Sweep
from jaxreflect.lab.folder import SweepFolder
from jaxreflect.lab.records import summarise
from jaxreflect.lab.tuning import Trials
from jaxreflect.run import launching
from jaxreflect.run.checks.idle_options import refuse_idle_options
from jaxreflect.run.monitoring import console
from jaxreflect.run.storage.directory import RunDirectory
from jaxreflect.run.storage.lease import BusyError
from jaxreflect.run.trainer import Trainer
from jaxreflect.run.xla import determinism

logger = logging.getLogger(__name__)

_POINTS = 40


def sweep(design: Sweep, workdir: str | os.PathLike[str], workers: int = 0) -> Comparison:
    """Trains each arm with each seed, and compares the arms. The same call again does only what is left.

    If the design tunes any keys, its trials come first, as a sweep of their own in the subfolder `tuning`.
    A run that fails is noted and the others go on. Several machines may make this call on a folder that they share.

    Args:
      design: the arms and seeds.
      workdir: the sweep's folder.
      workers: how many processes train side by side, each on its share of the CPU's cores. With 0 it is this
        process, which a run can then take down with it, as by using up the memory.
    """
    if workers < 0:
        raise UserError("The number of workers cannot be negative.")
    with console.messages():
        folder = SweepFolder(workdir)
        if design.tune:
            _tune_and_run(design, folder, workers)
        else:
            _run(_Work(design, design.jobs, folder, time.time(), workers), lambda: folder.register(design))
        return compare(folder.path)


def _tune_and_run(design: Sweep, folder: SweepFolder, workers: int) -> None:
    """The choice follows from the trials' results alone, so every machine and every resume makes the same."""
    trials = Trials.of(design, folder)
    tuning = trials.sweep

    def register() -> None:
        folder.register(design, trials.outcomes())

    def register_trials() -> None:
        register()
        trials.folder.register(tuning)

    logger.info("Tuning on %s", ", ".join(dict.fromkeys(name for sets in trials.validation.values() for name in sets)))
    _run(_Work(tuning, tuning.jobs, trials.folder, time.time(), workers, trials.check_metric), register_trials)
    chosen = {arm: "" for arm in design.arms} | {arm: outcome.chosen for arm, outcome in trials.outcomes().items()}
    for arm in trials.validation:
        logger.info("%s %s", arm, f"runs with {chosen[arm]}" if chosen[arm] else "waits for its trials")
    jobs = [job._replace(tuned=tuned) for job in design.jobs if (tuned := chosen[job.arm]) is not None]
    _run(_Work(design, jobs, folder, time.time(), workers), register)


def _run(work: "_Work", register: Callable[[], None]) -> None:
    jobs, folder = work.jobs, work.folder
    design = folder.as_begun(work.design, jobs)
    for arm, overrides in design.arms.items():
        if kept := [f"{key}={value!r}" for key, value in overrides.items() if key not in work.design.arms[arm]]:
            logger.info("%s began with %s, and all its seeds keep that", arm, ", ".join(kept))
    work = dataclasses.replace(work, design=design)
    left = [job for job in jobs if not folder.is_finished(job, design.resolve(job))]
    if not any(RunDirectory(folder.run(job)).stored() or job not in left for job in jobs):
        refuse_idle_options([design.resolve(job) for job in jobs if job.seed == jobs[0].seed])
    register()
    logger.info("%d of %d runs are left to do", len(left), len(jobs))
    if left and work.workers:
        processes.supervise(work, work.crashed, work.workers)
    elif left:
        work(lambda job: None, ())
    register()  # Again: a machine that started at the same moment may have written over it.
    errors = [error for job in jobs if (error := folder.failure(job, work.began))]
    if errors and len(errors) == len(jobs):
        raise UserError(f"Every run failed. The first: {errors[0]}")


@dataclasses.dataclass(frozen=True)
class _Work:
    """One process's way through the jobs. It keeps its compiled programs from one to the next."""

    design: Sweep
    jobs: Sequence[Job]
    folder: SweepFolder
    began: float
    workers: int
    check_result: Callable[[Job], None] | None = None  # Its UserError ends the whole sweep.

    def __call__(self, announce: Callable[[Job | None], None], crashed: Collection[Job]) -> None:
        with console.messages(), hosts.together():
            if self.workers > 1:
                if jax.default_backend() != "cpu" or hosts.count() > 1:
                    raise UserError("Several workers are for the CPU of one machine. Leave out --workers.")
                for name in ("jaxreflect.run", "jaxreflect.model"):  # Their lines would be mixed up.
                    logging.getLogger(name).setLevel(logging.ERROR)
            for action in (self._check, self._train):
                for job in self.jobs:
                    if job not in crashed and hosts.on_leader(functools.partial(self._is_due, job)):
                        announce(job)
                        with self._surviving(job):
                            action(job)
                        announce(None)
                        if self.check_result:
                            self.check_result(job)

    @property
    def _chatter(self) -> int:
        """Workers side by side try each other's jobs all the time."""
        return logging.DEBUG if self.workers > 1 else logging.INFO

    def _is_due(self, job: Job) -> bool:
        return not (self.folder.failure(job, self.began) or self.folder.is_finished(job, self.design.resolve(job)))

    def _check(self, job: Job) -> None:
        """Shows a mistake in the last arm's data or model before the first arm has trained."""
        if job.seed == self.jobs[0].seed and RunDirectory(self.folder.run(job)).stored() is None:
            config = self.design.resolve(job)
            determinism.configure(config.settings.engine.deterministic)  # The first trainer starts the backend.
            Trainer(config).close()

    def _train(self, job: Job) -> None:
        logger.log(self._chatter, "%s: starting", job)
        config = self.design.resolve(job)
        result = launching.train_resolved(config, RunDirectory(self.folder.run(job)), asked=self.design.overrides(job))
        record = summarise(RunDirectory(result.workdir), job.arm, _POINTS)
        # A greater length leaves the run as it was if a budget has ended it, or if more epochs make no more steps.
        unit = "epochs" if config.settings.epochs else "steps"
        record = dataclasses.replace(record, config={**record.config, unit: getattr(config.settings, unit)})
        hosts.on_leader(lambda: self.folder.finish(job, dataclasses.replace(record, hardware=_hardware())))
        accuracies = [f"{point['value']:.1%}" for point in record.curve("eval/accuracy")]
        logger.info("%s: finished%s", job, f", from {accuracies[0]} to {accuracies[-1]}" if accuracies else "")
        for step, text in record.warnings if self.workers > 1 else ():
            logger.warning("%s, step %d: %s", job, step, text)

    @contextlib.contextmanager
    def _surviving(self, job: Job) -> Iterator[None]:
        try:
            yield
        except BusyError:
            logger.log(self._chatter, "%s: another process has it", job)
        except Exception as error:
            text = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
            logger.warning("%s failed: %s", job, text)
            if hosts.is_leader():
                self.folder.fail(job, text, traceback.format_exc())
            if hosts.count() > 1:  # The hosts are no longer in step, so their processes have to start anew.
                raise

    def crashed(self, job: Job, how: str) -> None:
        if not self.folder.failure(job, self.began):
            logger.warning("%s failed: %s", job, how)
            self.folder.fail(job, how)


def _hardware() -> str:
    if jax.default_backend() == "cpu":
        cores = len(psutil.Process().cpu_affinity()) * hosts.count()
        return f"{cores} CPU core{'s' * (cores > 1)}"
    return f"{jax.device_count()} x {jax.devices()[0].device_kind}"
