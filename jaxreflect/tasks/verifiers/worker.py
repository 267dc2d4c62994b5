"""What runs inside a worker process.

A launcher imports our modules once, and forks a guard for each worker. It runs none of the user's code, so workers
share no connection or thread. Each guard forks its worker, and stays, because a worker that is stuck in C code can
notice nothing. The guard ends all below it when the worker exits, or when its lifeline to the pool is cut.
"""

import contextlib
import ctypes
import faulthandler
import gc
import importlib
import os
import pickle
import select
import signal
import sys
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

import psutil

from jaxreflect import images
from jaxreflect.tasks.verifiers.failures import Failure

_PR_SET_CHILD_SUBREAPER = 36


def main(module: str, owner: int, *descriptors: int) -> None:
    """`descriptors` holds a channel and a lifeline for each worker."""
    importlib.import_module(module)
    gc.freeze()  # A collection would copy the pages that the workers share.
    launcher = os.getpid()
    lifelines: dict[int, int] = {}  # By guard.
    for channel, lifeline in zip(descriptors[::2], descriptors[1::2], strict=True):
        try:
            guard = os.fork()
        except OSError:  # The pool sees a worker that could not start.
            os.close(lifeline)
        else:
            if not guard:
                for other in {*lifelines.values(), *descriptors[descriptors.index(lifeline) + 1 :]}:
                    os.close(other)
                return _work(channel, lifeline, launcher)
            lifelines[guard] = lifeline
        os.close(channel)
    _report_exits(lifelines, owner)


def _report_exits(lifelines: dict[int, int], owner: int) -> NoReturn:
    """Sends each guard's exit status up its lifeline."""

    def watch() -> None:  # A fork of the owner would keep the lifelines open, so look at the owner too.
        while os.getppid() == owner:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    while lifelines:
        guard, status = os.wait()
        if guard in lifelines:
            with contextlib.suppress(OSError):
                os.write(lifelines[guard], bytes([_as_in_a_shell(status)]))
            os.close(lifelines.pop(guard))
    os._exit(0)


def _as_in_a_shell(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def _work(channel: int, lifeline: int, launcher: int) -> None:
    if sys.platform == "linux":  # Orphans come to the guard, even those that left the process group.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if worker := os.fork():
        os.close(channel)
        _guard(worker, lifeline, launcher)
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
        with _forks_end():
            work = pickle.loads(setup)()
    except BaseException as error:
        channel.send(Failure.of(error))
        return
    channel.send((os.getppid(), time.process_time()))
    while True:
        item = channel.recv_bytes()
        try:
            with _forks_end():
                result = work(pickle.loads(item))
        except BaseException as error:  # Also sys.exit().
            result = Failure.of(error)
        channel.send_bytes(images.pickled_for_parent(result, item))


@contextlib.contextmanager
def _forks_end() -> Iterator[None]:
    """Ends a child that the user's code forks as it leaves the block. Its answer would pass for the next item's."""
    worker, status = os.getpid(), 0
    try:
        yield
    except BaseException as error:
        code = error.code if isinstance(error, SystemExit) else error
        status = code if isinstance(code, int) else int(code is not None)
        if os.getpid() != worker and not isinstance(code, int | None):
            print(Failure.of(error).message, file=sys.stderr)
        raise
    finally:
        if os.getpid() != worker:
            os._exit(status % 256)


def _guard(worker: int, lifeline: int, launcher: int) -> NoReturn:
    def kill_all() -> bool:
        descendants = psutil.Process().children(recursive=True)
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        return bool(descendants)

    def watch() -> None:
        poller = select.poll()
        poller.register(lifeline, select.POLLIN)
        while not poller.poll(1000) and os.getppid() == launcher:
            pass
        kill_all()

    threading.Thread(target=watch, daemon=True).start()
    while (ended := os.wait())[0] != worker:
        pass
    with contextlib.suppress(OSError):
        os.killpg(worker, signal.SIGKILL)
    while kill_all():
        os.wait()
    os._exit(_as_in_a_shell(ended[1]))
