"""The keys under `curriculum`."""

import collections

import numpy as np
import pytest

import jaxreflect
from jaxreflect.methods.parts import picking
from jaxreflect.run.settings import resolve
from jaxreflect.run.trainer import Trainer
from tests.guard.scripted import Scripted, config
from tests.helpers import scripted
from tests.run.runs import untimed


def test_the_softmax_draws_in_proportion_and_without_replacement():
    rng = np.random.default_rng(0)
    counts = collections.Counter(picking.by_softmax([0.9167, 0.25], 1, 1.0, rng)[0] for _ in range(4000))
    assert counts[0] / 4000 == pytest.approx(0.6608, abs=0.02)
    assert picking.by_softmax([0.1, 0.3, 0.2], 9, 0, rng) == [1, 2, 0]


@pytest.mark.parametrize(("score", "place"), [("easiness", 0), ("variance", 1), ("progress", 2)])
def test_each_score_revisits_its_problem_and_the_rest_are_others(score, place):
    visits = {0: (1.0, 0.0, 0.0), 1: (0.5, 0.25, 0.0), 2: (0.9, 0.09, 0.5)}
    picked = picking.pick(scripted(problems=range(4), prompts=4), visits, picking.Curriculum(score, 0.25, 0))
    assert picked[0] == place and sorted(picked) == [0, 1, 2, 3]


def test_one_place_always_goes_to_a_random_problem():
    visits = dict.fromkeys(range(4), (0.5, 0.25, 0.0))
    picked = picking.pick(scripted(problems=range(999), prompts=4), visits, picking.Curriculum("variance", 1))
    assert len(set(picked) - visits.keys()) == 1


@pytest.mark.parametrize("name", ["grpo", "trace", "erl", "gigpo", "online_dpo", "cleaner"])
def test_a_method_of_any_family_revisits_the_problems_whose_rewards_varied(name, monkeypatch):
    keys = {"curriculum.score": "variance", "curriculum.temperature": 0, "curriculum.share": 0.25}
    run = Scripted(config(name, **keys), monkeypatch, rough=True)
    run.step()
    visits = run.state.visits
    rows, metrics = run.step()
    assert 0 < metrics["curriculum/score"] == pytest.approx(max(variance for _, variance, _ in visits.values()))
    most_varied = {run.trainer.problems[at].id for at, it in visits.items() if it[1] == metrics["curriculum/score"]}
    assert most_varied & {row.notes.get("problem") for row in rows}


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [("dapo", {}, "picks problems itself"), ("sft", {}, "samples no attempts"), ("grpo", {"rollout.lag": 1}, "lag")],
)
def test_a_curriculum_that_could_not_act_is_refused(name, keys, message):
    with pytest.raises(jaxreflect.UserError, match=message):
        Trainer(resolve(config(name, **keys, **{"curriculum.score": "variance"})))


@pytest.mark.contract
@pytest.mark.parametrize("name", ["dr_grpo", "reflexion"])
def test_a_run_with_a_curriculum_resumes_bit_for_bit(name, tmp_path):
    def train(folder, steps):
        keys = {"curriculum.score": "progress", "steps": steps, "eval.problems": 0}
        return untimed(jaxreflect.train(config(name, **keys), tmp_path / folder))

    train("pieces", 2)
    assert train("pieces", 4) == train("whole", 4)
