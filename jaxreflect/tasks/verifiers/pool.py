"""Worker processes that can be killed at a deadline.

The standard library's pools cannot end one task, and they either fork a process that holds the accelerator or run the
user's script again.
"""

import collections
import contextlib
import math
import os
import random
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from multiprocessing import connection
from typing import Any

import cloudpickle

from jaxreflect.errors import UserError
from jaxreflect.tasks.verifiers.failures import Failure

MOST_WORKERS = 8
PROBES = 8
_START_SECONDS = 300.0
CRASHED = "Its process crashed"
_EXIT_SECONDS, _SIGNAL_SECONDS = 2.0, 1.0
_NO_ACCELERATOR = {
    "JAX_PLATFORMS": "cpu",
    "PJRT_DEVICE": "CPU",
    "CUDA_VISIBLE_DEVICES": "",
    "HIP_VISIBLE_DEVICES": "",
    "TPU_SKIP_MDS_QUERY": "1",
}
_PROGRAM = """import sys
numbers, sys.path[:], sys.argv[1:] = sys.argv[1:4], sys.argv[4:], []
from jaxreflect.tasks.verifiers.worker import main
main(*map(int, numbers))"""


class _Worker:
    """One process, which is starting, idle, or busy with the item at `index`."""

    def __init__(self, setup: bytes) -> None:
        self.channel, far_channel = connection.Pipe()
        far_lifeline, self._lifeline = connection.Pipe(duplex=False)
        with far_channel, far_lifeline:
            descriptors = far_channel.fileno(), far_lifeline.fileno()
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", _PROGRAM, *map(str, [*descriptors, os.getpid(), *sys.path])],
                stdin=subprocess.DEVNULL,
                stdout=2,  # Our standard output is for results.
                pass_fds=descriptors,
                env={"PYTHONHASHSEED": "0", **os.environ, **_NO_ACCELERATOR},  # All workers order a set alike.
                start_new_session=True,  # Ctrl-C is ours to handle.
            )
        self.send(None, setup, _START_SECONDS)

    @property
    def idle(self) -> bool:
        return self.deadline == math.inf

    def send(self, index: int | None, message: bytes, seconds: float) -> None:
        with contextlib.suppress(ConnectionError):  # It has died, which `receive` will find.
            self.channel.send_bytes(message)
        self.index, self._seconds, self.deadline = index, seconds, time.monotonic() + seconds

    def receive(self) -> Any:
        """The answer, once there is one or the deadline has passed. Without an answer the process is ended."""
        self.index, self.deadline = None, math.inf
        if not self.channel.poll():
            self.end()
            return Failure(f"It was stopped at its deadline, after {self._seconds:.3g} s.")
        try:
            return self.channel.recv()
        except (EOFError, OSError):
            status = self.end(grace=_EXIT_SECONDS)
            cause = signal.strsignal(status - 128) if status - 128 in signal.valid_signals() else None
            return Failure(f"{CRASHED} ({cause or f'exit status {status}'}).")

    def end(self, grace: float = 0.0) -> int:
        """Has its guard kill it and its children, unless it exits within `grace` seconds."""
        self.channel.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(grace)
        with contextlib.suppress(OSError), self._lifeline:
            self._lifeline.send_bytes(b"")
        return self.process.wait()


def _end_all(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.channel.close()  # An idle worker now exits by itself, which flushes the files that it has open.
    while workers:
        worker = workers.pop()
        worker.end(grace=_EXIT_SECONDS if worker.idle else 0.0)


def wait_if_crashed(errors: Sequence[str]) -> None:
    """A shutdown signals the workers too, perhaps first. So after a crash, our own signal gets time to arrive."""
    if any(CRASHED in error for error in errors):
        time.sleep(_SIGNAL_SECONDS)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    """Applies a function to items in worker processes, which start when there is work for them.

    Args:
      name: what messages call it.
      setup: runs once in each worker, outside any item's deadline, and returns the function.
      size: the most workers.
      kind: what messages say that it is.
    """

    def __init__(
        self, name: str, setup: Callable[[], Callable[[Any], Any]], size: int | None, kind: str = "verifier"
    ) -> None:
        self._name, self._setup = f"{kind} {name}", cloudpickle.dumps(setup)
        self._size = size or min(_cores(), MOST_WORKERS)
        self._workers: list[_Worker] = []
        self._lock = threading.Lock()
        weakref.finalize(self, _end_all, self._workers)  # Also runs at exit.

    def map(self, items: Sequence[Any], seconds: float, try_all: bool = False) -> list[Any]:
        """Each item's result or Failure, in order. Each has `seconds` from when a worker takes it.

        Without `try_all`, the rest are not tried if the first few all hang or crash.
        """
        with self._lock:
            try:
                return self._map(items, seconds, len(items) if try_all else min(len(items), PROBES))
            except BaseException:  # After an interrupt, a late answer would be taken for that of another item.
                _end_all(self._workers)
                raise

    def close(self) -> None:
        with self._lock:
            _end_all(self._workers)

    def _map(self, items: Sequence[Any], seconds: float, first: int) -> list[Any]:
        for worker in [worker for worker in self._workers if worker.process.poll() is not None]:
            worker.end()  # It died between calls, which is no item's fault.
            self._workers.remove(worker)
        # The rest are held until one of a few probes is answered. That bounds the wait if everything hangs. The
        # probes are scattered, since neighbours tend to share a fault, and are the same for any number of workers.
        probes = sorted(random.Random(0).sample(range(len(items)), first))
        queue, held = collections.deque(probes), sorted({*range(len(items))} - {*probes})
        results: dict[int, Any] = {}
        while queue or any(worker.index is not None for worker in self._workers):
            self._hand_out(queue, items, seconds)
            for worker in self._due():
                index, result = worker.index, worker.receive()
                if index is not None:
                    results[index] = result
                elif result is not None:
                    raise UserError(f"The {self._name} could not start in a worker. {result.message}")
                if worker.channel.closed:
                    self._workers.remove(worker)
                if index is not None and (not isinstance(result, Failure) or result.raised):  # Exceptions are quick.
                    queue.extend(held)
                    held.clear()
        for index in held:
            results[index] = Failure(f"Not tried, as {PROBES} of {PROBES} others failed. {results[probes[0]].message}")
        return [results[index] for index in range(len(items))]

    def _hand_out(self, queue: collections.deque[int], items: Sequence[Any], seconds: float) -> None:
        for worker in self._workers:
            if worker.idle and queue:
                index = queue.popleft()
                worker.send(index, cloudpickle.dumps(items[index]), seconds)
        while len(self._workers) < self._size and sum(worker.index is None for worker in self._workers) < len(queue):
            self._workers.append(_Worker(self._setup))

    def _due(self) -> list[_Worker]:
        """Waits for workers that have answered, died or run out of time."""
        waiting = [worker for worker in self._workers if not worker.idle]
        patience = min(worker.deadline for worker in waiting) - time.monotonic()
        ready = connection.wait([worker.channel for worker in waiting], min(patience, 3600))
        return [worker for worker in waiting if worker.channel in ready or worker.deadline <= time.monotonic()]
