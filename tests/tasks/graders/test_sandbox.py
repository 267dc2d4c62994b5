"""What a program can and cannot do. Each target is a file, process or server that the test made."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
import uuid
from pathlib import Path

import pytest

from jaxreflect.tasks.graders import GRADERS, SandboxConfig, bubblewrap, sandbox
from jaxreflect.tasks.problem import Cases, CodeTests, Problem
from tests.helpers import ROOT

pytestmark = pytest.mark.skipif(sandbox.probe() is not None, reason="bubblewrap does not work here")

BURST = """import os, time
started = 0
for _ in range(40):
    try:
        if os.fork() == 0:
            time.sleep(20)
            os._exit(0)
        started += 1
    except OSError:
        pass
return started"""


# As Ubuntu 22.04's, which is too old to have --size.
OLD_BWRAP = """#!/bin/sh
[ "$1" = --help ] && exit 0
for word; do [ "$word" = --size ] && echo 'bwrap: Unknown option --size' >&2 && exit 1; done
exec {} "$@"
"""


@pytest.fixture(params=["installed", "old"])
def either_bubblewrap(request, monkeypatch):
    with tempfile.TemporaryDirectory() as folder:  # An ordinary user can enter this one.
        if request.param == "old":
            if not bubblewrap._can_mount():
                pytest.skip("unshare cannot mount a folder here")
            Path(folder, "bwrap").write_text(OLD_BWRAP.format(shutil.which("bwrap")))
            for path in (Path(folder), Path(folder, "bwrap")):
                path.chmod(0o755)
            monkeypatch.setenv("PATH", folder, prepend=os.pathsep)
        yield


def run(body, test="f()", **limits):
    problem = Problem("p", "?", target=CodeTests([test]))
    config = SandboxConfig(**{"seconds": 30, **limits})
    return GRADERS["code"].grade("def f():\n" + textwrap.indent(body, "    "), problem, config)


@pytest.mark.parametrize(
    ("body", "limits", "feedback"),
    [
        ("while True: pass", {"seconds": 0.3}, "did not finish within 0.3 seconds"),
        ("import time; time.sleep(60)", {"seconds": 0.3}, "did not finish"),
        ("hog = [bytearray(1 << 20) for _ in range(400)]", {"memory_mb": 128}, "ran out of memory"),
        ("while True: print('x' * 1000)", {"output_kb": 64}, "printed more than 64 KiB"),
    ],
)
def test_a_program_beyond_a_limit_is_wrong(body, limits, feedback):
    verdict = run(body, **limits)
    assert verdict.score == 0
    assert feedback in verdict.feedback


def test_a_program_cannot_raise_its_limits():
    assert "ValueError" in run("import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))").feedback


def test_a_burst_of_processes_stops_at_the_limit():
    assert run(BURST, "assert f() == 3", processes=4).correct


def test_no_process_outlives_its_program():
    mark = uuid.uuid4().hex
    child = f"[sys.executable, '-c', 'import time; time.sleep(60)', '{mark}']"
    assert run(f"import subprocess, sys; subprocess.Popen({child}, start_new_session=True)").correct

    def is_running():
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            try:
                if mark.encode() in path.read_bytes():
                    return True
            except OSError:
                continue
        return False

    deadline = time.monotonic() + 20
    while is_running() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_running()


def test_only_the_scratch_folder_can_be_written(tmp_path, either_bubblewrap):
    tmp_path.chmod(0o777)
    name = f"{uuid.uuid4().hex}.txt"
    for path in (tmp_path / "out", "/out", "/dev/out", Path(os.__file__).with_name(name), f"/packages/numpy/{name}"):
        assert "Error at `open(" in run(f"open({str(path)!r}, 'w')").feedback
        assert not Path(path).exists()


def test_the_scratch_folder_is_new_each_time_and_small(either_bubblewrap):
    assert run("import tempfile; tempfile.NamedTemporaryFile().write(b'1')").correct
    write = "import os\nassert not os.listdir()\nfor name in range({}): open(str(name), 'wb').write(bytes(1 << 19))"
    assert run(write.format(3), scratch_mb=2).correct
    assert "OSError" in run(write.format(5), scratch_mb=2).feedback


def test_the_users_files_packages_and_environment_are_out_of_sight(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "made up")
    (tmp_path / "notes").write_text("made up")
    paths = [str(path) for path in (tmp_path / "notes", ROOT / "pyproject.toml", pytest.__file__, "/proc/self")]
    body = f"import os; return [path for path in {paths} if os.path.exists(path)], os.environ.get('MY_TOKEN')"
    assert run(body, "assert f() == ([], None)").correct


def test_numpy_is_the_only_package():
    body = "import os, sys; return {name.partition('.')[0] for name in os.listdir('/packages')}"
    assert run(body, "assert f() == {'numpy'}").correct


def test_a_script_is_held_by_the_same_limits(tmp_path):
    def script(text, **limits):
        problem = Problem("p", "?", target=CodeTests([], cases=Cases([""], ["3"])))
        return GRADERS["code"].grade(text, problem, SandboxConfig(**{"seconds": 30, **limits}))

    (tmp_path / "notes").write_text("3")
    assert "FileNotFoundError" in script(f"print(open({str(tmp_path / 'notes')!r}).read())").feedback
    assert "did not finish" in script("print(3, flush=True)\nwhile True: pass", seconds=0.3).feedback
    assert "ran out of memory" in script("bytearray(400 << 20)", memory_mb=128).feedback
    assert "printed more" in script("while True: print('3' * 1000)", output_kb=64).feedback
    burst = BURST.replace("time.sleep(20)", "os.close(1); os.closerange(3, 64); time.sleep(20)")
    assert script(burst.replace("return started", "print(started)"), processes=4).correct


def test_a_server_on_loopback_is_out_of_reach(either_bubblewrap):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        connect = f"import socket; socket.create_connection({server.getsockname()}, 5)"
        assert "ConnectionRefusedError" in run(connect).feedback
        with pytest.raises(BlockingIOError):
            server.accept()
        assert run(connect, unsafe_no_sandbox=True).correct  # So it was the sandbox that stood in the way.


AS_USER = """
import sys, textwrap
from jaxreflect.tasks.graders import GRADERS, SandboxConfig, sandbox
from jaxreflect.tasks.problem import CodeTests, Problem
if sandbox.probe() and "does not start" in sandbox.probe():
    sys.exit(77)
for body in sys.argv[1:]:
    problem = Problem("p", "?", target=CodeTests(["assert f() == 3"]))
    config = SandboxConfig(seconds=30, processes=4, memory_mb=128, scratch_mb=1)
    print(GRADERS["code"].grade("def f():\\n" + textwrap.indent(body, " "), problem, config).feedback)
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as an ordinary user")
def test_the_limits_hold_for_an_ordinary_user_too(either_bubblewrap):
    def as_nobody(python, *arguments):
        environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT)}
        user = {"user": 65534, "group": 65534, "extra_groups": []}
        return subprocess.run([python, "-Bc", *arguments], env=environment, capture_output=True, text=True, **user)

    fill = "for name in range(4): open(str(name), 'wb').write(bytes(1 << 19))"
    small = "import tempfile; return tempfile.TemporaryFile().write(b'abc')"
    for python in (sys.executable, "/usr/bin/python3"):
        try:
            if as_nobody(python, "import tomllib, jaxreflect").returncode == 0:
                break
        except OSError:
            continue
    else:
        pytest.skip("an ordinary user cannot read this Python or this checkout")
    result = as_nobody(python, AS_USER, BURST, "bytearray(400 << 20)", "open('/out', 'w')", fill, small)
    if result.returncode == 77:
        pytest.skip("ordinary users may not make namespaces here")
    assert result.returncode == 0, result.stderr
    feedback = ["Correct", "memory", "OSError", "OSError", "Correct"]
    for line, expected in zip(result.stdout.splitlines(), feedback, strict=True):
        assert expected in line
