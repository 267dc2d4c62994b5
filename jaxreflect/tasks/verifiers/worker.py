"""What runs inside a worker process.

The process forks at once. The child does the work. The parent stays as its guard, because a child that is stuck in C
code can notice nothing. The guard ends all below it when the worker exits, or when its lifeline to the pool is cut.
"""

import contextlib
import ctypes
import faulthandler
import os
import pickle
import select
import signal
import sys
import threading
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from jaxreflect.tasks.verifiers.failures import Failure

_PR_SET_CHILD_SUBREAPER = 36


def main(channel: int, lifeline: int, owner: int) -> None:
    if sys.platform == "linux":  # Orphans come to the guard, even those that left the process group.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if worker := os.fork():
        os.close(channel)
        _guard(worker, lifeline, owner)
    os.close(lifeline)
    os.setpgid(0, 0)
    os.set_inheritable(channel, False)
    with contextlib.suppress(OSError):  # If memory runs out, the kernel should end us and not the trainer.
        Path("/proc/self/oom_score_adj").write_text("1000")
    faulthandler.enable()  # A segfault shows its line.
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(Connection(channel))


def _serve(channel: Connection) -> None:
    """Receives a function that makes the work function, reports that it is ready, and then answers each item."""
    setup = channel.recv_bytes()
    try:
        work = pickle.loads(setup)()
    except BaseException as error:
        channel.send(Failure.of(error))
        return
    channel.send(None)
    while True:
        item = channel.recv_bytes()
        try:
            result = work(pickle.loads(item))
        except BaseException as error:  # Also sys.exit().
            result = Failure.of(error)
        channel.send(result)


def _guard(worker: int, lifeline: int, owner: int) -> NoReturn:
    import psutil

    def kill_all() -> bool:
        descendants = psutil.Process().children(recursive=True)
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        return bool(descendants)

    def watch() -> None:
        poller = select.poll()
        poller.register(lifeline)
        # A fork of the owner would keep the lifeline open, so look at the owner too.
        while not poller.poll(1000) and os.getppid() == owner:
            pass
        kill_all()

    threading.Thread(target=watch, daemon=True).start()
    while (ended := os.wait())[0] != worker:
        pass
    with contextlib.suppress(OSError):
        os.killpg(worker, signal.SIGKILL)
    while kill_all():
        os.wait()
    status = os.waitstatus_to_exitcode(ended[1])
    os._exit(status if status >= 0 else 128 - status)  # As a shell reports a signal.
