"""Hands jobs to workers, and decides how many workers there are."""

import collections
import contextlib
import dataclasses
import socket
import time
from collections.abc import Callable
from multiprocessing import connection
from typing import Any

import psutil

from jaxreflect import images
from jaxreflect.errors import UserError
from jaxreflect.tasks.verifiers import process
from jaxreflect.tasks.verifiers.failures import Failure
from jaxreflect.tasks.verifiers.process import Worker

_SLOW_SECONDS = 0.05  # A shorter wait does not pay for a new worker.
_GROWTH = 32  # New workers for each that sleeps.
_SETUP_SECONDS = 1.0  # For how long the setups of one launch may fill the cores.
_MEMORY_SHARE = 0.1  # Of what is available, for all workers together.


@dataclasses.dataclass(eq=False)
class Job:
    item: Any
    seconds: float
    result: Any = None
    taken: bool = False
    done: bool = False
    dropped: bool = False  # Nobody will ask for its result.
    crowded: bool = False  # It ran beside more jobs than there are cores.
    repeated: bool = False


class Dispatcher:
    """One thread at a time may `run` it. Any may append to `queue`, drop a job, and then `wake` it.

    Args:
      name: what messages call it.
      launch: starts so many workers.
      computing: a job is handed out while fewer than this many are being computed. Jobs that sleep do not count.
      most: the most workers.
    """

    def __init__(self, name: str, launch: Callable[[int], list[Worker]], computing: int, most: int) -> None:
        self.queue: collections.deque[Job] = collections.deque()
        self._name, self._launch, self._computing, self._most = name, launch, computing, most
        self._is_throttled = False  # Then jobs that sleep count too.
        self._workers: list[Worker] = []
        self._busy: dict[Worker, Job] = {}
        self._spares: set[Worker] = set()  # Starting, and beyond `computing`.
        self._alarm: tuple[socket.socket, ...] = ()

    @property
    def has_work(self) -> bool:
        return bool(self.queue or self._busy)

    def run(self, until: Callable[[], bool]) -> None:
        """Works until that is true, or nothing is left. After an exception, unfinished jobs can be queued again."""
        self._alarm = self._alarm or socket.socketpair()
        try:
            while not until():
                self._hand_out()
                if not self.has_work:
                    return
                self._add_workers()
                for worker in self._due():
                    self._receive(worker)
        except BaseException:  # After an interrupt, a late answer would be taken for that of another item.
            self.end()
            raise

    def wake(self) -> None:
        with contextlib.suppress(OSError, IndexError):
            self._alarm[1].send(b".", socket.MSG_DONTWAIT)

    def end(self) -> None:
        for job in self._busy.values():
            job.taken = False
        for held in (self.queue, self._busy, self._spares):
            held.clear()
        process.end_all(self._workers)
        alarm, self._alarm = self._alarm, ()
        for end in alarm:
            end.close()

    def _remove(self, worker: Worker) -> None:
        self._busy.pop(worker, None)
        self._workers.remove(worker)
        worker.end()

    def _room(self) -> int:
        return self._computing - sum(self._is_throttled or not worker.asleep for worker in self._busy)

    def _hand_out(self) -> None:
        for worker in [worker for worker, job in self._busy.items() if job.dropped]:
            self._remove(worker)
        for worker in self._watched():
            worker.look()
        idle, room = collections.deque(worker for worker in self._workers if worker.idle), self._room()
        while self.queue:
            if self.queue[0].dropped:
                self.queue.popleft()
            elif not idle or room <= 0:
                break
            elif (worker := idle.popleft()).channel.poll():  # It died while idle, which is no job's fault.
                self._remove(worker)
            else:
                job = self._busy[worker] = self.queue.popleft()
                job.taken, room = True, room - 1
                worker.send(images.pickled_for_child(job.item), job.seconds)
        for job in self._busy.values():
            job.crowded |= len(self._busy) > self._computing

    def _watched(self) -> list[Worker]:
        """Whether a worker sleeps matters only while a job waits for it."""
        return list(self._busy) if self.queue and self._most > self._computing else []

    def _add_workers(self) -> None:
        unused = len(self._workers) - len(self._busy)
        wanted = min(len(self.queue) - unused, self._most - len(self._workers))
        if wanted > 0 and len(self._workers) < self._computing:
            self._workers += self._launch(min(wanted, self._computing - len(self._workers)))
        elif wanted > 0 and not unused and self._room() > 0 and (count := min(wanted, self._affordable())) > 0:
            try:
                spares = self._launch(count)
            except OSError:  # As at the limit on open files.
                self._most = len(self._workers)
            else:
                self._workers += spares
                self._spares.update(spares)

    def _affordable(self) -> int:
        """How many workers to add to those that sleep."""
        slow = [worker for worker in self._busy if worker.asleep and time.monotonic() - worker.began > _SLOW_SECONDS]
        if not slow or not (memory := slow[0].memory()):
            return 0
        fitting = int(_MEMORY_SHARE * psutil.virtual_memory().available / memory)
        if fitting <= len(self._workers):
            self._most = len(self._workers)  # Measuring is too slow to repeat at every look.
        quick = self._computing * _SETUP_SECONDS / max(slow[0].setup_seconds or 0.0, 1e-3)
        needed = _GROWTH * len(slow) if self._room() == self._computing else self._room()
        return min(needed, max(int(quick), 1), fitting - len(self._workers))

    def _due(self) -> list[Worker]:
        """Waits for workers that have answered, died or run out of time, or until it is time to look at one."""
        waiting = [worker for worker in self._workers if not worker.idle]
        times = [worker.deadline for worker in waiting] + [worker.next_look for worker in self._watched()]
        patience = min(times, default=0.0) - time.monotonic()
        ready = connection.wait([self._alarm[0], *(worker.channel for worker in waiting)], min(patience, 3600))
        if self._alarm[0] in ready:
            self._alarm[0].recv(4096)
        return [worker for worker in waiting if worker.channel in ready or worker.deadline <= time.monotonic()]

    def _receive(self, worker: Worker) -> None:
        is_late = worker.deadline <= time.monotonic() and not worker.channel.poll()
        result = worker.receive()
        if job := self._busy.pop(worker, None):
            if is_late and job.crowded and not job.repeated:
                # It may have queued behind the others, as at a server. It gets another try, with one job a core.
                job.repeated = self._is_throttled = True
                self.queue.append(job)
            else:
                job.result, job.done = result, True
                self._is_throttled &= not (is_late and job.repeated)  # That one hangs whatever runs beside it.
        elif isinstance(result, Failure):
            if worker not in self._spares:
                raise UserError(f"The {self._name} could not start in a worker. {result.message}")
            self._remove(worker)  # Its setup may need something scarce, such as a connection.
            self._most = max(self._computing, len(self._workers))
        self._spares.discard(worker)
        if worker.channel.closed and worker in self._workers:
            self._workers.remove(worker)
