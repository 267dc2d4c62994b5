"""ERL, R3L, Critique-GRPO, SAGE and ExPO: their worked checks, and what makes each that method."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreflect
from jaxreflect.errors import UserError
from jaxreflect.methods import GRPO, Problem, Rollout
from jaxreflect.methods.reflection.critique_grpo import CritiqueGRPO
from jaxreflect.methods.reflection.erl import ERL
from jaxreflect.methods.reflection.expo import ExPO
from jaxreflect.methods.reflection.r3l import R3L
from jaxreflect.methods.reflection.sage import SAGE
from jaxreflect.run.settings import resolve
from tests.helpers import scripted
from tests.methods.reflecting import PLAIN, PROBLEM, credits, shown, step, taught_text, trained, weights
from tests.methods.teaching import loss_and_gradient

ERL_CALLS = ["4", "5", "6", "7"], ["ADD", "b", "c"], ["4", "8", "9"]
BRIEF_ERL = ERL(reflect_prompt="{feedback} Why?", advantage_ddof=0, advantage_eps=0, kl_weight=0)


def test_erl_has_four_kinds_of_row_and_distils_the_success_without_its_reflection():
    collected, (_, reflecting, retrying) = step(BRIEF_ERL, *ERL_CALLS)
    assert [len(trained(collected, role)) for role in ("attempt", "reflection", "retry")] == [4, 3, 3]
    for role in ("reflection", "retry"):
        assert_allclose(credits(trained(collected, role)), [1.4142, -0.7071, -0.7071], atol=1e-4)
    [distilled] = [row for row in trained(collected, "distilled") if row.advantages]
    assert (shown(distilled.context), taught_text(distilled), distilled.advantages) == (PLAIN, "4<|end|>", 1)
    assert distilled.sampler_logprobs is None and trained(collected, "retry")[0].sampler_logprobs is not None
    assert reflecting[0] == PLAIN + "5<|end|><|user|>That is not the expected answer. Why?<|end|><|assistant|>"
    assert retrying[0] == "<|user|>Q?\n\nAdvice:\nADD<|end|><|assistant|>"


def test_erls_memory_is_the_last_reflection_that_worked_and_only_reflections_see_it():
    assert step(BRIEF_ERL, *ERL_CALLS, state="OLD")[0].state == "ADD"
    collected, seen = step(BRIEF_ERL, ["5"], ["no use"], ["6"], state="OLD")
    assert collected.state == "OLD" and ["OLD" in own[0] for own in seen] == [False, True, False]
    unfinished = step(BRIEF_ERL, ["5"], ["<think>It is 4..."], ["4"], state="OLD")[0]
    assert (unfinished.state, unfinished.metrics["reflection/failed"]) == ("OLD", 1)
    for memory in ("paper", "off"):
        assert step(dataclasses.replace(BRIEF_ERL, memory=memory), *ERL_CALLS)[0].state == ""


def test_erl_distils_by_likelihood_as_the_paper_writes_and_can_reflect_on_successes():
    method = dataclasses.replace(BRIEF_ERL, distils="paper")
    rows = trained(step(method, *ERL_CALLS)[0])
    assert_allclose(weights(method, rows, "distilled"), [0] * 10 + [1 / 3, 0, 0])
    assert_allclose(weights(method, rows, "policy"), [0.1] * 10 + [0] * 3)
    assert len(step(BRIEF_ERL, ["4", "4"])[0].rows) == 2
    assert len(trained(step(ERL(reflects_on="all"), ["4"], ["fine"], ["4"])[0], "reflection")) == 1


BRIEF_R3L = R3L(retry_prompt="Again.", reflect_prompt="Why?")
FROM_SECOND = "<turn>2</turn><advice>ADD</advice>"


def test_r3l_retries_from_the_pivot_and_masks_what_came_before_in_both_episodes():
    collected, seen = step(BRIEF_R3L, ["5"], ["6"], ["7"], [FROM_SECOND], ["8"], ["4"], group_size=2)
    [base], [distilled], [advised] = (trained(collected, role) for role in ("episode", "distilled", "retry"))
    assert [taught_text(own) for own in (base, distilled)] == ["6<|end|>7<|end|>", "8<|end|>4<|end|>"]
    again = "<|end|><|user|>Again.<|end|><|assistant|>"
    assert shown(distilled.context + distilled.tokens) == f"{PLAIN}5{again}8{again}4<|end|>"
    assert seen[4] == [f"{PLAIN}5<|end|><|user|>Again.\n\nAdvice: ADD<|end|><|assistant|>"]
    assert "ADD" in shown(advised.tokens) and taught_text(advised) == taught_text(distilled)
    assert credits([base, distilled, advised, *trained(collected, "reflection")]) == [-0.5, 1, 1, 1]
    assert distilled.sampler_logprobs is None and base.sampler_logprobs is not None


@pytest.mark.parametrize(
    ("answer", "reflection", "imitated", "unread"),
    [
        ("4", "<perfect>", True, 0),
        ("5", "<perfect>", False, 0),
        ("5", "Add them.", False, 1),
        ("5", FROM_SECOND, False, 1),
        ("5", "<turn>0</turn><advice>ADD</advice>", False, 1),
    ],
)
def test_r3ls_gate_is_its_own_verdict(answer, reflection, imitated, unread):
    collected, _ = step(R3L(turns=1), [answer], [reflection], group_size=2)
    assert (bool(trained(collected, "reflection")), collected.metrics["reflection/failed"]) == (imitated, unread)


def test_r3l_imitates_no_retry_that_only_equals_its_base_and_has_no_ratio():
    method, redo = R3L(turns=1), "<turn>1</turn><advice>ADD</advice>"
    rows = trained(step(method, ["4"], [redo], ["4"], group_size=2)[0])
    assert [(row.role, row.advantages, shown(row.context)) for row in rows] == [
        ("episode", 1, PLAIN),
        ("distilled", 1, PLAIN),
    ]
    for old in (0.2, 0.01):
        loss, gradient = loss_and_gradient(method, rows, old=old)
        assert loss == pytest.approx(-0.5 * np.log(0.2)) and gradient[0, 0, 0] == pytest.approx(-0.5 * 0.8 / 4)


def test_the_shipped_config_puts_arlcps_penalty_on_r3l():
    method = resolve(jaxreflect.load_config("brief_r3l")).method
    assert type(method) is R3L
    answers, verdicts = ["wait, hmm</think>4", "</think>4", "5"], ["Correct."] * 3
    wordy, brief, wrong = credits(trained(step(method, answers, verdicts, group_size=6)[0], "episode"))
    assert 1 > brief > wordy > 0.8 and wrong < 0
    unpenalised = step(dataclasses.replace(method, brevity_weight=0), answers, verdicts, group_size=6)[0]
    assert credits(trained(unpenalised, "episode"))[:2] == [1, 1]


def test_critique_grpo_puts_the_first_right_refinement_into_the_group_under_the_plain_prompt():
    method = CritiqueGRPO()
    collected, (_, refining) = step(method, ["5"] * 8, ["6", " 4", "4", *"66666"])
    rows = trained(collected)
    assert_allclose(credits(rows), [-0.125] * 7 + [0.875])
    assert (rows[-1].role, shown(rows[-1].context), taught_text(rows[-1])) == ("refinement", PLAIN, " 4<|end|>")
    assert rows[-1].sampler_logprobs is None and "The right answer is 4." in refining[0]
    assert_allclose(weights(method, rows, "policy"), [1 / 80] * 7 + [0])
    assert_allclose(weights(method, rows, "shaped"), [0] * 7 + [1 / 80])
    assert sum(row.role == "attempt" for row in collected.rows) == 8 and collected.metrics["flat_groups"] == 0


def test_critique_grpo_refines_failed_groups_or_all_and_adds_an_entropy_bonus():
    assert len(trained(step(CritiqueGRPO(), ["4", "5"])[0], "attempt")) == 2
    assert trained(step(CritiqueGRPO(refines="always"), ["4", "5"], ["6", "7"])[0], "refinement")
    assert not any(credits(step(CritiqueGRPO(places=2), ["5", "5"], ["6", "4"])[0].rows))
    method = CritiqueGRPO(aggregation="token_mean")
    loss, gradient = loss_and_gradient(method, step(method, ["4", "4"])[0].rows)
    assert loss == pytest.approx(-0.001 * 1.029653) and gradient[0, 0, 0] < 0 < gradient[0, 0, 1]
    with pytest.raises(UserError, match="at most rollout"):
        CritiqueGRPO(places=9).terms(Rollout())


def test_a_written_critique_comes_from_the_critic_and_none_at_inference_has_the_answer():
    method = CritiqueGRPO(critique="written", critic_model="critic", refine_prompt="{critique}")
    actor = scripted(["5"], ["Carry the one."], ["4"], ["5"], ["4"], group_size=1)
    actor = dataclasses.replace(actor, others={"critic": actor.model})
    method.collect(actor, [PROBLEM], None)
    assert "Reference:\n4" in actor.model.seen[1][0] and "<|user|>Carry the one.<|end|>" in actor.model.seen[2][0]
    method.second_attempts(actor, actor.attempt([PROBLEM])[0].members)
    assert actor.model.seen[4] == [PLAIN + "5<|end|><|user|>That answer was wrong.<|end|><|assistant|>"]


def test_sage_raises_the_level_until_one_is_right_and_keeps_the_hint_in_context():
    collected, seen = step(SAGE(), ["5", "6", "7"], ["h1"], ["5", "6", "7"], ["h2"], ["4", "4", "7"])
    rows = trained(collected)
    assert {shown(row.context) for row in rows} == {"<|user|>Q?\n\nHint: h2<|end|><|assistant|>"}
    assert [row.reward for row in rows] == [1, 1, 0] and all(row.sampler_logprobs is not None for row in rows)
    assert "level 2 for" in seen[3][0] and "Solution:\n4" in seen[3][0]
    assert (
        collected.metrics == {"hint/fired": 1, "hint/level": 2, "hint/rescued": 1, "reflection/failed": 0}
        and len(collected.rows) == 11
    )


def test_sage_is_grpo_where_a_group_has_a_success_and_stops_at_its_last_level():
    ours, theirs = (step(method, ["4", "5"])[0].rows for method in (SAGE(), GRPO(clip_high=0.28)))
    assert list(map(repr, ours)) == list(map(repr, theirs)) and SAGE().terms(Rollout()) == GRPO(clip_high=0.28).terms(
        Rollout()
    )
    assert step(SAGE(levels=1), ["5", "5"], ["h"], ["5", "5"])[0].metrics["hint/rescued"] == 0
    assert step(SAGE(), ["5", "5"], verifier="unscored")[0].metrics["hint/fired"] == 0


def test_sages_light_variant_keeps_a_level_for_each_problem():
    method = SAGE(levels_from="history", levels=2, min_accuracy=0.35, max_accuracy=None)
    assert step(method, ["4", "5", "6"])[0].state == {"p": 1} and not step(method, ["4", "5"])[0].state
    assert step(method, ["h"], ["4", "5"], state={"p": 1}, group_size=2)[0].state == {"p": 1}
    assert step(method, ["h"], ["5", "5"], state={"p": 2}, group_size=2)[0].state == {"p": 2}


def test_expo_teaches_its_explanation_and_the_answer_without_the_answer_in_the_prompt():
    method = ExPO(conclusion="={answer}", explanation_end="</think>")
    collected, (_, explaining) = step(method, ["5", "6"], ["2+2</think>7..."])
    [row] = trained(collected, "explanation")
    assert (shown(row.context), taught_text(row), row.sampler_logprobs) == (PLAIN, "2+2</think>=4<|end|>", None)
    assert "The answer is 4." in explaining[0] and not any(credits(collected.rows))
    assert (
        taught_text(trained(step(method, ["5", "6"], ["2+2</think>4"])[0], "explanation")[0]) == "2+2</think>4<|end|>"
    )
    for own, text in ((method, "2+2..."), (ExPO(explanations="right"), "7")):
        assert not trained(step(own, ["5", "6"], [text])[0], "explanation")


def test_expos_loss_on_a_group_that_all_failed_and_without_its_weight():
    method = ExPO(conclusion="{answer}", hold_steps=1, decay_steps=2)
    rows = step(method, ["5", "6"], [""])[0].rows
    loss, gradient = loss_and_gradient(method, rows, student=np.array([[0.5, 0.25, 0.25], [0.25, 0.5, 0.25]]))
    assert loss == pytest.approx(0.0832, abs=1e-4) and not gradient[:2].any()
    assert_allclose(gradient[2, :, 0], [-0.04 * 0.5, -0.04 * 0.75], rtol=1e-5)
    assert weights(method, rows, "explanation", step=2)[2] == pytest.approx(0.02)
    assert len(step(method, ["4", "6"], step=3)[0].rows) == 2
    assert credits(step(ExPO(explanation_weight=0), ["4", "6"])[0].rows) == credits(step(GRPO(), ["4", "6"])[0].rows)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"name": "erl", "reflection_prompt": "Think."}, "must contain {reflection}"),
        ({"name": "score", "recheck_prompt": "{feedback}"}, "feedback"),
        ({"name": "r3l", "reflection_pattern": "("}, "no regular expression"),
        ({"name": "r3l", "reflection_pattern": ".*"}, "must have the group"),
        ({"name": "critique_grpo", "critique": "written"}, "go together"),
        ({"name": "srpo", "reflection_tag": "<r>"}, "without brackets"),
        ({"name": "grpo", "cue_limits": "1"}, "one more entry"),
    ],
)
def test_bad_options_are_refused(method, message):
    with pytest.raises(UserError, match=message):
        resolve({"method": method})


def test_what_a_later_stage_would_lack_is_found_before_training():
    actor = scripted(verifier="unscored", max_new_tokens=8)
    for method in (ExPO(), SAGE(), CritiqueGRPO()):
        with pytest.raises(UserError, match="answer"):
            method.check(actor, Problem("p", "Q?"))
    with pytest.raises(UserError, match=r"its reflection may take \d+ tokens"):
        ERL(reflection_tokens=1000).check(actor, PROBLEM)
