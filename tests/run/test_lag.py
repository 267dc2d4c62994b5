"""`rollout.lag`: replies that one step begins and a later one ends."""

import numpy as np
import pytest

import jaxreflect
from jaxreflect import UserError
from jaxreflect.methods import GRPO, Collected
from jaxreflect.run.checks import method_checks
from jaxreflect.run.settings import resolve
from jaxreflect.run.trainer import Trainer
from tests.helpers import read_jsonl, smoke
from tests.run.runs import assert_same_run, final_state


def config(lag, **keys):
    """A random model stops after 260 tokens on average, so some replies are short and others reach the limit."""
    sizes = {"rollout__prompts": 2, "rollout__group_size": 4, "rollout__max_new_tokens": 60, "engine__wave": 4}
    return smoke(**{"steps": 6, "rollout__lag": lag, "eval__problems": 0, **sizes, **keys})


def rollouts(result):
    return [read_jsonl(file) for file in sorted((result.workdir / "rollouts").iterdir())]


@pytest.mark.contract
def test_with_unchanged_weights_it_draws_the_same_replies_in_fuller_slots(tmp_path):
    plain, lagging = (jaxreflect.train(config(lag, optimizer__learning_rate=0), tmp_path / str(lag)) for lag in (0, 1))
    tokens = [[[row["tokens"] for row in step] for step in rollouts(result)] for result in (plain, lagging)]
    assert tokens[0] == tokens[1] and any(line["sampler/stale_tokens"] for line in lagging.metrics)
    assert {line["sampler/occupancy"] for line in lagging.metrics} >= {1.0}
    occupancy = [np.mean([line["sampler/occupancy"] for line in result.metrics]) for result in (plain, lagging)]
    assert occupancy[0] < occupancy[1]


@pytest.mark.contract
def test_a_carried_token_keeps_its_probability_and_the_run_resumes_bit_for_bit(tmp_path):
    whole = jaxreflect.train(config(2), tmp_path / "whole")
    stale = next(line for line in whole.metrics if line["sampler/stale_tokens"] and line["step"] > 1)
    assert stale["sampler_gap"] > 1e-3 > whole.metrics[0]["sampler_gap"]

    jaxreflect.train(config(2, steps=stale["step"] - 1), tmp_path / "parts")
    carried = final_state(tmp_path / "parts").carried
    assert any(0 < len(tokens) < 60 and not stopped for tokens, _, _, stopped in carried)
    for (tokens, logprobs, *_), row in zip(carried, rollouts(whole)[stale["step"] - 1], strict=False):
        assert tuple(row["tokens"][: len(tokens)]) == tokens
        np.testing.assert_allclose(row["logprobs"][: len(tokens)], logprobs, atol=1e-4)
    assert_same_run(whole, jaxreflect.train(config(2), tmp_path / "parts"))


def test_the_importance_weights_come_on_unless_the_method_has_a_cap_of_its_own():
    caps = [
        Trainer(resolve(config(lag, method=name))).terms[0].sampler_cap
        for lag, name in [(0, "grpo"), (1, "grpo"), (1, "minirl")]
    ]
    assert caps == [None, 2, 5]
    assert [term.sampler_cap for term in Trainer(resolve(config(1, method__kl_weight=0.1))).terms] == [2, 2]


@pytest.mark.parametrize("name", ["erl", "sft", "knapsack_rl", "rloop", "rlep", "co_reward", "gigpo"])
def test_a_method_that_cannot_use_it_refuses_it_by_name(name):
    with pytest.raises(UserError, match=f"^{name} cannot train with rollout.lag: .* Set rollout.lag=0"):
        method_checks.with_lag(resolve(jaxreflect.load_config(f"lab:{name}", {"rollout.lag": 1})))


def test_a_subclass_that_samples_something_else_is_stopped(monkeypatch):
    trainer = Trainer(resolve(config(1)))
    monkeypatch.setattr(GRPO, "collect", lambda *_: Collected([]))
    with pytest.raises(UserError, match="step 1 did not sample a group for each problem"):
        trainer.step(trainer.initial_state())
