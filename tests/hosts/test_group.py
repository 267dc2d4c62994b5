"""Joining, the primitives and failures, with two processes and no model."""

import signal
import textwrap

import pytest

from tests.hosts.launch import Hosts, assert_all, run

pytestmark = pytest.mark.hosts

_PROGRAM = """
import os, pathlib, signal, time
import jax, numpy as np
from jax.experimental.multihost_utils import process_allgather as collective
from jaxreflect import UserError, hosts
{before}
with hosts.together():
{body}
"""
_STUCK = """
collective(np.ones(1))
if hosts.index() == {host}:
    time.sleep(1)
    {fault}
collective(np.ones(1))
"""
_GENERATE = ("-m", "jaxreflect", "generate", "--model=tiny", "--prompt=Hi", "--max-new-tokens=4")


def program(body, before=""):
    return "-c", _PROGRAM.format(before=before, body=textwrap.indent(textwrap.dedent(body), "    "))


def test_hosts_share_values_results_and_exceptions(tmp_path):
    body = """
    assert hosts.gather({"host": hosts.index()}) == [{"host": 0}, {"host": 1}]
    assert hosts.gather(np.ones(10**7))[1].sum() == 10**7
    total = hosts.Joint(lambda factor: float(collective(np.array([factor * (hosts.index() + 1)])).sum()))
    assert hosts.on_leader(lambda: (hosts.on_leader(hosts.index), total(2))) == (0, 6.0)
    try:
        hosts.on_leader(lambda: {}["missing"])
    except KeyError as error:
        print(error)
    try:
        with hosts.watch():
            hosts.gather(None, f"place {hosts.index()}")
    except UserError as error:
        print(error)
    """
    ends = run(tmp_path, *program(body))
    assert_all(ends, 0)
    for end in ends:
        said = "\n".join(line for line in end.out.splitlines() if not line.startswith("[Gloo]"))
        assert "'missing'\nThe hosts are out of step: host 0 is at 'place 0' and host 1 at 'place 1'" in said


def test_a_jax_distributed_that_is_running_is_used_and_keeps_its_signal_handler(tmp_path):
    before = """
from jaxreflect.hosts import place
address = os.environ.pop("JAXREFLECT_COORDINATOR")
jax.distributed.initialize(address, 2, int(os.environ["JAXREFLECT_HOST"]), cluster_detection_method="deactivate",
                           coordinator_bind_address=address)
place.keep_collectives_on("127.0.0.1")
"""
    body = """
    time.sleep(1 - hosts.index())  # The request is on its way before host 0 is ready for it.
    try:
        with hosts.stoppable():
            if hosts.index():
                signal.raise_signal(signal.SIGTERM)
            hosts.interruptibly(lambda: time.sleep(3600))
    except hosts.Stop as stop:
        print("stopped by", stop.host)
    signal.raise_signal(signal.SIGTERM)  # JAX's handler only notes it.
    """
    ends = run(tmp_path, *program(body, before))
    assert_all(ends, 0)
    assert all("stopped by 1" in end.out for end in ends)


@pytest.mark.parametrize(("host", "text"), [(0, "host 1 did not join within 1 s"), (1, "did not reach host 0 at")])
def test_a_host_that_starts_alone_gives_up(tmp_path, host, text):
    [end] = run(tmp_path, *_GENERATE, only=[host], JAXREFLECT_JOIN_SECONDS="1")
    assert_all([end], 2, text)
    assert "Traceback" not in end.err


def test_a_host_without_the_secret_is_not_let_in(tmp_path):
    code = program("pass", before="os.environ['JAXREFLECT_SECRET'] = os.environ['JAXREFLECT_HOST']")
    assert_all(run(tmp_path, *code, JAXREFLECT_JOIN_SECONDS="5"), 1, "have the same JAXREFLECT_SECRET")


def test_hosts_that_disagree_on_their_number_are_told(tmp_path):
    before = "os.environ['JAXREFLECT_HOSTS'] = str(2 + int(os.environ['JAXREFLECT_HOST']))"
    assert_all(run(tmp_path, *program("pass", before)), 1, "Host 0 expects 2 hosts and host 1 expects 3")


@pytest.mark.parametrize("host", [0, 1])
@pytest.mark.parametrize(
    ("fault", "status", "text"),
    [("1 / 0", 1, "ZeroDivisionError: division by zero"), ("raise UserError('No room.')", 2, "No room.")],
)
def test_an_error_ends_a_host_that_sits_in_a_collective(tmp_path, host, fault, status, text):
    ends = run(tmp_path, *program(_STUCK.format(host=host, fault=fault)))
    assert_all(ends, status, f"Error: Host {host} failed: {text}")
    assert all(("Traceback" in end.err) == (status == 1) for end in ends)


@pytest.mark.parametrize("host", [0, 1])
@pytest.mark.parametrize(
    ("number", "text"), [(signal.SIGKILL, "its process has died"), (signal.SIGSTOP, "it has not answered for 8 s")]
)
def test_a_lost_host_ends_one_that_sits_in_a_collective(tmp_path, host, number, text):
    fault = f"signal.raise_signal({int(number)})"  # A stopped process is as silent as a machine that is switched off.
    with Hosts(tmp_path, *program(_STUCK.format(host=host, fault=fault)), JAXREFLECT_LOST_SECONDS="8") as hosts:
        assert_all([hosts.end(1 - host)], 1, f"Error: Host {host} is lost: {text}")


def test_of_three_hosts_each_hears_which_one_is_lost(tmp_path):
    body = """
    assert hosts.gather(hosts.index()) == [0, 1, 2]
    hosts.gather(None)
    if hosts.index() == 2:
        signal.raise_signal(signal.SIGKILL)
    hosts.gather(None)
    """
    ends = run(tmp_path, *program(body), only=range(3), JAXREFLECT_HOSTS="3")
    assert_all(ends[:2], 1, "Error: Host 2 is lost")


def test_an_error_ends_a_host_that_is_starting_its_devices(tmp_path):
    body = """
    if hosts.index():
        raise UserError("No file.")
    jax.devices()
    """
    assert_all(run(tmp_path, *program(body)), 2, "Host 1 failed: No file.")


def test_a_second_ctrl_c_ends_all_at_once(tmp_path):
    body = """
    with hosts.stoppable():
        collective(np.ones(1))
        if hosts.index():
            pathlib.Path("ready").touch()
            collective(np.ones(1))
        else:
            hosts.on_leader(lambda: time.sleep(3600))
    """
    with Hosts(tmp_path, *program(body)) as hosts:
        hosts.wait_for("ready")
        hosts.processes[1].send_signal(signal.SIGINT)
        hosts.wait_for("1.err", "Press Ctrl-C again")
        hosts.processes[1].send_signal(signal.SIGINT)
        assert_all([hosts.end(1)], 130, "Interrupted")
        assert_all([hosts.end(0)], 1, "Host 1 is lost")


def test_an_image_that_an_environment_draws_on_host_0_reaches_every_host(tmp_path):
    before = """
from PIL import Image
from jaxreflect import images
from jaxreflect.environments import Environment, Step
from jaxreflect.rollout.world import EnvConfig, World
from jaxreflect.tasks.problem import Problem

class Paint(Environment):
    def reset(self, seed, problem):
        return Step(images.image(Image.new("RGB", (4, 4), (1, 2, 3))))

    def step(self, action):
        return Step("")
"""
    body = """
    problems = [Problem("1", "Look.")]
    (opened,) = World(EnvConfig(name=Paint, workers=1), problems).opened(problems)
    assert [picture.getpixel((0, 0)) for picture in opened.images] == [(1, 2, 3)]
    """
    assert_all(run(tmp_path, *program(body, before)), 0)
