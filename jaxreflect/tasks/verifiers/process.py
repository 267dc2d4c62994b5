"""A worker process as its pool sees it: starting it, talking to it, telling whether it sleeps, and ending it."""

import contextlib
import math
import os
import signal
import socket
import subprocess
import sys
import time
from multiprocessing import connection
from pathlib import Path
from typing import Any

import psutil

from jaxreflect import images
from jaxreflect.tasks.verifiers.failures import Failure

CRASHED = "Its process crashed"
_START_SECONDS, _EXIT_SECONDS = 300.0, 2.0
_SOONEST_LOOK, _LATEST_LOOK = 0.005, 0.25
_NO_ACCELERATOR = {
    "JAX_PLATFORMS": "cpu",
    "PJRT_DEVICE": "CPU",
    "CUDA_VISIBLE_DEVICES": "",
    "HIP_VISIBLE_DEVICES": "",
    "TPU_SKIP_MDS_QUERY": "1",
}
_PROGRAM = """import sys
(module, numbers), sys.path[:], sys.argv[1:] = sys.argv[1:3], sys.argv[3:], []
from jaxreflect.tasks.verifiers.worker import main
main(module, *map(int, numbers.split()))"""


class Worker:
    """One process, which is starting, idle or busy.

    Attributes:
      setup_seconds: the processor time that its setup took, or None until that is over.
    """

    def __init__(
        self,
        channel: connection.Connection,
        lifeline: socket.socket,
        launcher: subprocess.Popen[bytes],
        siblings: set["Worker"],
    ) -> None:
        self.channel, self._lifeline, self._launcher, self._siblings = channel, lifeline, launcher, siblings
        self.setup_seconds: float | None = None
        self.deadline = self.next_look = math.inf
        self._guard = self._quiet_looks = 0

    @property
    def idle(self) -> bool:
        return self.deadline == math.inf

    @property
    def asleep(self) -> bool:
        """Whether its item only waits, as for a server. One look could fall between two bursts of work."""
        return self._quiet_looks >= 2

    def send(self, message: bytes, seconds: float) -> None:
        with contextlib.suppress(ConnectionError):  # It has died, which `receive` will find.
            self.channel.send_bytes(message)
        self.began, self._seconds, self._quiet_looks = time.monotonic(), seconds, 0
        self.deadline, self.next_look = self.began + seconds, self.began + _SOONEST_LOOK

    def receive(self) -> Any:
        """The answer, once there is one or the deadline has passed. Without an answer the process is ended."""
        self.deadline = math.inf
        if not self.channel.poll():
            self.end()
            return Failure(f"It was stopped at its deadline, after {self._seconds:.3g} s.")
        try:
            answer = self.channel.recv()
        except (EOFError, OSError):
            status = self.end(grace=_EXIT_SECONDS)
            cause = signal.strsignal(status - 128) if status - 128 in signal.valid_signals() else None
            return Failure(f"{CRASHED} ({cause or f'exit status {status}'}).")
        if self.setup_seconds is None and not isinstance(answer, Failure):
            self._guard, self.setup_seconds = answer
        return answer

    def look(self) -> None:
        """Updates `asleep`, the less often the longer its item has run."""
        if (now := time.monotonic()) >= self.next_look:
            self._quiet_looks = self._quiet_looks + 1 if _sleeps(self._guard) else 0
            self.next_look = now + min(max((now - self.began) / 4, _SOONEST_LOOK), _LATEST_LOOK)

    def memory(self) -> int | None:
        """The bytes that it and its children share with no other process, which is what one more would cost."""
        try:
            guard = psutil.Process(self._guard)
            return sum(process.memory_full_info().uss for process in [guard, *guard.children(recursive=True)])
        except psutil.Error:  # One of them has just ended.
            return None

    def end(self, grace: float = 0.0) -> int:
        """Has its guard kill it and its children, unless it exits within `grace` seconds. Gives its exit status."""
        self.channel.close()
        status = b""
        with contextlib.suppress(OSError, ValueError), self._lifeline:  # It may have been ended before.
            connection.wait([self._lifeline], grace)
            with contextlib.suppress(OSError):
                self._lifeline.shutdown(socket.SHUT_WR)
            status = self._lifeline.recv(1)
        self._siblings.discard(self)
        launcher_status = (
            self._launcher.poll() if self._siblings else self._launcher.wait()
        ) or 0  # The last reaps it.
        return status[0] if status else launcher_status if launcher_status >= 0 else 128 - launcher_status


def launch(count: int, module: str, setup: bytes) -> list[Worker]:
    """Starts one fresh interpreter, which imports `module` and then forks into `count` workers."""
    with contextlib.ExitStack() as far_ends:
        near_ends, descriptors = [], []
        for _ in range(count):
            (channel, far_channel), (lifeline, far_lifeline) = connection.Pipe(), socket.socketpair()
            near_ends.append((channel, lifeline))
            descriptors += [far_ends.enter_context(far_channel).fileno(), far_ends.enter_context(far_lifeline).fileno()]
        numbers = " ".join(map(str, [os.getpid(), *descriptors]))
        launcher = subprocess.Popen(
            [sys.executable, "-u", "-c", _PROGRAM, module, numbers, *map(str, sys.path)],
            stdin=subprocess.DEVNULL,
            stdout=2,  # Our standard output is for results.
            pass_fds=[*descriptors, images.spill_descriptor()],
            env={"PYTHONHASHSEED": "0", **os.environ, **_NO_ACCELERATOR},  # All workers order a set alike.
            start_new_session=True,  # Ctrl-C is ours to handle.
        )
    siblings: set[Worker] = set()
    workers = [Worker(channel, lifeline, launcher, siblings) for channel, lifeline in near_ends]
    siblings.update(workers)
    for worker in workers:
        worker.send(setup, _START_SECONDS)
    return workers


def end_all(workers: list[Worker]) -> None:
    for worker in workers:
        worker.channel.close()  # An idle worker now exits by itself, which flushes the files that it has open.
    while workers:
        worker = workers.pop()
        worker.end(grace=_EXIT_SECONDS if worker.idle else 0.0)


def _sleeps(pid: int) -> bool:
    """Whether no thread of a process or its descendants wants a core. False where Linux's /proc cannot tell.

    Processor time would not do: it misses children that have ended, and a process that others keep off the cores.
    """
    try:
        return all(
            (thread / "stat").read_bytes().rpartition(b") ")[2][:1] in (b"S", b"Z")
            and all(_sleeps(int(child)) for child in (thread / "children").read_bytes().split())
            for thread in Path(f"/proc/{pid}/task").iterdir()
        )
    except OSError:
        return False
