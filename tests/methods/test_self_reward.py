"""Rewards that come from the model itself: the cards' worked checks, and what makes each that method."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreflect import UserError, losses
from jaxreflect.engine.terms import TokenValues, token_weights
from jaxreflect.losses import consensus
from jaxreflect.methods import Actor, Problem, Rollout
from jaxreflect.methods.registry import METHODS
from jaxreflect.run.evaluation.accuracy import best_of_n
from jaxreflect.tasks.ballots import ballot
from tests.helpers import scripted
from tests.methods.reflecting import PLAIN, PROBLEM, credits, shown, step, taught_text, trained
from tests.methods.teaching import seen


def method(name, **options):
    return METHODS[name](**{"kl_weight": 0, "advantage_eps": 0} | options)


def score_by(monkeypatch, function):
    """`function` gets the text of a context and of its continuation. The list fills with all that is scored."""
    asked = []

    def score(actor, contexts, continuations, *rest, **options):
        asked.extend(pairs := [(shown(c), shown(t)) for c, t in zip(contexts, continuations, strict=True)])
        return [np.resize(function(*pair), len(own)) for pair, own in zip(pairs, continuations, strict=True)]

    monkeypatch.setattr(Actor, "score", score)
    return asked


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([r"So \boxed{\frac{1}{2}}.", "The answer is 0.50", r"<answer>x = \dfrac12</answer>", "#### 2/4"], "1/2"),
        (["She has $1,200.", r"<think>7</think>\boxed{1200.0}", "The answer is 1200 dollars."], "1200"),
        (["So she makes 9 * 2 = 18.", "Total = 20 - 2 = 18", "It is 18 dollars. The answer is correct."], "18"),
        ([r"\boxed{\dfrac{\pi}{2}}", r"\boxed{\displaystyle \frac{\pi}{2}}"], r"\frac{\pi}{2}"),
        ([r"\boxed{90^\circ}", r"\boxed{90^{\circ}}", r"\boxed{N = 90}", r"\boxed{90\%}"], "90"),
        ([r"\boxed{x^2}", r"\boxed{x^{2}}"], "x^2"),
        ([r"She is 12, so \boxed{\text{Evelyn}}", "The answer is Evelyn."], "evelyn"),
        (["I do not know.", "<think>7", r"\boxed{1} or \boxed{2}", ""], None),
        ([r"\boxed{1/0}"], "1/0"),
    ],
)
def test_equal_answers_cast_one_ballot(texts, expected):
    assert [(own := ballot(text, "final")) and own.key for text in texts] == [expected] * len(texts)


@pytest.mark.parametrize(
    ("gold", "right"), [("7", [True, True, False, False]), ("3", [False, False, True, False]), (None, [None] * 4)]
)
def test_srt_follows_the_majority_and_only_the_log_sees_the_gold_answer(gold, right):
    rows = step(method("srt"), ["7", "7", "3", "no idea"], problem=Problem("p", "Q?", gold))[0].rows
    assert [row.reward for row in rows] == [1, 1, 0, 0] and [row.notes["correct"] for row in rows] == right
    assert_allclose(credits(rows), [0.6667, 0.6667, -0.6667, -0.6667], atol=1e-4)


def test_srt_breaks_ties_by_order_and_has_a_threshold_and_a_soft_form():
    def rewards(texts, **options):
        return [row.reward for row in step(method("srt", **options), texts)[0].rows]

    assert rewards(["3", "7", "7", "3"]) == [1, 0, 0, 1] and rewards(["3", "7...", "7..."]) == [1, 0, 0]
    assert rewards(["7", "7", "3", "none"], soft_majority=True) == pytest.approx([2 / 3, 2 / 3, 1 / 3, 0])
    assert rewards(["7", "7", "3"], min_share=0.7) == [None] * 3 and rewards(["no", "no"]) == [0, 0]


REWORDED = dataclasses.replace(PROBLEM, columns={"paraphrase": "R?"})


def test_co_reward_labels_each_side_by_the_others_majority():
    first, second = list("4445"), list("5545")
    collected, contexts = step(method("co_reward"), first, second, problem=REWORDED)
    assert credits(collected.rows) == [-0.5, -0.5, -0.5, 1.5, -0.5, -0.5, 1.5, -0.5]
    assert contexts == [[PLAIN], [PLAIN.replace("Q?", "R?")]] and len({row.group for row in collected.rows}) == 2
    swapped = credits(step(method("co_reward"), second, first, problem=REWORDED)[0].rows)
    assert swapped[4:] + swapped[:4] == credits(collected.rows)
    voted = credits(step(method("grpo", reward="majority"), first)[0].rows)
    assert credits(step(method("co_reward"), first, first, problem=REWORDED)[0].rows) == voted * 2
    assert [row.reward for row in step(method("co_reward"), ["4", "5"], ["no", "no"], problem=REWORDED)[0].rows] == [
        0
    ] * 4


def test_the_policy_writes_a_paraphrase_once_and_tries_again_after_a_failure():
    writing, answers = method("co_reward", paraphrase_column=None), (["4", "5"], ["4", "4"])
    failed, contexts = step(writing, ["R? and on..."], *answers, group_size=2)
    assert contexts[2] == [PLAIN] and failed.state == {"paraphrases": {}}
    written, contexts = step(writing, ["R?"], *answers, group_size=2, state=failed.state)
    assert "Rephrase" in contexts[0][0] and step(writing, *answers, state=written.state)[1] == contexts[1:]
    with pytest.raises(UserError, match=r"method\.paraphrase_column"):
        method("co_reward").check(scripted(), PROBLEM)


def test_restrain_mixes_all_labels_and_penalises_a_group_that_cannot_agree():
    weights, _ = consensus.soft_labels([0, 0, 0, 1])
    assert_allclose([weights[:3].sum(), weights[3]], [0.7311, 0.2689], atol=1e-4)
    restrain = method("restrain", min_votes=2, weighs_problems=False)
    assert_allclose(credits(step(restrain, list("1112"))[0].rows), [0.2311, 0.2311, 0.2311, -0.6932], atol=1e-4)
    assert [(row.advantages, row.reward) for row in step(restrain, list("1234"))[0].rows] == [(-1, 0)] * 4


def test_restrain_weights_a_problem_by_the_initial_models_vote_once_and_for_all():
    first = step(method("restrain"), list("1234"), list("1123"))[0]
    assert_allclose(credits(first.rows), -np.exp(-0.5))
    assert credits(step(method("restrain"), list("5678"), state=first.state)[0].rows) == credits(first.rows)
    assert "reference" in method("restrain").snapshots()


def test_covos_worked_check():
    features = consensus.step_agreement([[0, 1, 1, 1], [1, 1, 1, 1]])
    assert_allclose(features, [[0.75, 1], [0.25, 0]])
    assert_allclose(consensus.pooled_consistency([0, 0], *features), 0.8683, atol=1e-4)
    assert_allclose(
        jax.jit(lambda *own: consensus.pooled_consistency(*own, vector=False))(jnp.zeros(2, int), *features), 0.75
    )


def test_covo_pays_the_answer_that_the_steps_lean_to_even_against_the_majority(monkeypatch):
    covo = functools.partial(method, "covo", scores_every_line=False)
    asked = score_by(monkeypatch, lambda context, cue: -1.0 if ("1" in cue) != context.endswith("late\n") else -2.0)
    texts = ["a\nb\n1", "a\nb\nlate\n2", "c\nd\nlate\n2", "none"]
    assert [row.reward for row in step(covo(), texts)[0].rows] == [1, 0, 0, 0]
    assert len(asked) == len(set(asked)) == 2 * 6 and not any(context[-1].isdigit() for context, _ in asked)
    continuous = step(covo(min_consistency=None, pooling="linear"), texts)[0].rows
    assert [row.reward for row in continuous] == pytest.approx([1, -1 / 3, -1 / 3, 0])
    step(covo(), ["a\n3.140", "b\n3.14", "c\n2"])
    assert asked[-1][1] == r"The answer is \boxed{3.140}"  # As it was written, and not as 157/50.
    asked.clear()
    assert not trained(step(covo(), ["a\n1", "b\n1"])[0]) and not asked
    step(covo(most_steps=2, cue_turn="So?"), ["a\nb\nc\nd\n1", "2"])
    assert {context.removeprefix(PLAIN).partition("<|end|><|user|>So?")[0] for context, _ in asked} == {
        "a\nb\n",
        "a\nb\nc\nd\n",
        "",
    }


def test_r3s_worked_check_and_its_fading():
    table = np.array([[-0.1, -1], [-0.1, -3]])
    assert_allclose(losses.reference_reward(table), [-1.4142, -4.2426], atol=1e-4)
    assert_allclose(losses.reference_reward(np.c_[table, [-9, -9]]), losses.reference_reward(table))
    table, p = np.array([[-1, -0.1], [-3, -0.3]]), np.exp([-1, -3])
    expected = table[:, 0] * 2**0.5 + (table[:, 1] + np.log(p + (1 - p) * (1 - np.exp(-0.5)))) * 0.02**0.5
    assert_allclose(losses.reference_reward(table, fading=0.5), expected)


def test_dro_scores_the_reference_in_place_of_the_outcome(monkeypatch):
    asked = score_by(monkeypatch, lambda context, _: [-0.1, -1 if "good" in context else -3])
    texts, dro = (
        ["good</think>9", "bad</think>4444", "no end", "good</think>4 and on..."],
        method("dro_r3", reference_form="={answer}"),
    )
    rows = step(dro, texts)[0].rows
    assert asked == [(f"{PLAIN}good</think>", "=4"), (f"{PLAIN}bad</think>", "=4")]
    assert [row.reward for row in rows] == pytest.approx([-1.4142, -4.2426, None, None], abs=1e-4)
    charged = step(dataclasses.replace(dro, length_weight=1), texts)[0].rows
    assert [a.reward - b.reward for a, b in zip(rows[:2], charged, strict=False)] == pytest.approx([0.5, 1])
    assert not trained(step(dataclasses.replace(dro, min_spread=2), texts)[0])
    assert method("dro_r3", rater="periodic").snapshots()["rater"].every == 10


RATINGS = {"4": -14.0, "1": -21.0, "2": -23.0, "3": -18.0}


def test_lasers_worked_check_and_its_token_stands_outside_the_policy_loss():
    laser = method("laser", score_constant=-23, score_weight=1)
    rows, (policy, own) = step(laser, list(RATINGS), temperature=0.5)[0].rows, laser.terms(Rollout())
    assert [row.weights["self_score"] for row in rows] == pytest.approx([2, 2 / 3, 2 / 3, 2 / 3])
    assert taught_text(rows[0]) == "4<|end|>" and rows[0].temperature.tolist() == [0.5, 0.5, 1]
    assert token_weights(policy, rows, 0)[0].tolist() == [1 / 8, 1 / 8, 0]
    weights = np.stack(token_weights(own, rows, 0))
    extras = {name: np.stack([row.spread(row.extras[name]) for row in rows]) for name in own.extras}

    def loss(last):
        return (weights * own.loss(TokenValues(jnp.outer(last, jnp.ones(3)), *[None] * 7, extras))).sum()

    value, gradient = jax.value_and_grad(loss)(jnp.array([*RATINGS.values()]))
    assert_allclose([value, *gradient], [0.05333, -0.01, 0.00667, 0, 0.01667], atol=1e-5)
    cut = step(laser, ["4", "1", "2..."])[0].rows
    assert [own.sum() for own in token_weights(own, cut, 0)] == pytest.approx([1 / 3, 1 / 3, 0])


def test_laser_mixes_its_score_into_the_advantage_after_the_warm_up(monkeypatch):
    score_by(monkeypatch, lambda _, reply: RATINGS[reply[0]])
    laser, by_reward = method("laser", score_constant=-23, mix_from=1), np.array([1.5, -0.5, -0.5, -0.5])
    assert_allclose(credits(step(laser, list(RATINGS))[0].rows), by_reward)
    expected = 0.9 * by_reward + 0.1 * losses.group_advantages([0.9, 0.2, 0, 0.5], eps=0)
    assert_allclose(credits(step(laser, list(RATINGS), step=1)[0].rows), expected)
    assert not any(credits(step(laser, list("1112"), step=1)[0].rows))  # Their scores deviate by just 0.1.


def test_laser_measures_its_constant_and_chooses_the_best_of_n(monkeypatch):
    score_by(monkeypatch, lambda _, reply: RATINGS[reply[0]])
    assert step(method("laser"), list(RATINGS))[0].state == {"constant": -19}
    with pytest.raises(UserError, match=r"no score can exceed 0\.95"):
        step(method("laser", score_scale=0.05), list(RATINGS))
    actor = scripted(["1", "4", "1", "2", "1", "4..."])
    assert best_of_n(method("laser"), actor, actor.attempt([PROBLEM] * 2, 3)) == {"best_of_n": 0.5}


def test_a_teacher_can_learn_from_the_majority_and_never_sees_the_label():
    taught = method("self_distillation", reward="majority", teacher_sees=("right_sibling",), responses="wrong")
    rows = step(taught, ["7", "7", "4"])[0].rows
    assert [seen(row) for row in rows[:2]] == [None] * 2 and "\n7\n" in seen(rows[2]) and rows[2].notes["correct"]


@pytest.mark.parametrize(
    ("name", "options", "text"),
    [
        ("opsd", {"reward": "majority"}, "teacher_sees has reference"),
        ("sdar", {"reward": "majority", "annotator": "verifier"}, "annotator=verifier"),
        ("sdpo", {"reward": "reference"}, "no verifier to give feedback"),
        ("rlcsd", {"reward": "reference"}, "no answer is right or wrong"),
        ("ahpo", {"reward": "consistency"}, "no label may reach training"),
        ("ahpo", {"refills": 2}, "drops the groups"),
        ("srt", {"replay": "successes"}, "only within its group"),
        ("srt", {"replay": "buffer", "replay_from": "runs/a"}, "another kind"),
        ("dro_r3", {"budget": "knapsack"}, "no answer is right or wrong"),
        ("restrain", {"overlong_share": 0.2}, "votes set the advantages"),
        ("restrain", {"budget": "knapsack"}, "cannot reach method.min_votes"),
        ("laser", {"reward": "reference"}, "nothing to rate"),
        ("opsd", {"refills": 1}, "refills drops groups"),
        ("self_distillation", {"reward": "reference", "responses": "wrong"}, "taught alike"),
        ("grpo", {"replay_from": "runs/a"}, "needs a store"),
        ("rlep", {"replay": "buffer"}, "use grpo"),
        ("rloop", {"reward": "reference"}, "would keep none"),
    ],
)
def test_a_combination_that_makes_no_sense_is_refused_with_the_reason(name, options, text):
    with pytest.raises(UserError, match=text):
        METHODS[name](**options)


@pytest.mark.parametrize(
    ("name", "rollout"),
    [
        ("srt", {"group_size": 1}),
        ("covo", {"temperature": 0}),
        ("restrain", {"group_size": 2}),
        ("knapsack_rl", {"group_size": 2}),
    ],
)
def test_a_group_that_cannot_serve_its_method_is_refused(name, rollout):
    with pytest.raises(UserError, match="group"):
        METHODS[name]().terms(Rollout(**rollout))
