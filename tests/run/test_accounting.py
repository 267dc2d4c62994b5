"""What a run counts for a fair comparison: its problems, its targets in `until`, and success within k attempts."""

import pytest

import jaxreflect
from jaxreflect import UserError
from jaxreflect.run.problem_counts import logged_problems
from jaxreflect.run.schedule import Schedule
from jaxreflect.run.settings import resolve
from jaxreflect.run.trainer import Trainer
from tests.guard.scripted import NAMES, Scripted, config
from tests.helpers import smoke

# The batches of problems in the first three steps, where that is not one in each.
BATCHES = {
    "dapo": [2, 2, 2],
    "star": [1, 1, 0],
    "rloop": [1, 1, 0],
    "dro_r3": [3, 1, 3],
    "self_reinforcement": [0, 1, 1],
    "abo": [1.5, 1, 1],  # Half of its trial's problems are in the step's batch.
    "agent_pro": [1.5, 1, 1],
    "instruction_population": [1, 2, 1],
    "mars": [1, 2, 1],
    "meta_reflection": [2, 2, 2],
    "sage_skills": [2, 2, 2],
    "rapo": [2, 2, 2],
    "arpo": [3, 1, 1],
    "space": [3, 3, 3],
}
EVERYDAY = {"dapo", "star", "sft", "co_reward"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in EVERYDAY else pytest.mark.contract) for name in NAMES]
)
def test_problems_are_counted_as_they_are_drawn_and_an_older_log_gives_the_same(name, monkeypatch):
    scripted = Scripted(config(name), monkeypatch)
    prompts, lines = scripted.trainer.settings.rollout.prompts, [scripted.step()[1] for _ in range(3)]
    counts = [line.pop("problems/seen") for line in lines]
    assert counts == [prompts * batches for batches in BATCHES.get(name, [1, 1, 1])]
    assert [logged_problems(line, prompts) for line in lines] == counts


@pytest.mark.parametrize(
    ("keys", "tokens", "evaluated", "limit"),
    [
        ({}, 100, [3, 5], "until.tokens"),
        ({}, 300, [2, 3], "until.tokens"),
        ({}, 500, [1, 3], "until.tokens"),
        ({}, 0, [3], "until.problems"),
        ({"token_budget": 400}, 100, [3, 4], "token_budget"),
        ({"steps": 4}, 10, [3, 4], "steps"),
    ],
)
def test_a_run_evaluates_at_each_target_and_ends_at_the_last(keys, tokens, evaluated, limit):
    schedule, step, found = Schedule(resolve(smoke(until__tokens=450, until__problems=9, **keys)).settings, True), 0, []
    while not schedule.is_over(step):
        schedule.add({"step": (step := step + 1), "tokens/sampled": tokens, "problems/seen": 4})
        found += [step] * schedule.evaluates(step)
    assert (found, schedule.ended_by(step), schedule.steps_left(step)) == (evaluated, limit, 0)


@pytest.mark.parametrize(("problems", "evaluated"), [(8, [2, 4]), (12, [5, 8])])
def test_a_method_with_rounds_finishes_the_round_in_which_it_reaches_a_target(problems, evaluated):
    schedule, step, found = Schedule(resolve(smoke(until__problems=problems, eval__every=0)).settings, True), 0, []
    while not schedule.is_over(step):  # Two steps sample, and two fine-tune.
        schedule.add({"step": step + 1, "problems/seen": 4 * (step % 4 < 2), "round/left": 3 - step % 4})
        step += 1
        found += [step] * schedule.evaluates(step)
    assert found == evaluated


def test_targets_change_no_number_and_survive_a_resume(smoke_run, tmp_path):
    until = {"until__tokens": smoke_run.metrics[1]["tokens/sampled"] + 1, "until__problems": 13}
    jaxreflect.train(smoke(**until), tmp_path, callbacks=[lambda line: line["step"] == 1])
    metrics = jaxreflect.train(smoke(**until), tmp_path).metrics
    assert [line["step"] for line in metrics if "eval/accuracy" in line] == [0, 1, 2, 4]  # The stop evaluates too.
    assert [line["loss"] for line in metrics[1:]] == [line["loss"] for line in smoke_run.metrics[1:5]]


def test_more_problems_than_the_steps_hold_are_refused():
    with pytest.raises(UserError, match="takes 21 steps of 4 problems, and steps is 20"):
        Trainer(resolve(smoke(until__problems=81)))


def evaluated(name, monkeypatch):
    scripted = Scripted(config(name, **{"eval.attempts": 3, "eval.temperature": 0}), monkeypatch, rough=True)
    return scripted, scripted.trainer.evaluate(scripted.state)[0]


def test_an_agent_without_retries_plays_only_its_lost_levels_afresh(monkeypatch):
    scripted, metrics = evaluated("gigpo", monkeypatch)
    first, *retries = (contexts for contexts, *_ in scripted.calls)
    within = [metrics[f"eval/within@{k}"] for k in (1, 2, 3)]
    assert metrics["eval/accuracy"] == within[0] < within[1] <= within[2]
    assert [len(retry) for retry in retries] == [round(len(first) * (1 - share)) for share in within[:2]]
    assert all(set(retry) <= set(first) for retry in retries)
    assert (scripted.log[0]["settings"].temperature, scripted.log[-1]["settings"].temperature) == (0, 1)


def test_an_agent_with_retries_is_measured_by_its_own(monkeypatch):
    metrics = evaluated("lamer", monkeypatch)[1]
    assert [metrics[f"eval/within@{k}"] for k in (1, 2, 3)] == [metrics[f"eval/told/within@{k}"] for k in (1, 2, 3)]
