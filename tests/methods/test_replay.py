"""Replay, budgets and rounds: the cards' worked checks, and what makes each that method."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreflect import UserError
from jaxreflect.engine.terms import token_weights
from jaxreflect.methods import GRPO, Problem, Rollout
from jaxreflect.methods.parts.budget import knapsack_sizes, knapsack_value
from jaxreflect.methods.parts.buffer import kept_in_buffer
from jaxreflect.methods.registry import METHODS
from jaxreflect.run.checks.method_checks import misgivings
from jaxreflect.run.monitoring.metrics import row_record
from jaxreflect.run.settings import resolve
from jaxreflect.run.storage import method_state
from tests.helpers import scripted, tiny_model
from tests.methods.reflecting import PLAIN, PROBLEM, credits, shown, step, trained, weights

PROBLEMS = [Problem(f"p{index}", f"Q{index}?", "4") for index in range(2)]


def steps(method, *scripts, problems=PROBLEMS, **rollout):
    """What each step collects. A script lists a step's calls, and the state goes through a checkpoint's form."""
    state, found = None, []
    for number, calls in enumerate(scripts):
        actor = scripted(*map(list, calls), step=number, problems=problems, **{"prompts": len(problems)} | rollout)
        found.append(method.collect(actor, problems, state))
        state = method_state.decode(method_state.encode(found[-1].state))
        assert not actor.model.script
    return found


def test_stored_successes_join_the_group_and_start_at_a_ratio_of_one():
    replaying = GRPO(replay="successes", advantage_eps=0)
    first, second = steps(replaying, ["4412"], ["1235"], problems=[PROBLEM], group_size=4)
    assert credits(first.rows) == credits(step(GRPO(advantage_eps=0), list("4412"))[0].rows)
    assert_allclose(credits(second.rows), [-0.6455] * 4 + [1.2910] * 2, atol=1e-4)
    assert [row.role for row in second.rows] == ["attempt"] * 4 + ["replay"] * 2
    assert all(row.sampler_logprobs is row.old_logprobs is None for row in second.rows[4:])
    assert len(steps(replaying, ["4112"], ["1235"], problems=[PROBLEM], group_size=4)[1].rows) == 4


def test_rlep_trains_collects_a_pool_and_starts_again_with_it():
    rlep = METHODS["rlep"](seed_steps=1, pool_samples=3)
    seed, pool, again, later = steps(rlep, ["4444"], ["441412"], ["1244"], ["1212"], group_size=2)
    assert seed.state == {"pool": {}} and not trained(pool) and (seed.restart, pool.restart) == (None, "reference")
    for collected in (again, later):  # Only the first problem has two, and the pool no longer grows.
        assert [row.notes["problem"] for row in trained(collected, "replay")] == ["p0"] * 2


def test_the_buffer_keeps_the_latest_rows_and_older_right_ones():
    correct = [number in (1, 2, 3, 7) for number in range(1, 9)]

    def kept(correct, size, share):
        return kept_in_buffer([*range(len(correct))], correct.__getitem__, size, share)

    assert [index + 1 for index in kept(correct, 4, 0.5)] == [2, 3, 7, 8]
    assert kept(correct, 4, 0) == [4, 5, 6, 7] and kept(correct[:3], 4, 0.5) == [0, 1, 2]


def test_buffered_rows_keep_their_advantage_and_their_samplers_probabilities():
    buffered = METHODS["replay_buffer"](buffer_size=4, reuse=20, advantage_scale="none")
    found = steps(buffered, ["41"], ["22"], ["33"], problems=[PROBLEM], group_size=2)
    drawn = [{(shown(row.tokens)[0], row.advantages) for row in trained(own)} for own in found]
    assert drawn == [{("4", 0.5), ("1", -0.5)}, {("4", 0.5), ("1", -0.5), ("2", 0)}, {("2", 0), ("3", 0)}]
    assert len(found[2].state["buffer"]) == 4 and len(trained(found[2])) == len(trained(found[2], "replay")) == 40
    assert all(row.old_logprobs is not None and shown(row.context) == PLAIN for row in trained(found[2]))


def test_a_buffered_row_keeps_its_lesson():
    [collected] = steps(METHODS["opsd"](replay="buffer"), ["41"], problems=[PROBLEM], group_size=2)
    assert all("Here is a solution" in shown(row.contexts["teacher"]) for row in trained(collected, "replay"))


def test_a_store_starts_from_an_earlier_runs_attempts_at_the_same_prompts():
    earlier = steps(METHODS["srt"](kl_weight=0), ["4114"], ["2444"], group_size=2)  # Its own rewards are not used.
    logs = [[row_record(row, tiny_model().tokenizer) for row in own.rows] for own in reversed(earlier)]
    actor = scripted(problems=[Problem("renamed", "Q1?", "4")])
    buffer = GRPO(replay="buffer", replay_from="a", buffer_size=3).first_state(actor, lambda _: logs)["buffer"]
    assert [(shown(own["tokens"])[0], own["reward"]) for own in buffer] == [("4", 1)] * 3
    assert [own["advantages"] for own in buffer] == pytest.approx([0.7070, 0, 0], abs=1e-4)
    rlep = METHODS["rlep"](replay_from="a")
    assert len(rlep.first_state(actor, lambda _: logs)["pool"]["renamed"]) == 3 and not rlep.snapshots()
    with pytest.raises(UserError, match="no right answer that can be replayed"):
        rlep.first_state(scripted(problems=[PROBLEM]), lambda _: logs)
    with pytest.raises(UserError, match="another vocabulary"):
        rlep.first_state(actor, lambda _: [[own | {"text": "other"} for own in logs[0]]])


def test_the_knapsacks_worked_check_and_its_optimum():
    rates = [0.1, 0.5, 0.9]
    assert knapsack_sizes(rates, 24, 2, 128).tolist() == [15, 7, 2]
    assert_allclose(knapsack_value([[15, 7, 2], [8, 8, 8]], rates).sum(1), [0.18899, 0.17528], atol=1e-5)
    every = np.array([own for own in itertools.product(range(2, 11), repeat=3) if sum(own) == 18])
    for rates in np.random.default_rng(0).uniform(0.01, 0.99, (20, 3)):
        best = knapsack_value(every, rates).sum(1).max()
        assert knapsack_value(knapsack_sizes(rates, 18, 2, 10), rates).sum() == pytest.approx(best)


def test_unsolved_problems_get_what_the_others_can_spare():
    assert knapsack_sizes([0, 0, 0.5, 1], 32, 2, 128).tolist() == [13, 13, 4, 2]
    assert knapsack_sizes([1, 1], 16, 2, 128).tolist() == [8, 8] and knapsack_sizes([0, 1], 16, 2, 10).tolist() == [
        10,
        6,
    ]


def test_knapsack_rl_is_uniform_at_first_and_then_follows_the_last_accuracy():
    first, second = steps(METHODS["knapsack_rl"](), ["44444111"], ["44411111"], group_size=4)
    assert [[row.group for row in own.rows].count(0) for own in (first, second)] == [4, 2]
    assert second.state["accuracies"] == pytest.approx({"p0": 1, "p1": 1 / 6})


@pytest.mark.parametrize(("texts", "fired"), [("11111", 1), ("41111", 1), ("44111", 0)])
def test_ahpo_imitates_the_expert_below_two_successes_and_leaves_grpo_as_it_was(texts, fired):
    ahpo, solved = METHODS["ahpo"](), Problem("p", "Q?", "4", solution="2+2=4")
    rows, plain = (step(own, list(texts), problem=solved)[0].rows for own in (ahpo, GRPO()))
    assert [shown(row.context + row.tokens) for row in rows[5:]] == [f"{PLAIN}{'2+2=4' * fired}<|end|>"]
    assert credits(rows[:5]) == credits(plain)
    assert weights(ahpo, rows, "policy") == [*weights(GRPO(), plain, "policy"), 0]
    assert weights(ahpo, rows, "expert") == pytest.approx([0] * 5 + [fired / 6])


def test_ahpo_takes_the_mean_over_all_problems_and_needs_some_reference():
    ahpo = METHODS["ahpo"]()
    [collected] = steps(ahpo, ["4411"], group_size=2)
    assert sum(own.sum() for own in token_weights(ahpo.terms(Rollout())[1], collected.rows, 0)) == pytest.approx(0.5)
    bare = Problem("p", "Q?")
    with pytest.raises(UserError, match="No training problem has a solution"):
        ahpo.check(scripted(verifier="unscored", problems=[bare]), bare)


def test_star_keeps_only_right_answers_without_their_hint_and_restarts_each_round():
    assert [METHODS["star"]().steps_of(number) for number in range(4)] == [40, 48, 57, 69]
    problems = [*PROBLEMS, Problem("p2", "Q2?", "4")]
    star = METHODS["star"](tuning_steps=1, growth=2, tuning_rows=30)
    found = steps(star, ["411", "42"], [], ["111", "114"], [], [], problems=problems, group_size=1)
    assert [own.restart for own in found] == ["reference", None, "reference", None, None] and not trained(found[0])
    tuned = [{shown(row.context + row.tokens) for row in found[index].rows} for index in (1, 4)]
    assert tuned == [{PLAIN.replace("Q", f"Q{i}") + "4<|end|>" for i in own} for own in ((0, 1), (2,))]
    assert "The answer is 4" in shown(found[0].rows[-1].context)


def test_rloop_fine_tunes_on_the_successes_of_every_step_on_hard_problems():
    rloop = METHODS["rloop"](explore_steps=2, tuning_steps=1, hard_below=0.3, tuning_rate=0.5, tuning_rows=4)
    found = steps(rloop, ["4144"], ["1141"], [], ["1144"], ["1144"], [], group_size=2)
    assert [own.restart for own in found] == [None, "round", None] * 2 and trained(found[0]) and not trained(found[1])
    assert {shown(row.context + row.tokens) for row in found[2].rows} == {PLAIN.replace("Q", "Q0") + "4<|end|>"}
    assert weights(rloop, found[2].rows, "tuning") == [1 / 8] * 4 and found[2].rate_factor == 0.5
    assert not found[5].rows and rloop.snapshots()["round"].every == 3


@pytest.mark.parametrize(
    ("name", "keys", "text"),
    [
        ("rlep", {}, "to 402"),
        ("rloop", {}, "to 250"),
        ("star", {}, "to 148"),
        ("gspo", {}, "one update"),
        ("rloop", {"steps": 500}, ""),
    ],
)
def test_a_run_that_would_not_show_its_method_is_warned_of(name, keys, text):
    config = resolve({"method": name, **keys})
    found = list(misgivings(config.method, config.settings, scripted(problems=PROBLEMS)))
    assert [text in own for own in found] == [True] * bool(text)
