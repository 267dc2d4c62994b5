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

_SCRATCH = "/scratch"
_START_SECONDS = 30
_HARNESS = Path(__file__).with_name("harness.py")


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
    """Gives `job` to the tests' side of the harness, and returns its report. `stopped` names what ended a run early."""
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(tempfile.TemporaryFile())
        file.write(json.dumps(job).encode())
        file.seek(0)
        program = stack.enter_context(_start(config, None, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        tests = stack.enter_context(_start(config, file.fileno(), stdin=program.stdout, stdout=program.stdin))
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
            f"The verifier 'code' runs model-written programs in bubblewrap, but {fault}. Install it "
            "(apt-get install bubblewrap) on a Linux system that allows namespaces. Or, on a machine that you can "
            "afford to lose, set grading.sandbox.unsafe_no_sandbox=True to run them with your files and network."
        )


@functools.cache
def probe() -> str | None:
    """Why the sandbox does not work here, or None if it does."""
    if not shutil.which("bwrap"):
        return "there is no bwrap on the PATH"
    # Some kernels accept a limit on processes and do not enforce it, so try it.
    program = (
        "import _thread, time\ndef start(count): [_thread.start_new_thread(time.sleep, (9,)) for _ in range(count)]"
    )
    job = {"program": [program], "preamble": "", "setup": "", "tests": ["start(0)", "start(8)"], "names": ["start"]}
    try:
        report = run(job, SandboxConfig(seconds=_START_SECONDS, processes=2))
    except (StartError, OSError) as error:
        return f"it does not start here ({error})"
    if [failure["test"] for failure in report.get("failures", [])] != [2]:
        return f"it does not limit the number of processes here ({report})"
    return None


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
def _start(config: SandboxConfig, job: int | None, **channel: Any) -> Iterator[subprocess.Popen[bytes]]:
    """One side of the harness: that of the tests if it gets a `job` to read, or else that of the program."""
    settings = {**dataclasses.asdict(config), "job": job, "user": None}
    with contextlib.ExitStack() as stack:
        if config.unsafe_no_sandbox:
            wrapper, scratch = [], stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            settings["processes"] = None  # The limit would count all of the user's processes.
        else:
            wrapper, scratch = _bubblewrap(config), _SCRATCH
            if _is_root():  # No limit on processes binds root, so become a user whom nothing else shares.
                settings["user"] = (1 << 30) + secrets.randbelow(1 << 29)
            else:
                settings["processes"] += 1  # bubblewrap's own init
        environment = {
            "HOME": scratch,
            "TMPDIR": scratch,
            "LD_LIBRARY_PATH": f"{sys.base_prefix}/lib",  # $ORIGIN does not work without /proc
            "MALLOC_ARENA_MAX": "1",  # or each thread reserves 64 MiB of the address space
            "PYTHONHASHSEED": "0",
            "PYTHONUTF8": "1",
        }
        process = subprocess.Popen(
            [*wrapper, _python(), "-SPBu", "-W", "ignore", "-c", _HARNESS.read_text(), json.dumps(settings)],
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


def _bubblewrap(config: SandboxConfig) -> list[str]:
    bwrap = shutil.which("bwrap") or "bwrap"
    command = [bwrap, "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    command += ["--unshare-net", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--hostname", "sandbox"]
    command += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"] if _is_root() else ["--unshare-user"]
    command += _interpreter_files()
    command += ["--dir", "/dev", "--symlink", _SCRATCH, "/dev/shm"]
    for device in ("/dev/null", "/dev/urandom"):
        command += ["--dev-bind", device, device]
    if _can_limit_size(bwrap):
        command += ["--perms", "1777", "--size", str(config.scratch_mb << 20), "--tmpfs", _SCRATCH]
    else:
        command += ["--dir", _SCRATCH]  # read-only, rather than unlimited
    return [*command, "--remount-ro", "/", "--chdir", _SCRATCH, "--"]


@functools.cache
def _interpreter_files() -> list[str]:
    """Shows Python, its standard library and the system's shared libraries, but no installed package and no /proc."""
    library = Path(os.__file__).resolve().parent
    system = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache"]
    paths = [*system, f"{sys.base_prefix}/lib", str(library), _python()]
    arguments = []
    for path in dict.fromkeys(map(Path, paths)):
        if path.exists():
            for parent in reversed(path.parents[:-1]):  # Left to bubblewrap, these would be closed to other users.
                arguments += ["--dir", str(parent)]
            arguments += ["--ro-bind", str(path), str(path)]
    for packages in {library / "site-packages", Path(sys.base_prefix, "lib", library.name, "site-packages")}:
        if packages.is_dir():
            arguments += ["--tmpfs", str(packages), "--remount-ro", str(packages)]
    return arguments


def _python() -> str:
    """The interpreter itself, outside any virtual environment."""
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


@functools.cache
def _can_limit_size(bwrap: str) -> bool:
    return b"--size" in subprocess.run([bwrap, "--help"], capture_output=True, check=False).stdout


def _is_root() -> bool:
    """Whether this is the machine's own root, and not that of a user namespace."""
    users = Path("/proc/self/uid_map")
    return os.geteuid() == 0 and (not users.exists() or users.read_text().split() == ["0", "0", "4294967295"])
