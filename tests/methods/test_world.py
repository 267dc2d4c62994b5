"""Actions that wait, and actions that begin before their step."""

import contextlib
import textwrap
from pathlib import Path

import pytest

from jaxreflect import UserError, hosts
from jaxreflect.rollout.world import EnvConfig, World
from jaxreflect.tasks.problem import Problem
from tests.tasks.verifiers.waiting import wait_for

SOURCE = """
import os, random, time
from pathlib import Path
from jaxreflect.environments import Environment, Step

class Meeting(Environment):
    def __init__(self, folder):
        self.folder = Path(folder)

    def reset(self, seed, problem):
        return Step("How many must have come?")

    def step(self, action):
        (self.folder / os.urandom(8).hex()).touch()
        while action != "crash" and len(os.listdir(self.folder)) < int(action):
            time.sleep(0.05)
        return os._exit(3) if action == "crash" else Step(str(random.random()))
"""


@pytest.fixture
def meeting(tmp_path):
    """A world, its opening position, and a count of the actions that have begun."""
    (tmp_path / "meeting.py").write_text(textwrap.dedent(SOURCE))
    (folder := tmp_path / "arrivals").mkdir()
    config = EnvConfig(f"{tmp_path}/meeting.py:Meeting", {"folder": str(folder)}, timeout=120)
    with contextlib.closing(World(config, ())) as world:
        yield world, world.opened([Problem("p", "?")])[0].opening, lambda: len(list(folder.iterdir()))


@pytest.mark.contract
@pytest.mark.skipif(not Path("/proc/thread-self/children").exists(), reason="Needs Linux's /proc.")
def test_actions_that_wait_run_together_with_the_same_outcomes(meeting):
    world, position, _ = meeting
    alone = [world.step([position], ["0"], [luck])[0] for luck in range(20)]
    *together, crashed = world.step([position] * 21, ["41"] * 20 + ["crash"], range(21))
    assert together == alone and len(set(together)) == 20 and "exit status 3" in crashed.message


def test_started_actions_run_once_and_only_for_the_next_step(meeting, monkeypatch):
    world, position, begun = meeting
    world.start([position] * 2, ["0", "0"], [1, 3])
    wait_for(lambda: begun() == 2)
    outcomes = world.step([position] * 2, ["0", "0"], [2, 1])
    assert begun() == 3
    monkeypatch.setattr(hosts, "is_leader", lambda: False)
    world.start([position], ["0"], [4])
    assert world.step([position] * 3, ["0"] * 3, [2, 1, 3])[:2] == outcomes and begun() == 6


AWKWARD = """
import threading
from jaxreflect.environments import Environment, Step

class Plain(Environment):
    def reset(self, seed, problem):
        self.count = 0
        return Step("Go.")

    def step(self, action):
        return Step("On.")

class Early(Plain):
    def snapshot(self):
        return str(self.count).encode()

class Locked(Plain):
    def __init__(self):
        self.name, self.guard = "a", threading.Lock()

class LockedLater(Plain):
    def reset(self, seed, problem):
        self.moves = (move for move in "ab")
        return Step("Go.")
"""


@pytest.mark.parametrize(
    ("name", "started", "cause"),
    [
        ("Early", "", r"snapshot\(\) is called once before any reset\(\).*awkward.py, line \d+.*'count'"),
        ("Locked", "", r"snapshot\(\) cannot pickle the attribute 'guard'.*constants"),
        ("LockedLater", "", r"snapshot\(\) cannot pickle the attribute 'moves'.*override snapshot"),
        ("Plain", "I go", "line 4 ends with the first words of a reply"),
    ],
)
def test_what_keeps_an_episode_from_beginning_is_explained(tmp_path, name, started, cause):
    (tmp_path / "awkward.py").write_text(AWKWARD)
    config = EnvConfig(f"{tmp_path}/awkward.py:{name}", workers=1)
    with pytest.raises(UserError, match=cause), contextlib.closing(World(config, ())) as world:
        world.opened([Problem("line 4", "?", started=started)])
