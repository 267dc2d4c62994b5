"""Runs what is left of a sweep."""

import contextlib
import dataclasses
import functools
import logging
import os
import time
import traceback
from collections.abc import Callable, Collection, Iterator

import jax
import psutil

from jaxreflect import hosts
from jaxreflect.errors import UserError
from jaxreflect.lab import processes
from jaxreflect.lab.comparison import Comparison, compare
from jaxreflect.lab.design import Job, Sweep
from jaxreflect.lab.folder import SweepFolder
from jaxreflect.lab.records import summarise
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
        folder, began = SweepFolder(workdir), time.time()
        left = [job for job in design.jobs if not folder.is_finished(job, design.resolve(job))]
        if not any(RunDirectory(folder.run(job)).stored() or job not in left for job in design.jobs):
            refuse_idle_options([design.resolve(Job(arm, design.jobs[0].seed)) for arm in design.arms])
        folder.register(design)
        logger.info("%d of %d runs are left to do", len(left), len(design.jobs))
        work = _Work(design, folder, began, workers)
        if left and workers:
            processes.supervise(work, work.crashed, workers)
        elif left:
            work(lambda job: None, ())
        folder.register(design)  # Again: a machine that started at the same moment may have written over it.
        errors = [error for job in design.jobs if (error := folder.failure(job, began))]
        if len(errors) == len(design.jobs):
            raise UserError(f"Every run failed. The first: {errors[0]}")
        return compare(folder.path)


@dataclasses.dataclass(frozen=True)
class _Work:
    """One process's way through the jobs. It keeps its compiled programs from one to the next."""

    design: Sweep
    folder: SweepFolder
    began: float
    workers: int

    def __call__(self, announce: Callable[[Job | None], None], crashed: Collection[Job]) -> None:
        with console.messages(), hosts.together():
            if self.workers > 1:
                if jax.default_backend() != "cpu" or hosts.count() > 1:
                    raise UserError("Several workers are for the CPU of one machine. Leave out --workers.")
                for name in ("jaxreflect.run", "jaxreflect.model"):  # Their lines would be mixed up.
                    logging.getLogger(name).setLevel(logging.ERROR)
            for action in (self._check, self._train):
                for job in self.design.jobs:
                    if job not in crashed and hosts.on_leader(functools.partial(self._is_due, job)):
                        announce(job)
                        with self._surviving(job):
                            action(job)
                        announce(None)

    @property
    def _chatter(self) -> int:
        """Workers side by side try each other's jobs all the time."""
        return logging.DEBUG if self.workers > 1 else logging.INFO

    def _is_due(self, job: Job) -> bool:
        return not (self.folder.failure(job, self.began) or self.folder.is_finished(job, self.design.resolve(job)))

    def _check(self, job: Job) -> None:
        """Shows a mistake in the last arm's data or model before the first arm has trained."""
        if job.seed == self.design.jobs[0].seed and RunDirectory(self.folder.run(job)).stored() is None:
            config = self.design.resolve(job)
            determinism.configure(config.settings.engine.deterministic)  # The first trainer starts the backend.
            Trainer(config).close()

    def _train(self, job: Job) -> None:
        logger.log(self._chatter, "%s: starting", job)
        config = self.design.resolve(job)
        result = launching.train_resolved(config, RunDirectory(self.folder.run(job)))
        record = summarise(RunDirectory(result.workdir), job.arm, _POINTS)
        if epochs := config.settings.epochs:  # More epochs may make no more steps, and leave the run as it was.
            record = dataclasses.replace(record, config={**record.config, "epochs": epochs})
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
