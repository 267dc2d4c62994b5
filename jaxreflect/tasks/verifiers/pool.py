"""Worker processes that can be killed at a deadline, and can work ahead of the call that wants their results.

The standard library's pools cannot end one task, and they either fork a process that holds the accelerator or run the
user's script again.
"""

import collections
import contextlib
import functools
import os
import queue
import random
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from jaxreflect import images
from jaxreflect.tasks.verifiers import process
from jaxreflect.tasks.verifiers.dispatch import Dispatcher, Job
from jaxreflect.tasks.verifiers.failures import Failure

MOST_WORKERS = 8
MOST_SLEEPING_WORKERS = 72
PROBES = 8
_SIGNAL_SECONDS = 1.0


def wait_if_crashed(errors: Sequence[str]) -> None:
    """A shutdown signals the workers too, perhaps first. So after a crash, our own signal gets time to arrive."""
    if any(process.CRASHED in error for error in errors):
        time.sleep(_SIGNAL_SECONDS)


def one_a_core() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MOST_WORKERS)


class _Background:
    """Runs a dispatcher in a thread, whenever no caller does. It holds no reference to the pool."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._lock, self._paused = dispatcher, threading.RLock(), False
        self._calls: queue.SimpleQueue[bool] | None = None

    def resume(self) -> None:
        if self._calls is None:
            self._calls = queue.SimpleQueue()
            threading.Thread(target=self._serve, args=(self._calls,), name="jaxreflect-pool", daemon=True).start()
        self._paused = False
        self._calls.put(True)
        self._dispatcher.wake()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """The caller then runs the dispatcher itself, so that a signal's exception reaches it as it waits."""
        self._paused = True
        self._dispatcher.wake()
        with self._lock:
            yield
            if self._dispatcher.has_work:
                self.resume()

    def close(self) -> None:
        with self.paused():
            self._dispatcher.end()
            if self._calls is not None:
                self._calls.put(False)
                self._calls = None

    def _serve(self, calls: queue.SimpleQueue[bool]) -> None:
        while calls.get():
            # An error leaves the jobs unfinished. The call that wants them runs them, and meets it again.
            with self._lock, contextlib.suppress(Exception):
                if self._dispatcher.has_work:
                    self._dispatcher.run(until=lambda: self._paused)


class Pool:
    """Applies a function to items in worker processes, which start when there is work for them.

    Args:
      name: what messages call it.
      setup: runs once in each worker, outside any item's deadline, and returns the function.
      size: the most workers. None for one a core, and more for as long as their items only sleep.
      kind: what messages say that it is.
      module: one that `setup` needs. Workers that start together share its import.
    """

    def __init__(
        self,
        name: str,
        setup: Callable[[], Callable[[Any], Any]],
        size: int | None,
        kind: str = "verifier",
        module: str = __name__,
    ) -> None:
        launch = functools.partial(process.launch, module=module, setup=images.pickled_for_child(setup))
        self._dispatcher = Dispatcher(f"{kind} {name}", launch, size or one_a_core(), size or MOST_SLEEPING_WORKERS)
        self._background = _Background(self._dispatcher)
        self._started: dict[Hashable, collections.deque[Job]] = {}
        weakref.finalize(self, self._background.close)  # Also runs at exit.

    def start(self, items: Sequence[Any], seconds: float, keys: Sequence[Hashable]) -> None:
        """Begins on items in the background. A later `map` takes over each of them once, by its key."""
        for item, key in zip(items, keys, strict=True):
            job = Job(item, seconds)
            self._started.setdefault(key, collections.deque()).append(job)
            self._dispatcher.queue.append(job)
        if items:
            self._background.resume()

    def map(
        self, items: Sequence[Any], seconds: float, try_all: bool = False, keys: Sequence[Hashable] = ()
    ) -> list[Any]:
        """Each item's result or Failure, in order. Each has `seconds` from when a worker takes it.

        Without `try_all`, the rest are not tried if the first few all hang or crash.
        """
        with self._background.paused():
            jobs = [Job(item, seconds) for item in items]
            for index, key in enumerate(keys if self._started else ()):
                if started := self._started.get(key):
                    jobs[index] = started.popleft()
            try:
                return self._collect(jobs, len(jobs) if try_all else min(len(jobs), PROBES))
            finally:
                for job in jobs:
                    job.dropped = True

    def forget(self) -> None:
        """Drops what was started and not collected."""
        started, self._started = self._started, {}
        for jobs in started.values():
            for job in jobs:
                job.dropped = True
        if any(started.values()):
            self._dispatcher.wake()

    def close(self) -> None:
        self.forget()
        self._background.close()

    def _collect(self, jobs: Sequence[Job], first: int) -> list[Any]:
        # The rest are held until one of a few probes is answered. That bounds the wait if everything hangs. The
        # probes are scattered, since neighbours tend to share a fault, and are the same for any number of workers.
        places = sorted(random.Random(0).sample(range(len(jobs)), first))
        if first < len(jobs):
            probes = [jobs[index] for index in places]
            self._put_first(probes)
            self._dispatcher.run(until=lambda: any(map(_answered, probes)) or all(job.done for job in probes))
            if not any(map(_answered, probes)):  # Also for jobs that ran ahead, or results would depend on timing.
                untried = Failure(f"Not tried, as {PROBES} of {PROBES} others failed. {probes[0].result.message}")
                return [job.result if job in probes else untried for job in jobs]
        self._put_first(jobs)
        unfinished = list(jobs)

        def all_done() -> bool:
            while unfinished and unfinished[-1].done:
                unfinished.pop()
            return not unfinished

        self._dispatcher.run(until=all_done)
        return [job.result for job in jobs]

    def _put_first(self, jobs: Sequence[Job]) -> None:
        waiting = dict.fromkeys([*jobs, *self._dispatcher.queue])
        self._dispatcher.queue.clear()
        self._dispatcher.queue.extend(job for job in waiting if not job.taken)


def _answered(job: Job) -> bool:
    return job.done and (not isinstance(job.result, Failure) or job.result.raised)  # Exceptions are quick.
