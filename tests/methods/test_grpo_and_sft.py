import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreflect import UserError
from jaxreflect.engine.terms import token_weights
from jaxreflect.methods import GRPO, Problem, Rollout, Verdict
from jaxreflect.methods.registry import METHODS
from jaxreflect.methods.sft import SFT
from tests.helpers import ROOT, scripted

PROBLEM = Problem("p", "2+2?", "4")


def test_advantages_compare_answers_within_their_group_only():
    actor = scripted(["4", "5", "6", "7", "4", "4", "4", "4"], group_size=4)
    rows = GRPO().collect(actor, [PROBLEM, PROBLEM], None).rows
    assert_allclose([row.advantages for row in rows], [1.4997, -0.4999, -0.4999, -0.4999, 0, 0, 0, 0], atol=1e-6)
    assert rows[0].tokens == actor.tokenizer.reply("4") and rows[0].context == actor.prompt(PROBLEM)


@pytest.mark.parametrize(("rule", "reward"), [("wrong", 0), ("grade", 1)])
def test_a_cut_off_answer_is_not_right_by_default(rule, reward):
    assert Rollout().cut_off == "wrong"
    rows = GRPO().collect(scripted(["4...", "4"], group_size=2, cut_off=rule), [PROBLEM], None).rows
    assert [row.reward for row in rows] == [reward, 1]


def test_an_unscored_answer_stays_out_of_baseline_and_loss():
    def verifier(responses):
        return [Verdict(score) for score in (1, 0, None)[: len(responses)]]

    def weighted(texts):
        rows = GRPO().collect(scripted(texts, verifier=verifier, group_size=len(texts)), [PROBLEM], None).rows
        weights = token_weights(GRPO().terms(Rollout())[0], rows, 0)
        return np.array([own * row.advantages for own, row in zip(weights, rows, strict=True)])

    assert_allclose(weighted(["a", "b", "c"]), [*weighted(["a", "b"]), [0, 0]])


def test_the_reference_is_kept_only_if_its_kl_is_on():
    assert GRPO().snapshots() == {} and len(GRPO().terms(Rollout())) == 1
    assert list(GRPO(kl_weight=0.1).snapshots()) == ["reference"]
    assert GRPO(kl_weight=0.1).terms(Rollout())[1].weight == 0.1


def test_a_sample_moved_to_another_context_loses_its_sampler_logprobs():
    [[sample]] = scripted(["4"]).sample([(1, 2)])
    assert sample.row().sampler_logprobs is not None
    assert sample.row(context=(3,)).sampler_logprobs is None


def test_sft_trains_on_the_reference_and_the_end_of_the_turn():
    actor = scripted()
    rows = SFT().collect(actor, [PROBLEM, Problem("q", "1+2?", "3", "So 3")], None).rows
    assert [actor.tokenizer.decode(row.tokens, special=True) for row in rows] == ["4<|end|>", "So 3<|end|>"]
    assert rows[0].context == actor.prompt(PROBLEM) and actor.drawn == []
    with pytest.raises(UserError, match="line 7 has neither"):
        SFT().check(actor, Problem("line 7", "2+2?"))


@pytest.mark.parametrize("name", METHODS)
def test_a_method_is_one_short_file(name):
    assert len((ROOT / f"{METHODS[name].__module__.replace('.', '/')}.py").read_text().splitlines()) <= 150


def test_replies_of_a_fixed_length_are_graded_and_special_tokens_cannot_hide():
    actor = scripted(["4...", "4<|user|>"], group_size=2, min_new_tokens=4, max_new_tokens=4)
    assert [row.reward for row in GRPO().collect(actor, [PROBLEM], None).rows] == [1, 0]


def test_a_cut_off_answer_is_wrong_whatever_its_score():
    [group] = scripted(["4...", "4"], group_size=2, cut_off_score=1.0).attempt([PROBLEM])
    assert [(verdict.score, verdict.correct) for verdict in group.verdicts] == [(1, False), (1, True)]
