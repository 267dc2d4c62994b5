"""What makes each method that method. The formulas' own worked checks are in tests/losses/test_teaching.py."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreflect
from jaxreflect.engine import learner
from jaxreflect.engine.batches import plan_work
from jaxreflect.engine.terms import token_weights
from jaxreflect.methods import GRPO, Rollout, SelfDistillation, Verdict
from jaxreflect.methods.registry import METHODS
from jaxreflect.rollout.actor import Actor
from jaxreflect.run.settings import resolve
from tests.helpers import scripted
from tests.methods.teaching import PROBLEM, P, Q, collect, loss_and_gradient, seen

OPSD, SDPO, SDAR, RLCSD, DISTIL, SEED, DRIFT, EXPERIENTIAL, FAILED_OPD = (
    METHODS[name] for name in ("opsd", "sdpo", "sdar", "rlcsd", "distil", "seed", "drift", "experiential", "failed_opd")
)
SCORE = np.eye(3)[0] - P  # The gradient of the sampled token's log-probability.
ADVANTAGE = 0.5 / (0.5**0.5 + 1e-4)  # Of the right one of two responses.


def scoring(*scores):
    """A verifier that gives no feedback."""
    return lambda responses: [Verdict(score) for score in scores]


def test_opsd_teaches_every_token_from_the_reference_whatever_the_reward():
    for scores in ((1, 0), (0, 0), (None, None)):
        rows = collect(OPSD(), verifier=scoring(*scores)).rows
        loss, gradient = loss_and_gradient(OPSD(), rows)
        assert all("abc" in seen(row) for row in rows) and np.ptp(gradient, axis=(0, 1)).max() == 0
        assert_allclose(loss, 0.091121, atol=1e-6)
    later = OPSD(divergence="forward", vocabulary_clip=0.05)
    assert_allclose(loss_and_gradient(later, rows)[0], -0.213109, atol=1e-6)
    assert OPSD().snapshots()["teacher"] == jaxreflect.methods.Snapshot()


def test_opsd_with_equal_weights_and_no_hint_learns_nothing(tiny):
    method = OPSD(teacher_sees=("nothing",))
    work = plan_work(collect(method).rows, method.terms(Rollout()), 0, 8, 1)
    total, [report] = learner.total_gradient(tiny.programs, {**tiny.weights, "teacher": tiny.weights["policy"]}, work)
    assert abs(report.losses["loss/distillation"]) < 1e-6 and tiny.programs.norm(total) < 1e-6


@pytest.mark.parametrize(("scores", "mask"), [((1, 0, 0), [0, 1, 1]), ((1, 1, 0), [1, 1, 1]), ((0, 0, 0), [0, 0, 0])])
def test_sdpo_trains_the_responses_with_another_right_one_and_counts_the_rest_as_0(scores, mask):
    rows = collect(SDPO(), ("abc", "def", "xyz"), verifier=scoring(*scores)).rows
    loss, gradient = loss_and_gradient(SDPO(), rows)
    assert gradient.any((1, 2)).tolist() == mask
    assert_allclose(loss, 0.091121 * np.mean(mask), atol=1e-6)


def test_sdpo_prefers_a_sibling_to_feedback_and_never_shows_a_response_itself():
    right, wrong = map(seen, collect(SDPO(), ("<think>secret</think>abc", "xyz")).rows)
    assert "Correct." in right and "abc" not in right
    assert "abc" in wrong and not any(text in wrong for text in ("secret", "xyz", "expected"))
    assert "not the expected" in seen(collect(SDPO(), ("uvw", "xyz")).rows[0])


@pytest.mark.parametrize(("old", "factor"), [(0.2, 1), (0.4, 0.5), (0.05, 2)])
def test_sdpo_weights_later_updates_by_the_capped_ratio(old, factor):
    method = SDPO(divergence="reverse", top_k=1)
    assert_allclose(loss_and_gradient(method, collect(method).rows, old=old)[0], 0.087177 * factor, atol=1e-6)
    assert method.snapshots()["teacher"].rate == 0.05


@pytest.mark.parametrize(("future", "later"), [("mean", [1, 1, 1, 0]), ("sum", [3, 2, 1, 0]), ("off", [0] * 4)])
def test_distil_charges_a_token_with_what_follows_it(future, later):
    method = DISTIL(future_cost=future)
    _, gradient = loss_and_gradient(method, collect(method).rows)
    assert_allclose(8 * gradient[1], P - Q + 1.294004 * np.outer(later, SCORE), atol=1e-5)


@pytest.mark.parametrize(("teacher", "gate"), [(P, 0.5), ([0.3, 0.3, 0.4], 0.883636), ([0.01, 0.49, 0.5], 0)])
def test_sdar_adds_a_pull_that_never_lowers_a_token(teacher, gate):
    method = SDAR(kl_weight=0)
    rows = collect(method).rows
    _, gradient = loss_and_gradient(method, rows, teacher=np.array(teacher))
    assert "Spell it." in seen(rows[0]) and not method.snapshots()
    assert_allclose(8 * gradient[:, 0], -np.outer(np.array([ADVANTAGE, -ADVANTAGE]) + 0.01 * gate, SCORE), atol=1e-6)


def test_seed_is_sdar_with_a_skill_that_it_wrote_about_each_response():
    method, given = SEED(kl_weight=0, advice_prompt="{advice}"), SDAR(kl_weight=0, skill_prompt="{skill}")
    actor = scripted(["abc", "xyz"], ["<advice>Spell it.</advice>"] * 2, group_size=2)
    rows, theirs = method.collect(actor, [PROBLEM], None).rows, collect(given).rows
    assert [row.contexts for row in rows] == [row.contexts for row in theirs] and len(rows) == 2
    assert all(
        np.array_equal(*pair)
        for pair in zip(loss_and_gradient(method, rows), loss_and_gradient(given, theirs), strict=True)
    )
    right, wrong = actor.model.seen[1]
    assert "abc" in right and "was right" in right and "xyz" in wrong and "abc" not in wrong


def test_experiential_learns_from_advice_alone_and_trains_on_without_it():
    method = EXPERIENTIAL(top_k=2)
    rows = collect(method, ("abc", "xyz"), ["Score 3. <advice>Spell it.</advice>", "Score 1."]).rows
    loss, gradient = loss_and_gradient(method, rows)
    assert "Spell it." in seen(rows[0]) and "Score" not in seen(rows[0]) and seen(rows[1]) == "Q?"
    assert_allclose(loss, 0.584996, atol=1e-6)
    assert np.array_equal(*gradient)


def test_failed_opd_shifts_only_failures_even_in_a_flat_group():
    method, student, teacher = FAILED_OPD(), np.array([0.5, 0.25, 0.25]), np.array([0.1, 0.6, 0.3])
    right, wrong = collect(method).rows
    assert seen(right) is None and seen(wrong) == "Q?"
    for advantage, shifted in ((-0.5, -0.580472), (0, -0.080472)):
        rows = [right.replace(advantages=0.5), wrong.replace(advantages=advantage)]
        _, gradient = loss_and_gradient(method, rows, student=student, teacher=teacher)
        assert_allclose(8 * gradient[:, 0], -np.outer([0.5, shifted], np.eye(3)[0] - student), atol=1e-6)


def contrasted(monkeypatch, texts, style=0.0, **options):
    """A first token gets 0.2 under the right hint, and 0.3 or 0.5 under wrong ones. The rest get the same."""
    asked = []

    def score(actor, contexts, continuations, weights):
        asked.extend(
            zip(map(actor.tokenizer.decode, contexts), map(actor.tokenizer.decode, continuations), strict=True)
        )
        chances = [{"abc": 0.2, "xyz": 0.3}.get(context[-3:], 0.5) for context, _ in asked]
        return [np.log([own, 0.9, 0.9, 0.9]) + style for own in chances]

    monkeypatch.setattr(Actor, "score", score)
    return collect(RLCSD(solution_prompt="{solution}", **options), texts), asked


def test_rlcsd_shifts_where_hints_differ_and_gives_each_kind_of_token_its_own_mean(monkeypatch):
    texts = ("abc", "abc", "xyz", "uvw")
    collected, asked = contrasted(monkeypatch, texts, selected_weight=2.0)
    plain, rows = collect(GRPO(), texts).rows[0].advantages, collected.rows
    assert [context for context, own in asked if own == "xyz"] == ["Q?\n\nabc", "Q?\n\nuvw"]
    assert_allclose(rows[0].notes["gaps"]["contrast"], [-0.693147, 0, 0, 0], atol=1e-6)
    assert_allclose(
        [rows[0].advantages, rows[2].advantages], [[plain - 0.5, *[plain] * 3], [-plain - 0.5, *[-plain] * 3]]
    )
    assert_allclose(token_weights(RLCSD().terms(Rollout())[0], rows, 0), [[2 / 4, *[1 / 12] * 3]] * 4, rtol=1e-6)
    assert collected.metrics["contrast/selected"] == 0.25
    restyled = contrasted(monkeypatch, texts, style=-3.0)[0].rows
    assert_allclose([row.advantages for row in restyled], [row.advantages for row in rows])


@pytest.mark.parametrize(
    ("texts", "kept"),
    [(("abc", "xyz", "uvw"), [0, 1, 1]), (("abc", "abc", "   "), [0, 0, 0]), (("xyz", "uvw"), [0, 0])],
)
def test_rlcsd_drops_a_response_without_both_kinds_of_hint(monkeypatch, texts, kept):
    collected = contrasted(monkeypatch, texts)[0]
    assert [row.mask for row in collected.rows] == kept and collected.metrics["teacher/taught"] == np.mean(kept)
    assert collected.metrics["flat_groups"] == ("abc" not in texts)


def test_rlcsd_needs_a_solution_to_contrast():
    with pytest.raises(jaxreflect.UserError, match="wrong solutions against a right one"):
        RLCSD(teacher_sees=("right_sibling", "nothing"))


def test_drift_routes_a_first_visit_with_one_success_in_eight():
    method = DRIFT(distill_only_steps=0)
    collected = collect(method, ("abc", *["xyz"] * 7))
    level = method.difficulty(collected.state["histories"]["p"])
    assert_allclose(level, [0.347141, 0.640481, 0.012378], atol=1e-6)
    assert_allclose([level.distillation_weight, level.policy_weight], [0.351473, 0.745243], atol=1e-6)
    _, gradient = loss_and_gradient(method, collected.rows)
    _, distilled = loss_and_gradient(SDPO(), collect(SDPO(), ("abc", *["xyz"] * 7)).rows)
    assert_allclose(gradient[1:], 0.351473 * distilled[1:], atol=1e-7)
    assert_allclose(32 * gradient[0, 0], -collected.rows[0].advantages * SCORE, atol=1e-5)  # It has no demonstration.


def test_drift_pays_a_right_response_more_where_it_leads_its_teacher():
    method, lower = DRIFT(distill_only_steps=0, rhythm_window=0), 0.2 * np.exp(-0.5)
    collected = collect(method, ("abc", "abc", "xyz"))
    level = method.difficulty(collected.state["histories"]["p"])
    _, gradient = loss_and_gradient(method, collected.rows, teacher=np.array([lower, 0.5, 0.5 - lower]))
    weight = level.policy_weight * (1 + level.mid * 0.349859)
    assert_allclose(12 * gradient[0, 0], -weight * collected.rows[0].advantages * SCORE, atol=1e-5)


def test_drift_begins_as_sdpo_and_remembers_successes_and_fading_counts():
    first = collect(DRIFT(), ("abc", "xyz"))
    theirs = collect(SDPO(teacher_sees=("right_sibling",)))
    assert np.array_equal(loss_and_gradient(DRIFT(), first.rows)[1], loss_and_gradient(SDPO(), theirs.rows)[1])
    later = collect(DRIFT(), ("uvw", "xyz"), step=2, state=first.state)
    assert all("abc" in seen(row) for row in later.rows) and later.metrics["teacher/stored_success"] == 1
    assert_allclose(later.state["histories"]["p"], [0.85**2, 0.85**2 + 2, 2])


@pytest.mark.parametrize("name", [name for name, own in METHODS.items() if hasattr(own, "distill_weight")])
def test_switched_off_each_is_grpo_and_keeps_no_teacher(name):
    rewarded = {"reward_weight": 1.0} if hasattr(METHODS[name], "reward_weight") else {}
    method = METHODS[name](distill_weight=0.0, **rewarded)
    grpo = GRPO(**{field.name: getattr(method, field.name) for field in dataclasses.fields(GRPO)})
    assert method.terms(Rollout()) == grpo.terms(Rollout()) and method.snapshots() == grpo.snapshots()
    assert np.array_equal(*(loss_and_gradient(own, collect(own).rows)[1] for own in (method, grpo)))


def test_most_papers_are_presets():
    for own in (OPSD, SDPO, SDAR, DISTIL, SEED, EXPERIENTIAL, FAILED_OPD):
        assert all(getattr(own, name) is getattr(SelfDistillation, name) for name in ("collect", "learn_from", "terms"))


@pytest.mark.contract
def test_sdpos_feedback_teacher_on_traces_spans_is_only_a_config(tmp_path):
    config = jaxreflect.load_config(
        "sdpo_on_spans", {"steps": 2, "mesh.fsdp": 1, "eval.problems": 0, "rollout.prompts": 2}
    )
    assert type(resolve(config).method) is METHODS["trace"]
    result = jaxreflect.train(config, tmp_path)
    assert all(line["error_spans/divergence"] > 0 and 0 < line["spans/coverage"] <= 0.25 for line in result.metrics)
    for row in jaxreflect.run.storage.directory.RunDirectory(tmp_path).read_rollouts("train", 1):
        assert (row["feedback"] in row["contexts"].get("teacher", "")) == ("spans" in row) <= (not row["correct"])
        if "spans" in row:
            [(start, end, _)] = row["spans"]
            assert set(np.flatnonzero(row["weights"]["error_spans"])) <= set(range(start, end))
