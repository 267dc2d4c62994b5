"""Starts a group of processes on loopback, each with four simulated devices."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PATIENCE = 900


class Ended(NamedTuple):
    status: int
    out: str
    err: str


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


class Hosts:
    """Runs `python *arguments` on two hosts with different hash seeds. Leaving the block kills what is left.

    `second` replaces the arguments of host 1, `only` names the hosts to start, and `env` adds variables.
    """

    def __init__(self, folder, *arguments, second=None, only=(0, 1), **env):
        self._folder, self.processes, address = folder, {}, free_address()
        for host in only:
            variables = {
                "JAXREFLECT_COORDINATOR": address,
                "JAXREFLECT_HOSTS": "2",
                "JAXREFLECT_HOST": str(host),
                "PYTHONHASHSEED": str(host + 1),
                "PYTHONPATH": str(ROOT),
                "XLA_FLAGS": "--xla_force_host_platform_device_count=4 --xla_backend_optimization_level=0",
                "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            }
            with (folder / f"{host}.out").open("w") as out, (folder / f"{host}.err").open("w") as err:
                command = [sys.executable, *map(str, second if host and second else arguments)]
                self.processes[host] = subprocess.Popen(
                    command, env=os.environ | variables | env, cwd=folder, stdout=out, stderr=err
                )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.processes.values():
            process.kill()
            process.wait()

    def wait_for(self, name, text=""):
        """Until a host has made a file of this name, which holds `text`."""
        deadline, file = time.monotonic() + PATIENCE, self._folder / name
        while not (file.exists() and text in file.read_text()):
            assert all(process.poll() is None for process in self.processes.values()), self.ends()
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def end(self, host):
        status = self.processes[host].wait(PATIENCE)
        return Ended(status, *((self._folder / f"{host}.{kind}").read_text() for kind in ("out", "err")))

    def ends(self):
        return [self.end(host) for host in self.processes]


def run(folder, *arguments, **options):
    with Hosts(folder, *arguments, **options) as hosts:
        return hosts.ends()


def assert_all(ends, status, *texts):
    for end in ends:
        assert end.status == status, end.err
        for text in texts:
            assert text in end.err
