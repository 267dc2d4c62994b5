"""Runs a program and its tests in two bubblewrap sandboxes, which share nothing but a pair of pipes."""

import contextlib
import dataclasses
import functools
import json
import os
import secrets
import selectors
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.options import option
from jaxreflect.tasks.graders import bubblewrap, harness

_START_SECONDS = 30
_SUITE_MB = 2048
_SERVER = ("limits", "wire", "server")
_TESTER = ("limits", "wire", "compare", "tester")
# No file of ours is in sight in there, so the modules arrive as an argument.
_BOOT = """import json, sys
settings = json.loads(sys.argv.pop())
for name, source in json.loads(sys.argv.pop()).items():
    module = sys.modules[name] = type(sys)(name)
    exec(source, vars(module))
module.main(settings)
"""


@dataclasses.dataclass(frozen=True)
class SandboxConfig:
    seconds: float = option(5.0, "Time for one program with all its tests.", low=0.1)
    memory_mb: int = option(512, "Address space of each process of a program, in MiB.", low=64)
    processes: int = option(8, "Processes and threads that a program may have at once.", low=1)
    output_kb: int = option(1024, "How much a program may print, in KiB.", low=0)
    scratch_mb: int = option(16, "Size of the one folder that a program can write to, in MiB.", low=1)
    unsafe_no_sandbox: bool = option(
        False, "Run model-written code without bubblewrap. It can then reach your files and the network."
    )


class StartError(RuntimeError):
    """The sandbox did not come up. No model-written code has run."""


def run(job: Mapping[str, Any], config: SandboxConfig) -> dict[str, Any]:
    """Gives `job` to the tests' side of the harness, and returns its report. `stopped` names what ended a run early.

    Every job has `program`, the sources to run in turn; the `preamble`, `setup` and `tests`; and the `names` that
    these take from the program. `program.job` adds what test cases need. With `output`, the report has what it printed.
    With `counts_lines`, it has the `lines` of the program that were executed.
    """
    program_settings, tests_settings = _settings(job, config)
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(tempfile.TemporaryFile())
        file.write(json.dumps({**job, "output_bytes": _output_bytes(job, config)}).encode())
        tests_settings["job"] = file.fileno()
        # The tests' side holds the whole suite, and compiling one takes far more memory than its text.
        tests_settings["memory_mb"] += min(256 * file.tell() >> 20, _SUITE_MB)
        file.seek(0)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        program = stack.enter_context(_start(_SERVER, program_settings, config, **pipes))
        tests = stack.enter_context(_start(_TESTER, tests_settings, config, stdin=program.stdout, stdout=program.stdin))
        output = bytearray()
        report = _watch(program, tests, config, output)
        if not job.get("output"):
            return report
        assert program.stderr
        os.set_blocking(program.stderr.fileno(), False)
        with contextlib.suppress(BlockingIOError):  # What it printed last may still be in the pipe.
            output += os.read(program.stderr.fileno(), 1 << 20)
        return report | {"output": output.decode(errors="replace")}


def require(config: SandboxConfig) -> None:
    """Raises a UserError unless programs can be contained here, or the user has opted out."""
    if not config.unsafe_no_sandbox and (fault := probe()):
        raise UserError(
            f"The verifier 'code' runs model-written programs in bubblewrap, but {fault}. Or, on a machine that you "
            "can afford to lose, set grading.sandbox.unsafe_no_sandbox=True to run them with your files and network."
        )


@functools.cache
def probe() -> str | None:
    """Why the sandbox does not work here and what would mend that, or None if it works."""
    if not shutil.which("bwrap"):
        return "there is no bwrap on the PATH. Install it (apt-get install bubblewrap) on a Linux system"
    # Some kernels accept a limit on processes and do not enforce it, so try it.
    program = (
        "import _thread, time\ndef start(count): [_thread.start_new_thread(time.sleep, (9,)) for _ in range(count)]"
    )
    job = {"program": [program], "preamble": "", "setup": "", "tests": ["start(0)", "start(8)"], "names": ["start"]}
    try:
        report = run(job, SandboxConfig(seconds=_START_SECONDS, processes=2))
    except (StartError, OSError) as error:
        return f"it does not start here ({error}). {bubblewrap.advice(str(error))}"
    if [failure["test"] for failure in report.get("failures", [])] != [2]:
        return f"it does not limit the number of processes here ({report}). Use a kernel that does"
    return None


def _settings(job: Mapping[str, Any], config: SandboxConfig) -> tuple[dict[str, Any], dict[str, Any]]:
    """The limits of the program's side, and of the tests'."""
    shared = {"memory_mb": config.memory_mb, "processes": config.processes, "file_bytes": config.scratch_mb << 20}
    program = shared | {"cpu_seconds": int(config.seconds) + 2, "script": bool(job.get("script"))}
    program["counts_lines"] = bool(job.get("counts_lines"))
    if job.get("script"):  # It runs in a fork, and its input is a file.
        longest = max(len(given) for given, _ in job["cases"])
        program |= {"processes": config.processes + 1, "file_bytes": max(shared["file_bytes"], 4 * longest)}
    return program, shared | {"cpu_seconds": int(config.seconds) + _START_SECONDS}


def _output_bytes(job: Mapping[str, Any], config: SandboxConfig) -> int:
    """What a script may print for one input. It is in whole MiB, so that it says nothing of a short answer."""
    longest = max((len(expected) for _, expected in job.get("cases", ())), default=0)
    return (config.output_kb << 10) + ((4 * longest >> 20) + 1 << 20)


def _watch(
    program: subprocess.Popen[bytes], tests: subprocess.Popen[bytes], config: SandboxConfig, output: bytearray
) -> dict[str, Any]:
    """Reads both sides' standard error: the program's is its output, and the tests' is `ready` and then the report."""
    report, ready = bytearray(), False
    deadline = time.monotonic() + _START_SECONDS
    with selectors.DefaultSelector() as selector:
        for process, received in ((program, output), (tests, report)):
            assert process.stderr
            selector.register(process.stderr, selectors.EVENT_READ, received)
        finished = False
        while not finished and (left := deadline - time.monotonic()) > 0:
            for key, _ in selector.select(left):
                if chunk := os.read(key.fd, 1 << 16):
                    key.data.extend(chunk)
                else:
                    selector.unregister(key.fileobj)
                    finished = finished or key.data is report
            if not ready and b"ready\n" in report:
                ready, deadline = True, time.monotonic() + config.seconds
            if ready and len(output) > config.output_kb << 10:
                return {"stopped": "output"}
    if not ready:
        lines = (output + report).decode(errors="replace").strip().splitlines()
        raise StartError(lines[-1] if lines else "no reply from the sandbox")
    if not finished:
        return {"stopped": "time"}
    return json.loads(report.partition(b"ready\n")[2] or '{"stopped": "exit"}')


@contextlib.contextmanager
def _start(
    modules: tuple[str, ...], settings: dict[str, Any], config: SandboxConfig, **channel: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """One side of the harness, which is the last of `modules`."""
    job, settings = settings.get("job"), settings | {"user": None}
    with contextlib.ExitStack() as stack:
        if config.unsafe_no_sandbox:
            folders = (stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)) for _ in range(2))
            wrapper, (scratch, packages) = [], folders
            for folder in bubblewrap.packages():
                Path(packages, folder.name).symlink_to(folder)
            settings["processes"] = None  # The limit would count all of the user's processes.
        else:
            wrapper, scratch, packages = bubblewrap.command(config.scratch_mb), bubblewrap.SCRATCH, bubblewrap.PACKAGES
            if bubblewrap.is_root():  # No limit on processes binds root, so become a user whom nothing else shares.
                settings["user"] = (1 << 30) + secrets.randbelow(1 << 29)
            else:
                settings["processes"] += 1  # bubblewrap's init
        environment = {
            "HOME": scratch,
            "TMPDIR": scratch,
            "LD_LIBRARY_PATH": f"{sys.base_prefix}/lib",  # $ORIGIN does not work without /proc
            "MALLOC_ARENA_MAX": "1",  # or each thread reserves 64 MiB of the address space
            "OMP_NUM_THREADS": "1",  # or NumPy starts a thread for each core
            "PYTHONHASHSEED": "0",
            "PYTHONPATH": packages,
            "PYTHONUTF8": "1",
        }
        process = subprocess.Popen(
            [
                *wrapper,
                bubblewrap.python(),
                "-SPBu",
                "-W",
                "ignore",
                "-c",
                _BOOT,
                _sources(modules),
                json.dumps(settings),
            ],
            env=environment,
            cwd="/" if wrapper else scratch,
            stderr=subprocess.PIPE,
            pass_fds=[] if job is None else [job],
            start_new_session=True,
            **channel,
        )
        stack.enter_context(process)
        if job is not None:  # Each side must see the pipes close when the other one ends.
            for pipe in channel.values():
                pipe.close()
        try:
            yield process
        finally:
            # When bubblewrap dies, so does every process in its namespace.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


@functools.cache
def _sources(modules: tuple[str, ...]) -> str:
    folder = Path(harness.__file__).parent
    return json.dumps({f"{harness.__name__}.{name}": (folder / f"{name}.py").read_text() for name in modules})
