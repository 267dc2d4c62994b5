"""Worker processes, so that a run which kills its process costs a sweep only that run."""

import concurrent.futures
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from jaxreflect.errors import UserError
from jaxreflect.hosts import stop_signals

# Called with a function that it tells each job before it starts and None after, and with the jobs to leave out.
Work = Callable[[Callable[[Any], None], Sequence[Any]], None]

# The cores are chosen first, since libraries size their thread pools as they load.
_START = f"""import os, pickle, sys
sys.path[:], cores = pickle.load(sys.stdin.buffer)
os.sched_setaffinity(0, cores)
from {__name__} import serve
serve()"""


def supervise(work: Work, on_crash: Callable[[Any, str], None], count: int) -> None:
    """Runs `work` in `count` processes. One that dies during a job is started again without that job."""
    cores, crashed = sorted(os.sched_getaffinity(0)), list[Any]()
    live, received = set[subprocess.Popen[bytes]](), list[int]()

    def keep_going(index: int) -> None:
        while not received:
            status, last = _run(work, crashed, cores[index % len(cores) :: count], count > 1, live)
            if status == 0 or received:
                return
            if {status - 128, -status} & {*stop_signals()}:  # As when a shutdown reaches the worker first.
                stop(status - 128 if status > 0 else -status, None)
            elif isinstance(last, UserError):
                raise last
            elif last is None:
                raise UserError(f"A worker ended with status {status} outside any run. Its output is above.")
            else:
                crashed.append(last)
                how = f"by {signal.Signals(-status).name}" if status < 0 else f"with status {status}"
                on_crash(last, f"Its process ended {how}." + " It may have run out of memory." * (status == -9))

    def stop(number: int, frame: Any) -> None:
        received.append(number)
        for process in list(live):
            process.send_signal(number)

    with _handling(stop), concurrent.futures.ThreadPoolExecutor(count) as pool:
        list(pool.map(keep_going, range(count)))
    if received:
        raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])


@contextlib.contextmanager
def _handling(handler: Callable[[int, Any], None]) -> Iterator[None]:
    numbers = stop_signals() if threading.current_thread() is threading.main_thread() else ()
    with contextlib.ExitStack() as stack:
        for number in numbers:
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def _run(work: Work, crashed: Sequence[Any], cores: Sequence[int], quiet: bool, live: set[Any]) -> tuple[int, Any]:
    """The exit status of one process, and the last thing that it announced."""
    environment = os.environ | ({"TTY_COMPATIBLE": "0"} if quiet else {})  # Several bars cannot share a terminal.
    with tempfile.TemporaryDirectory() as folder:
        note = Path(folder, "note")
        note.write_bytes(pickle.dumps(None))
        # In a session of its own, so that Ctrl-C reaches it once, through us.
        command = [sys.executable, "-P", "-c", _START]
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, start_new_session=True) as process:
            assert process.stdin is not None
            live.add(process)
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(pickle.dumps((sys.path, cores)) + cloudpickle.dumps((work, crashed, note)))
                process.stdin.flush()
            process.wait()
            live.discard(process)
        return process.returncode, pickle.loads(note.read_bytes())


def serve() -> None:
    work, crashed, note = pickle.load(sys.stdin.buffer)
    announced = None

    def announce(job: Any) -> None:
        nonlocal announced
        note.write_bytes(pickle.dumps(announced := job))

    def follow_parent() -> None:
        os.read(sys.stdin.fileno(), 1)  # Returns when the parent is gone.
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=follow_parent, daemon=True).start()
    try:
        work(announce, crashed)
    except UserError as error:
        announce(announced or error)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
