"""Dynamic sampling, the replay buffer and the length penalties around a reflection paper's stages."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreflect
from jaxreflect.errors import UserError
from jaxreflect.methods import Problem, Rollout, Staged
from jaxreflect.methods.reflection.critique_grpo import CritiqueGRPO
from jaxreflect.methods.reflection.erl import ERL
from jaxreflect.methods.reflection.expo import ExPO
from jaxreflect.methods.reflection.r3l import R3L
from jaxreflect.methods.reflection.reflect_retry_reward import ReflectRetryReward
from jaxreflect.methods.reflection.sage import SAGE
from jaxreflect.methods.reflection_method import CombinationOptions, ReflectionMethod
from jaxreflect.methods.registry import METHODS
from jaxreflect.run.checks.idle_options import refuse_idle_options
from jaxreflect.run.monitoring.metrics import rollout_metrics, row_record
from jaxreflect.run.settings import resolve
from jaxreflect.tasks.environments.doors import Doors
from tests.guard.scripted import Scripted, config
from tests.helpers import scripted
from tests.methods.reflecting import PROBLEM, credits, step, trained, weights

OTHER = Problem("other", "R?", "6")
MENDED = ["3", "5"], ["Add.", "Guess."], ["4", "7"]  # For ERL: two failures, their reflections and their retries.


def refilled(method, *calls):
    """A step on one problem, with another to take its place."""
    actor = scripted(*calls, group_size=2, problems=[OTHER])
    collected = method.collect(actor, [PROBLEM], None)
    assert not actor.model.script
    return collected, actor


def test_a_group_that_all_failed_is_kept_if_a_retry_succeeds():
    collected, actor = refilled(ERL(refills=2), *MENDED)
    assert (actor.noted["refill/batches"], actor.noted["refill/filled"]) == (0, 1)
    assert len(trained(collected)) == 8


@pytest.mark.parametrize(
    "method, calls",
    [
        (ERL(refills=2, kl_weight=0.1), [["4", "4"]]),
        (CritiqueGRPO(refills=2, entropy_weight=0.1), [["3", "5"], ["3", "5"]]),
    ],
)
def test_a_problem_that_only_a_regulariser_trains_is_replaced(method, calls):
    second = [["6", "1"], *([["Add."], ["6"]] if isinstance(method, ERL) else [])]
    collected, actor = refilled(method, *calls, *second)
    assert actor.noted["refill/batches"] == 1 and method.picks_problems
    assert {(row.notes["problem"], row.group) for row in collected.rows} == {("other", 0), ("p", 1)}
    assert {row.notes["problem"] for row in trained(collected)} == {"other"}


def test_a_refill_sees_the_state_that_the_batch_before_left_and_the_metrics_are_means():
    method = SAGE(refills=1, levels_from="history", max_accuracy=None)
    actor = scripted(["3", "5"], ["Add."], ["4", "5"], group_size=2, problems=[PROBLEM])
    collected = method.collect(actor, [PROBLEM], None)
    assert [row.role for row in trained(collected)] == ["hinted", "hinted"] and collected.state == {"p": 1}
    assert [actor.noted[name] for name in ("hint/fired", "hint/rescued", "flat_groups")] == [0.5, 1, 0.5]


def test_a_step_that_cannot_be_filled_trains_nothing():
    collected, actor = refilled(ERL(refills=1, replay="buffer"), ["4", "4"], ["6", "6"])
    assert len(collected.rows) == 4 and not trained(collected) and actor.noted["refill/filled"] == 0


def test_drawn_rows_reach_the_terms_of_their_roles_and_are_no_fresh_attempts():
    method, actor = ERL(replay="buffer", reuse=8, distils="paper"), scripted(*MENDED, group_size=2)
    collected = method.collect(actor, [PROBLEM], None)
    drawn = trained(collected)
    assert len(drawn) == 64 and all(row.replayed for row in drawn)
    for term, roles in {"policy": {"reflection", "retry"}, "distilled": {"distilled"}}.items():
        assert {row.role for row, weight in zip(drawn, weights(method, drawn, term), strict=True) if weight} == roles
    fresh = [row for row in collected.rows if not row.replayed]
    for name in ("reward", "first_accuracy", "length", "cut_off", "entropy"):
        assert rollout_metrics(collected.rows, actor)[name] == rollout_metrics(fresh, actor)[name]
    records = [row_record(row, actor.tokenizer) for row in drawn]
    assert [(record["role"], record["stage"]) for record in records] == [("replay", row.role) for row in drawn]


def test_the_papers_state_is_wrapped_only_beside_a_buffer():
    assert step(ERL(refills=1, overlong_share=0.5), *MENDED)[0].state == "Add."
    method = ERL(replay="buffer")
    first = step(method, *MENDED)[0]
    second, seen = step(method, *MENDED, state=first.state)
    assert "Advice that helped before:\nAdd." in seen[1][0] and len(second.state["buffer"]) == 16


def test_each_stage_is_charged_against_its_own_limit():
    method = ERL(overlong_share=0.5, reflection_tokens=8, advantage_scale="none")
    actor = scripted(["3", "5"], ["abcdef", "a"], ["4", "4" + " " * 13], group_size=2, max_new_tokens=16)
    collected = method.collect(actor, [PROBLEM], None)
    # With its last token the long reflection has 7 of 8, and the long retry 15 of 16.
    assert_allclose([row.reward for row in trained(collected, "reflection", "retry")], [0.25, 1, 1, 0.125])
    assert_allclose(credits(trained(collected, "distilled")), [1, 0.125])
    assert actor.noted["charges/overlong"] == pytest.approx((0.75 + 2 * 0.875) / 8)


def test_the_penalty_comes_off_the_top_advantage_of_r3l():
    collected, _ = step(R3L(overlong_share=1.0), ["4"], ["<perfect>"], group_size=2, max_new_tokens=8)
    assert_allclose(credits(trained(collected, "episode")), [0.75])


@pytest.mark.contract
@pytest.mark.parametrize("key", ["brevity_weight", "overlong_share"])
@pytest.mark.parametrize("name", [name for name, method in METHODS.items() if issubclass(method, ReflectionMethod)])
def test_a_length_penalty_changes_the_advantages_of_every_paper(name, key, monkeypatch):
    def advantages(weight):
        trainer = Scripted(config(name, **{f"method.{key}": weight}), monkeypatch, rough=True)
        return [round(np.sum(row.advantages), 6) for _ in range(3) for row in trainer.step()[0] if row.covered.any()]

    assert advantages(0.0) != advantages(0.99)


@pytest.mark.parametrize("method", [ERL(overlong_share=0.2), R3L(overlong_share=0.2, turns=1)])
def test_the_overlong_penalty_is_refused_in_an_environment(method):
    with pytest.raises(UserError, match=r"overlong_share=0.2 is for single replies"):
        method.check_environment(Rollout(), Doors)


def test_choices_that_could_not_act_are_refused():
    with pytest.raises(UserError, match="Every problem learns from its explanation"):
        ExPO(refills=1)
    with pytest.raises(UserError, match="advantage_shift every problem has a gradient"):
        ReflectRetryReward(refills=1, advantage_shift=0.1)
    with pytest.raises(UserError, match=r"does nothing without method.replay=buffer"):
        refuse_idle_options([resolve(jaxreflect.load_config("lab:erl", {"method.success_share": 0.5}))])


@pytest.mark.parametrize("spec", ["lab:erl", "lab_agents:r3l"])
def test_the_lab_leaves_these_keys_at_their_defaults_so_that_a_run_from_before_them_resumes(spec):
    defaults = dataclasses.asdict(CombinationOptions())
    assert {key: jaxreflect.load_config(spec).method[key] for key in defaults} == defaults


def test_a_subclass_of_staged_may_use_these_names_for_itself():
    added = {field.name for field in dataclasses.fields(ReflectionMethod)} - {
        f.name for f in dataclasses.fields(Staged)
    }
    assert added == {"refills", "replay", "buffer_size", "reuse", "success_share", "overlong_share"}


def test_a_config_for_another_family_does_not_switch_them_on(tmp_path, caplog):
    file = tmp_path / "config.py"
    file.write_text("def get_config():\n    return {'method': {'refills': 2, 'replay': 'successes', 'clip_low': 0.1}}")
    method = jaxreflect.load_config(f"{file}:erl").method
    assert (method.refills, method.replay, method.clip_low) == (0, "none", 0.1)
    assert "Leaving out method.refills" in caplog.text
