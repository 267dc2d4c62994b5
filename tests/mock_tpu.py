"""A laptop and a TPU in a temporary folder, with mock installers and a mock trainer, for tpu_setup.sh."""

import ast
import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
TOKEN = "hf_not_a_real_token"

PROGRAMS = {
    "gcloud": f'exec {shlex.quote(sys.executable)} -IS {shlex.quote(str(ROOT / "tests/mock_gcloud.py"))} "$@"',
    "sudo": 'echo "sudo $*" >>~/installs',
    "findmnt": 'cat "$MOCK_CLOUD/filesystem"',
    "uname": 'echo "${HOME##*/}"',
    "python3": 'echo pip >>~/installs; mkdir -p "${*: -2:1}/bin"; cp "$MOCK_CLOUD/bin/mock-uv" "${*: -2:1}/bin/uv"',
    "mock-uv": """
        echo "uv $*" >>~/installs
        case $* in
            venv*) mkdir -p "${!#}/bin"; for name in python jaxreflect; do
                cp "$MOCK_CLOUD/bin/mock-trainer" "${!#}/bin/$name"; done ;;
            *freeze*) [[ ! -e ~/old ]] || echo jax==0.1 ;;
            *--upgrade*) rm -f ~/old ;;
            *) [[ ! -e ~/offline ]] ;;
        esac""",
    "mock-trainer": """
        trap '[[ -e ~/stuck ]] || { echo saved; exit 143; }' TERM
        printf '%s\\0' "$@" >~/arguments
        printf '%s\\0' "$PWD" "$HF_TOKEN" "$JUDGE_KEY" >~/environment
        [[ ! -e ~/broken ]] || { echo "Error: no TPU here"; exit 2; }
        echo "step 1"
        echo $$ >>~/starts
        while ((SECONDS < 120)); do sleep 0.05; done""",
}


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def running(process):
    with contextlib.suppress(OSError):
        return b"bin/jaxreflect" in Path(f"/proc/{process}/cmdline").read_bytes()
    return False


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def words(path):
    return path.read_text().split("\0")[:-1]


class Cloud:
    """A TPU of two workers, and the laptop that drives it."""

    def __init__(self, path):
        self.path, self.laptop, self.workers = path, path / "my laptop", [path / "worker 0", path / "worker 1"]
        for folder in (self.laptop, path / "bin", path / "tmp", *self.workers):
            folder.mkdir()
        for name, text in PROGRAMS.items():
            (path / "bin" / name).write_text(f"#!/bin/bash\n{text}\n")
            (path / "bin" / name).chmod(0o755)
        self.set(state="READY", type="v5litepod-16", filesystem="ext4")
        self.environment = {"PATH": f"{path}/bin:{os.environ['PATH']}", "MOCK_CLOUD": str(path), "HF_TOKEN": TOKEN}
        self.environment |= {"HOME": str(self.laptop), "TMPDIR": str(path / "tmp")}

    def set(self, **files):
        for name, text in files.items():
            (self.path / name).write_text(text)

    def __call__(self, *arguments, status=0, trace=False):
        command = [shutil.which("bash"), *["-x"] * trace, ROOT / "tpu_setup.sh", *arguments]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        result = subprocess.run(command, cwd=self.laptop, env=self.environment, text=True, timeout=60, **streams)
        assert result.returncode == status, result.stdout
        assert TOKEN not in result.stdout
        assert not list((self.path / "tmp").iterdir())
        return result.stdout

    def calls(self):
        return [ast.literal_eval(line) for line in lines(self.path / "calls")]

    def starts(self):
        return [[int(line) for line in lines(worker / "starts")] for worker in self.workers]

    def started(self, times):
        """The newest trainer of each worker, once all have been started that often."""
        until(lambda: all(len(own) >= times for own in self.starts()))
        assert [len(own) for own in self.starts()] == [times] * len(self.workers)
        return [own[-1] for own in self.starts()]

    def one_vm(self):
        self.workers.pop().rmdir()
        return self.workers[0]
