"""HyperEyes's reward for cheap tool use, on scripted episodes and in a run."""

import dataclasses
import inspect

import pytest

import jaxreflect
from jaxreflect import UserError
from jaxreflect.methods import GRPO, Problem
from jaxreflect.methods.registry import METHODS
from jaxreflect.rollout.world import EnvConfig, World
from jaxreflect.run.checks.idle_options import refuse_idle_options
from jaxreflect.run.settings import resolve
from tests.guard.scripted import InProcess, Scripted, config
from tests.helpers import scripted
from tests.methods import playing
from tests.run.runs import untimed

SEARCHES = {"data.train": "lookups", "env.name": "search_qa", "env.rules": "", "env.options": {"passages": 1}}
SEARCHES |= {"rollout.max_turns": 2, "rollout.turn_tokens": 16, "rollout.max_new_tokens": 80}


def look(word: str) -> str:
    """Looks a word up."""
    return word


@pytest.fixture
def tools(monkeypatch):
    monkeypatch.setattr(inspect.getmodule(World), "Pool", InProcess)
    return World(EnvConfig("tools", options={"functions": f"{__file__}:look"}), ())


def step(world, method, *episodes, state=None, reference=None):
    """An episode is the number of calls in each turn, and then its answer if it gives one."""
    actions = [
        [turn if isinstance(turn, str) else '[look("a")' + ', look("b")' * (turn - 1) + "]" for turn in e]
        for e in episodes
    ]
    script = [[turns[at] for turns in actions if at < len(turns)] for at in range(max(map(len, actions)))]
    actor = scripted(*script, group_size=len(episodes), max_turns=4, turn_tokens=64, max_new_tokens=600)
    actor = dataclasses.replace(actor, world=world)
    [problem] = world.opened([Problem("p", "Q?", "4", columns={"cost": reference})])
    method.check(actor, problem)
    collected = method.collect(actor, [problem], state)
    return [row.reward for row in collected.rows], collected.state


@pytest.mark.parametrize("reference", [[3, 1], "[2, 2]"])
def test_the_worked_check_and_the_tightened_reference(tools, reference):
    method = GRPO(tool_cost="tightened", cost_column="cost")
    episodes = (3, "4"), (2, 2, "4"), (2, 2, 1, "4"), (1, "5"), (1, 1, 1, 1), ("4",)
    rewards, state = step(tools, method, *episodes, reference=reference)
    assert rewards == pytest.approx([1.2, 1.05, 0.98, -0.1, -0.5, 1]) and state == {"tool_costs": {"p": (1, 3)}}
    later = (2, 2, "4"), (1, "5")
    assert step(tools, method, *later, state=state, reference=reference)[0] == pytest.approx([0.98, 0])
    fixed = dataclasses.replace(method, tool_cost="fixed")
    assert step(tools, fixed, *later, state=state, reference=reference)[0] == pytest.approx([1.2, -0.1])


def test_without_a_reference_the_first_success_sets_one(tools):
    method = GRPO(tool_cost="tightened")
    assert step(tools, method, (1, "5"), ("4",)) == (pytest.approx([-0.1, 1]), {"tool_costs": {}})
    assert step(tools, method, (1, 1, "4"), (2, "4")) == (pytest.approx([0.9, 0.98]), {"tool_costs": {"p": (1, 2)}})


@pytest.mark.parametrize(
    ("options", "reference", "message"),
    [
        ({"tool_cost": "fixed"}, None, "needs each problem's reference"),
        ({"tool_cost": "fixed", "cost_column": "costs"}, [1], "cost column"),
        *(({"tool_cost": "fixed", "cost_column": "cost"}, bad, "must list") for bad in (2, "two", [1, -1], [1.5])),
    ],
)
def test_a_reference_that_cannot_be_used_is_refused(tools, options, reference, message):
    with pytest.raises(UserError, match=message):
        step(tools, GRPO(**options), ("4",), reference=reference)


def test_it_is_refused_without_tools_unless_it_is_only_the_methods_default():
    actor, [problem] = playing.player(["w 1"])
    with pytest.raises(UserError, match="needs episodes with tools"):
        GRPO(tool_cost="tightened").check(actor, problem)
    collected, _ = playing.step(METHODS["failed_opd"](distill_weight=0), ["w 1", "x"])
    assert [row.reward for row in collected.rows] == [1, 0] and "tool_costs" not in collected.state


def test_a_subclass_keeps_its_own_options_of_the_same_names(tools):
    @dataclasses.dataclass(frozen=True)
    class Priced(GRPO):
        tool_cost: float = 0.05
        cost_column: str = "price"

    assert step(tools, Priced(tool_cost=0.1), (2, "4"), (1, "5")) == ([1, 0], {})


def test_a_cost_column_is_refused_only_if_it_acts_in_no_arm():
    off, fixed = (
        resolve({"method": {"name": "grpo", "tool_cost": kind, "cost_column": "cost"}}) for kind in ("off", "fixed")
    )
    refuse_idle_options([off, fixed])
    with pytest.raises(UserError, match=r"cost_column='cost' does nothing without method\.tool_cost"):
        refuse_idle_options([off])


def test_failed_opd_pays_for_searches_by_default(monkeypatch):
    def first_step(**keys):
        return Scripted(config("lab_agents:failed_opd", **SEARCHES, **keys), monkeypatch).step()

    (rows, metrics), (plain, before) = first_step(), first_step(**{"method.tool_cost": "off"})
    assert 0 < metrics["tools/turns"] == metrics["tools/calls"] and "tools/turns" not in before
    assert metrics["reward"] == pytest.approx(before["reward"] + metrics["tools/bonus"])
    assert [row.advantages for row in rows] != [row.advantages for row in plain]


@pytest.mark.contract
def test_the_references_survive_a_resume(tmp_path):
    def train(folder, steps):
        keys = SEARCHES | {"method.tool_cost": "tightened", "eval.problems": 0}
        keys |= {"rollout.prompts": 24, "rollout.group_size": 2}  # The 48 problems recur in the third step.
        return untimed(jaxreflect.train(config("lab_agents:grpo", **keys, steps=steps), tmp_path / folder))

    whole, _ = train("whole", 3), train("parts", 2)
    assert train("parts", 3) == whole and "tools/reference_turns" not in whole[1]
    assert whole[2]["tools/reference_turns"] == 1
