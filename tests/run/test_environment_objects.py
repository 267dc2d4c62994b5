"""Environments and tools that are given as objects, which no worker could import."""

import contextlib
import dataclasses
import json
import threading

import pytest

import jaxreflect
from jaxreflect import UserError
from jaxreflect.environments import Environment
from jaxreflect.rollout.env_config import EnvConfig, stored_objects
from jaxreflect.rollout.world import World
from jaxreflect.run.settings import resolve
from jaxreflect.run.storage.code_fingerprint import code_fingerprints
from jaxreflect.run.storage.directory import RunDirectory, config_changes
from jaxreflect.run.storage.logs import plain
from jaxreflect.run.stored_config import stored_config
from jaxreflect.tasks.environments.doors import Doors
from jaxreflect.tasks.problem import Problem
from tests.helpers import smoke
from tests.run.runs import assert_same_run

CELL = """
import dataclasses
from jaxreflect.environments import Environment, Step

PRIZE = 1.0

@dataclasses.dataclass
class Tally:
    digits: int = 0

class Digits(Environment):
    def __init__(self, opening="Go."):
        self.opening = opening

    def reset(self, seed, problem):
        self.tally = Tally()
        return Step(f"{self.opening} {seed % 100}")

    def step(self, action):
        assert isinstance(self.tally, Tally)
        self.tally.digits += (found := sum(map(str.isdigit, action)))
        return Step(str(self.tally.digits), PRIZE * found)

def double(number: int):
    "Doubles a number."
    return 2 * number * PRIZE
"""


def cell(source=CELL):
    exec(source, names := {"__name__": "__main__"})
    return names


def play(config, *actions):
    with contextlib.closing(World(config, ())) as world:
        [problem] = world.opened([Problem("1", "?")])
        position = problem.opening
        for action in actions:
            [outcome] = world.step([position], [action], [0])
            position = outcome.position
    return problem, outcome


def test_a_cells_class_and_the_objects_in_its_state_reach_the_workers():
    problem, outcome = play(EnvConfig(cell()["Digits"], {"opening": "Count."}, workers=1), "12", "a345")
    assert problem.question.startswith("Count.") and (outcome.position.observation, outcome.rewards) == ("5", (3.0,))


def test_a_cells_function_is_a_tool():
    problem, outcome = play(EnvConfig("tools", {"functions": cell()["double"]}, workers=1), "double(4)")
    assert problem.tools[0]["description"] == "Doubles a number." and outcome.position.observation == "8.0"


def test_a_run_stores_the_names_of_objects_and_a_fingerprint_of_their_code():
    def stored(source, key):
        names = cell(source)
        tools = {"name": "tools", "options": {"functions": [names["double"], "python"]}}
        config = resolve(resolve({"env": {"name": names["Digits"]} if key == "env.name" else tools}).as_dict())
        record = json.loads(json.dumps(config.record() | {"code": code_fingerprints(config)}))
        assert not config_changes(record, config.record(), config.defaults())
        return stored_objects(record["env"]), record["code"][key]

    for key, name in {"env.name": "__main__.Digits", "env.options.functions": "__main__.double"}.items():
        names, fingerprint = stored(CELL, key)
        assert names == {key: name}
        assert fingerprint == stored(f"# A comment.\n{CELL}", key)[1] != stored(CELL.replace("1.0", "2.0"), key)[1]
    assert EnvConfig(Doors) == EnvConfig("doors") and not stored_objects(EnvConfig("a.py:B").record())


def test_a_config_does_not_copy_the_object_behind_a_tool():
    index = cell()["Digits"]()
    config = jaxreflect.load_config("smoke", {"env.name": "tools", "env.options.functions": [index.step]})
    assert config.env.options.functions[0].__self__ is index


@pytest.mark.parametrize("given", [{1, 2}, cell()["double"], "a".count, [cell()["Digits"]()], cell()["Tally"](1)])
def test_an_object_in_an_option_has_to_be_given_again(tmp_path, given):
    config, run = resolve({"env": {"name": "doors", "options": {"n": given}}}), RunDirectory(tmp_path)
    record = json.loads(json.dumps(config.record()))
    with pytest.raises(UserError, match=r"given in Python.*overrides=\{'env.options.n'"):
        stored_config(record, {}, run)
    again = resolve(stored_config(record, {"env.options.n": given}, run))
    assert again.settings.env.as_dict()["options"] == {"n": given}
    assert not config_changes(record, again.record(), again.defaults())
    assert code_fingerprints(again) != code_fingerprints(resolve({"env": {"name": "doors", "options": {"n": {3}}}}))
    record["env"]["options"]["n"] = plain(
        vars(given) if dataclasses.is_dataclass(given) else given
    )  # The first release.
    assert not config_changes(record, again.record(), again.defaults())


def test_a_wrong_object_is_refused():
    class Unfinished(Environment):
        def reset(self, seed, problem): ...

    class Locked(cell()["Digits"]):
        lock = threading.Lock()

    wrong = {
        Doors(): "Give the class Doors as env.name",
        dict: "must be a subclass",
        len: "env.name must be a name",
        Unfinished: "must define step",
        Locked: "Locked cannot be sent to a worker process",
    }
    for name, message in wrong.items():
        with pytest.raises(UserError, match=message):
            World(EnvConfig(name), ())
    with pytest.raises(UserError, match="Write it with def"):
        play(EnvConfig("tools", {"functions": [lambda: 1]}, workers=1))


@pytest.mark.slow
def test_a_run_in_a_cells_environment_resumes_and_is_evaluated(tmp_path):
    def config(steps, source=CELL):
        episodes = {"rollout__max_turns": 2, "rollout__turn_tokens": 8, "rollout__max_new_tokens": 64}
        env = {"env__name": cell(source)["Digits"], "env__options": {"opening": "Count."}, "env__workers": 1}
        return smoke(steps=steps, data__train="levels", eval__every=1, **episodes, **env)

    whole = jaxreflect.train(config(2), tmp_path / "whole")
    jaxreflect.train(config(1), tmp_path / "halves")
    with pytest.raises(UserError, match=r"The code of env.name \(__main__.Digits\) has changed"):
        jaxreflect.train(config(2, CELL.replace("1.0", "2.0")), tmp_path / "halves")
    assert_same_run(whole, jaxreflect.train(config(2), tmp_path / "halves"))

    model = jaxreflect.load_model(whole, overrides={"mesh.fsdp": 1})
    with pytest.raises(UserError, match=r"given in Python \(__main__.Digits\)"):
        model.evaluate("levels")
    result = model.evaluate("levels", env=cell()["Digits"], problems=16)
    assert result["reward"] == whole.metrics[-1]["eval/reward"] and result["verifier"] == "__main__.Digits"
    assert result["turns"] == 2 and result.replies[0]["prompt"][0]["content"].startswith("Count.")
