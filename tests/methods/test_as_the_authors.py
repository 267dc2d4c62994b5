"""Worked checks of the details in which six methods follow their authors, and of the options that turn them off."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreflect
from jaxreflect.losses import consensus
from jaxreflect.losses.advantages import whitened_advantages
from jaxreflect.losses.kl_penalty import kl_penalty
from jaxreflect.methods import Actor, Problem, Rollout
from jaxreflect.methods.parts import consistency
from jaxreflect.methods.registry import METHODS
from jaxreflect.run.checks.idle_options import idle_options
from jaxreflect.run.settings import resolve
from tests.guard.scripted import config
from tests.helpers import scripted
from tests.methods import playing
from tests.methods.reflecting import PLAIN, PROBLEM, credits, step, trained, weights
from tests.methods.test_self_reward import method, score_by
from tests.run.runs import untimed


def test_whitening_counts_each_token_and_leaves_out_what_has_no_reward():
    assert_allclose(whitened_advantages([1, 0, np.nan], [2, 4, 9], eps=0), [1.4142, -0.7071, 0], atol=1e-4)
    assert_allclose(whitened_advantages([1, 0], [2, 4], scale=False), [2 / 3, -1 / 3])
    assert_allclose(jax.jit(whitened_advantages)(jnp.array([1, 0]), jnp.array([4, 2])), [0.7071, -1.4142], atol=1e-3)
    for equal in ([0.1, 0.1, 0.1], [np.nan] * 3):
        assert not whitened_advantages(equal, [1, 2, 4], eps=0).any()


def own_line(context, cue):
    """Each line leans to the answer that it names, and to 1 if it names none."""
    named = context.removeprefix(PLAIN).split()[-1:]
    return -1.0 if f"{{{named[0] if named and named[0].isdigit() else 1}}}" in cue else -2.0


ALL_PASS, ONE_PASSES = ["1\n1", "2\n2"], ["a\nb\n1", "a\nb\n2"]


def covo_rows(covo, *calls, problems=1):
    actor = scripted(*calls, group_size=2, problems=[PROBLEM])
    return trained(covo.collect(actor, [Problem(str(i), "Q?", "1") for i in range(problems)], None))


def test_covo_pushes_up_a_group_whose_answers_all_pass(monkeypatch):
    score_by(monkeypatch, own_line)
    rows = covo_rows(method("covo"), ALL_PASS + ONE_PASSES, problems=2)
    assert [(row.reward, len(row.tokens)) for row in rows] == [(1, 4), (1, 4), (1, 6), (0, 6)]
    assert_allclose(credits(rows), np.array([0.3, 0.3, 0.3, -0.7]) / 0.21**0.5)
    grouped = covo_rows(method("covo", whitens=False), ALL_PASS + ONE_PASSES, problems=2)
    assert_allclose(credits(grouped), [0, 0, 0.7071, -0.7071], atol=1e-4)
    capped = covo_rows(method("covo", advantage_cap=1), ALL_PASS + ONE_PASSES, problems=2)
    assert credits(capped)[-1] == -1


def test_covo_does_not_whiten_where_a_baseline_within_the_group_is_asked_for(monkeypatch):
    score_by(monkeypatch, own_line)
    assert not idle_options(resolve({"method": {"name": "covo", "leave_one_out": True, "advantage_ddof": 0}}))
    rows = covo_rows(method("covo", leave_one_out=True, advantage_scale="none"), ALL_PASS + ONE_PASSES, problems=2)
    assert credits(rows) == [0, 0, 1, -1]
    votes = {"reward": "soft_votes", "min_votes": 2, "weighs_problems": False, "dissent_penalty": 0.5}
    assert credits(covo_rows(method("covo", **votes), ["1", "2"])) == [-0.5, -0.5]


def test_covo_refills_only_the_groups_that_it_drops(monkeypatch):
    score_by(monkeypatch, own_line)
    assert [row.reward for row in covo_rows(method("covo", refills=1), ALL_PASS)] == [1, 1]
    assert [row.reward for row in covo_rows(method("covo", refills=1), ["1", "1"], ONE_PASSES)] == [1, 0]
    assert [row.reward for row in covo_rows(method("covo", refills=1, whitens=False), ALL_PASS, ONE_PASSES)] == [1, 0]


def test_covo_scores_every_line_that_is_not_blank(monkeypatch):
    asked = score_by(monkeypatch, own_line)
    linear = {"pooling": "linear", "min_consistency": None}
    # The second reply agrees only in its last line: Con = 1/2 and Vol = 1/2.
    assert [row.reward for row in covo_rows(method("covo", **linear), ["1", "a\n\n2\n"])] == [1, 0]
    assert {context.removeprefix(PLAIN) for context, _ in asked} == {"1\n", "a\n", "a\n\n2\n"}
    rows = covo_rows(method("covo", scores_every_line=False, **linear), ["1", "a\n\n2\n"])
    assert [row.reward for row in rows] == [1, -1]


def test_curiosity_is_a_lines_surprise_less_its_unevenness():
    assert_allclose(consensus.step_curiosity(np.log([[0.5, 0.5], [0.8, 0.2]])), [0.6931, 0.7400], atol=1e-4)
    assert_allclose(jax.jit(consensus.step_curiosity)(jnp.array([-200.0, -200.0])), 200)
    actor = scripted(["a\nb2"], group_size=1)
    [sample] = actor.attempt([PROBLEM])[0].samples
    sample = dataclasses.replace(sample, logprobs=np.log([0.5, 0.5, 0.8, 0.2, 0.001]))  # The last ends the turn.
    assert consistency.curiosity(actor, sample, method("covo")) == pytest.approx((0.6931 + 0.74) / 2, abs=1e-4)


def test_covo_adds_curiosity_to_the_replies_that_have_an_answer(monkeypatch):
    score_by(monkeypatch, own_line)
    monkeypatch.setattr(consistency, "curiosity", lambda actor, sample, options: len(sample.text))
    rows = step(method("covo", curiosity_weight=0.1), ["1", "a\nb\n2", "none"])[0].rows
    assert [row.reward for row in rows] == pytest.approx([1.1, 0.5, 0])


def test_the_kl_penalty_has_two_estimators_and_k3_is_capped_at_each_token():
    old, reference = np.array([-1.0, -2.0]), np.array([-2.0, -1.5])
    assert_allclose([kl_penalty(old, reference, name) for name in ("k1", "k3")], [0.5, 0.5166], atol=1e-4)
    assert kl_penalty([-5.0, -900.0, 0.0], [0.0, 0.0, -30.0], "k3") == 30


@pytest.mark.parametrize(("options", "per_token"), [({}, np.e - 2), ({"penalty_estimator": "k1"}, -1)])
def test_srt_charges_k3_even_where_the_reference_likes_a_reply_better(options, per_token, monkeypatch):
    def score(actor, contexts, continuations, weights):
        return [np.full(len(tokens), -1.0 if weights == "reference" else -2.0) for tokens in continuations]

    monkeypatch.setattr(Actor, "score", score)
    rows = step(method("srt", kl_weight=0.1, **options), ["7", "= 7", "3"])[0].rows
    assert_allclose([row.reward for row in rows], np.array([1, 1, 0]) - 0.1 * per_token * np.array([2, 4, 2]))


@pytest.mark.parametrize(
    ("level", "right", "options", "next_level"),
    [
        (1, 0, {}, 2),
        (1, 1, {}, 1),
        (1, 2, {}, 1),
        (1, 3, {}, 0),
        (3, 8, {}, 2),
        (3, 0, {}, 3),
        (0, 8, {}, 0),
        (1, 4, {"min_accuracy": 0.9}, 2),
        (1, 2, {"min_accuracy": 0.35, "max_accuracy": None}, 2),
        (1, 8, {"min_accuracy": 0.35, "max_accuracy": None}, 1),
    ],
)
def test_sages_light_variant_moves_a_level_both_ways(level, right, options, next_level):
    calls = [["h"]] * bool(level) + [["4"] * right + ["5"] * (8 - right)]
    collected = step(METHODS["sage"](levels_from="history", **options), *calls, state={"p": level}, group_size=8)[0]
    assert collected.state == {"p": next_level}


@pytest.mark.parametrize(
    ("options", "stages"),
    [
        ({}, "1122112222"),
        ({"cycles": 1}, "1122222222"),
        ({"cycles": 3, "second_stage_steps": 1}, "1121121122"),
        ({"first_stage_steps": 0}, "2222222222"),
    ],
)
def test_scores_stages_alternate_and_end_in_the_second(options, stages):
    score = METHODS["score"](**{"first_stage_steps": 2} | options)
    for number, stage in enumerate(stages):
        rows = step(score, "54", "44", step=number)[0].rows
        assert credits(rows) == {"1": [0, 0, 0, 0], "2": [-0.5, 0.5, 5, -5]}[stage]
        assert weights(score, rows, "reference_kl")[0] == pytest.approx({"1": 0.11, "2": 0.01}[stage] / 4)


@pytest.mark.parametrize(
    ("options", "retry", "advantage"),
    [({}, "4", 1), ({}, "5", 0), ({"lone_advantage": "zero"}, "4", 0), ({"advantage_cap": 0.5}, "4", 0.5)],
)
def test_erls_lone_retry_and_its_reflection_get_their_reward(options, retry, advantage):
    collected = step(METHODS["erl"](**options), ["4", "4", "5"], ["Add."], [retry])[0]
    assert credits(trained(collected, "reflection", "retry")) == [advantage] * 2


def test_erl_compares_two_retries_even_if_both_succeed():
    assert credits(trained(step(METHODS["erl"](), ["5", "5"], ["a", "b"], ["4", "4"])[0], "retry")) == [0, 0]


def review_requests(*calls, **options):
    retro = METHODS["retroagent"](review_prompt="Review.", right_verdict="Won.", wrong_verdict="Lost.", **options)
    actor = playing.step(retro, *calls, ["?"] * 4, group_size=4)[1]
    return [text.rpartition("<|user|>")[2].removesuffix("<|end|><|assistant|>") for text in actor.model.seen[-1]]


def test_retroagents_review_is_shown_the_groups_last_episode_with_the_opposite_outcome():
    calls = ["x 1", "b"], ["w"], ["x 2", "c"], ["x 3"]
    after_win, after_loss = "Review.\n\nAnother did:\nc\nx 3\nLost.", "Review.\n\nAnother did:\nb\nw\nWon."
    asked = review_requests(*calls, contrast_prompt="Another did:\n{actions}\n{verdict}")
    assert asked == [after_loss, after_win, after_loss, after_loss]
    assert review_requests(*calls)[0].endswith("this task:\na\n> b\nb\n> w\nWon.")
    assert review_requests(*calls, contrast_prompt=None) == review_requests(["x", "x"], ["x", "x"]) == ["Review."] * 4


def test_retroagent_checks_the_contrasts_fields_and_makes_room_for_it():
    with pytest.raises(jaxreflect.UserError, match=r"field in method\.contrast_prompt"):
        METHODS["retroagent"](contrast_prompt="{action}")
    shown, plain = (
        METHODS["retroagent"](contrast_prompt=text).loads(Rollout(max_new_tokens=300), 50)[-1].context_tokens
        for text in ("{transcript}", None)
    )
    assert shown - plain >= 350


def test_retroagent_leaves_out_an_opposite_episode_that_does_not_fit_into_the_window():
    actor, [problem] = playing.player(["x"], max_new_tokens=50)
    too_long = {"contrast_prompt": "{actions}" + "." * actor.room(()), "reflection_tokens": 8}
    METHODS["retroagent"](review_prompt="Review.", **too_long).check(actor, problem)
    assert review_requests(["x", "w"], ["x", "w"], **too_long) == ["Review."] * 4
    with pytest.raises(jaxreflect.UserError, match="its reflection may take"):
        METHODS["retroagent"](review_prompt="." * actor.room(()), reflection_tokens=8).check(actor, problem)


@pytest.mark.contract
@pytest.mark.parametrize(
    ("name", "options", "metric"),
    [
        ("covo", {"curiosity_weight": 0.5}, "consistency/curiosity"),
        ("retroagent", {"contrast_prompt": "{actions}\n{verdict}"}, "reflection/contrasted"),
        ("sage", {"levels_from": "history", "min_accuracy": 0.2}, "hint/level"),
    ],
)
def test_a_choice_that_the_lab_leaves_off_fires_and_resumes_exactly(name, options, metric, tmp_path):
    """`test_contract.py` resumes each method at the lab's own settings."""
    keys = {"steps": 6, "eval.problems": 0} | {f"method.{key}": value for key, value in options.items()}
    unbroken = jaxreflect.train(config(name, **keys), tmp_path / "unbroken")
    jaxreflect.train(config(name, **keys | {"steps": 3}), tmp_path / "resumed")
    assert untimed(jaxreflect.train(config(name, **keys), tmp_path / "resumed")) == untimed(unbroken)
    assert any(line.get(metric) for line in unbroken.metrics)
