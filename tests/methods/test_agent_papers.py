"""The worked checks of the papers on agents' credit and on control between turns."""

import dataclasses
import math

import numpy as np
import pytest

import jaxreflect
from jaxreflect.methods import Problem, Rollout
from jaxreflect.methods.agents.rlvmr import tag_advantages
from jaxreflect.methods.agents.ssrl import format_score
from jaxreflect.methods.parts import stored_rows, turn_search
from jaxreflect.methods.registry import METHODS
from jaxreflect.rollout.episodes import episode_of
from jaxreflect.rollout.models import Model
from tests.methods import reflecting
from tests.methods.playing import by_turn, player, world
from tests.methods.reflecting import PROBLEM, shown, taught_text, trained
from tests.methods.roles import cast, close, of_role

SHOWN = Problem("p", "Q?", columns={"actions": ["b", "w 1"]})


def play(name, *calls, state=None, problem=None, step=0, group_size=None, rollout=(), **options):
    actor, problems = player(*calls, step=step, **dict(rollout), **({"group_size": group_size} if group_size else {}))
    model = dataclasses.replace(actor.model, weights=cast().model.weights)
    actor, problems = dataclasses.replace(actor, model=model), world().opened([problem]) if problem else problems
    collected = METHODS[name](**options).collect(actor, problems, state)
    assert not actor.model.script
    return collected, actor


def test_rubric_em_gives_each_stage_its_own_return_and_keeps_the_best_reflection():
    method = METHODS["rubric_em"](stages=2, stage_pattern="[ab]+", reflections=2)
    actor = cast(["a.b"] * 3, ["9", "2", "3", "8", "3", "2"], ["no", "yes"], ["1", "7"], group_size=3, max_new_tokens=8)
    collected = method.collect(actor, [PROBLEM], None)
    by_token = np.array(of_role(collected.rows, "attempt", "advantages"))
    close(by_token[:, 0], [0.9997, 0, -0.9997])
    close(by_token[:, 2], [-0.5772, 1.1544, -0.5772])
    assert not by_token[:, 1].any() and collected.state == {"p": "yes"}
    close(of_role(collected.rows, "reflection", "advantages"), [-0.7069, 0.7069])

    later = cast(["x"] * 2, ["c", "d"], ["0", "0"], group_size=2, max_new_tokens=8)
    assert method.collect(later, [PROBLEM], collected.state).state == {"p": "yes"}
    assert later.model.seen[0][0].endswith("earlier attempt: yes<|end|><|assistant|>")


@pytest.mark.parametrize(("scores", "lifted"), [([1, 1], [True, True]), ([1, 0, 0.5], [False, False, True])])
def test_d_core_pays_entropy_only_where_the_advantage_is_zero(scores, lifted):
    actor = cast(["ab"] * len(scores), group_size=len(scores))
    [group] = actor.attempt([PROBLEM])
    samples = [dataclasses.replace(sample, entropies=np.array([0.2, 2, 6])) for sample in group.samples]
    group = jaxreflect.methods.Group(PROBLEM, samples, [*map(jaxreflect.methods.Verdict, scores)])
    for row, is_lifted in zip(METHODS["d_core"]().learn_from(actor, [group], {}).rows, lifted, strict=True):
        close(row.spread(row.advantages), [0.02, 0.2, 0.5] if is_lifted else [2 * row.reward - 1] * 3)


def test_webseer_discounts_each_further_submission():
    calls = ["w 1", "x 0", "x 0.1", "b"], ["x 0", "x 0.5", "b"], ["w 1", "b", "b"]
    collected, _ = play(
        "webseer", *calls, rollout={"max_turns": 3, "max_new_tokens": 999}, resubmit_prompt="Got {score}"
    )
    rows = sorted(collected.rows, key=lambda row: -row.reward)
    close([row.reward for row in rows], [1, 0.64, 0.4, 0])
    close([row.advantages for row in rows], [1.1664, 0.3095, -0.2619, -1.2140])
    assert "x 0.1<|end|><|user|>Got 0.1<" in shown(rows[2].tokens) and "Got" not in taught_text(rows[2])


def test_webseer_charges_for_the_last_stretch_of_the_limit():
    collected, _ = play("webseer", ["w 1.00000", "w 1"], rollout={"max_new_tokens": 16}, length_share=0.5)
    close(of_role(collected.rows, "attempt"), [0.75, 1])


def test_agent_r_splices_at_the_first_action_that_it_rates_bad():
    bounds = [turn_search.upper_bound(mean, visits, 5, 0.25) for mean, visits in ((0.5, 4), (0.4, 1))]
    close(bounds, [0.6586, 0.7172])
    actor, problems = player(["a", "a"], ["b", "e"], ["c", "w 1"], ["x"])
    bad, good = actor.attempt(problems)[0].members
    method = METHODS["agent_r"](admission="Oops")
    row = method._row(actor, 0, good, method.spliced(actor, bad, good, [False, True, False, False], None))
    said = [part.partition("<|end|>")[0] for part in shown(row.tokens).split("<|assistant|>")]
    assert said == ["a", "b", "c", "Oops", "e", "w 1"]
    assert taught_text(row) == "Oops<|end|>e<|end|>w 1<|end|>"


def test_agent_r_searches_from_the_best_open_node():
    calls = ["b", "c"], ["x", "w 1"], ["x", "x"], ["no"] * 2
    collected, actor = play("agent_r", *calls, simulations=2, children=2, admission="Oops", rating_tokens=4)
    assert actor.model.seen[2][0].endswith("c<|end|><|user|>c<|end|><|assistant|>")
    assert collected.metrics == {"revisions": 2} and len(trained(collected)) == 3


def test_early_experience_predicts_what_other_actions_lead_to_and_then_imitates():
    collected, actor = play("early_experience", ["b", "c", "d", "w 1", "e", "w 1"], problem=SHOWN, world_steps=1)
    assert actor.noted["alternatives"] == 3
    assert [shown(row.tokens)[15] for row in collected.rows] == ["b", "w", "c", "d", "e"]
    assert shown(collected.rows[-1].context).endswith("<|user|>b<|end|><|assistant|>e")
    later = METHODS["early_experience"](world_steps=1).collect(
        dataclasses.replace(actor, step=1), world().opened([SHOWN]), None
    )
    assert [*map(taught_text, later.rows)] == ["b<|end|>w 1<|end|>"]


def test_early_experience_learns_its_explanation_from_the_state_alone():
    options = {
        "learns": "reflection",
        "alternatives": 1,
        "explanation_tokens": 8,
        "explained_form": "{explanation}: {expert}",
    }
    collected, actor = play("early_experience", ["c", "w 1"], ["So"], problem=SHOWN, **options)
    assert "The action c leads to: c" in actor.model.seen[1][0]
    assert [*map(taught_text, collected.rows)] == ["b<|end|>w 1<|end|>", "So: b<|end|>"]
    assert collected.rows[1].context == collected.rows[0].context


def test_critical_training_pays_for_naming_the_experts_action():
    problem = Problem("p", "Q?", columns={"actions": ["b"]})
    calls = ["b", "c", "b", "b"], ["b", "d", "?", "cut..."]
    collected, actor = play("critical_training", *calls, problem=problem, rollout={"max_new_tokens": 400})
    close(of_role(collected.rows, "attempt"), [1, 0.1, 0, -0.5])
    close(of_role(collected.rows, "attempt", "advantages"), [1.3609, -0.0801, -0.2402, -1.0406])
    assert "1. b\n2. c" in actor.model.seen[1][0] or "1. c\n2. b" in actor.model.seen[1][0]


def test_ssrl_masks_the_results_and_scores_the_form():
    reply = "a" * 12 + "[" + "r" * 13 + "]" + "b" * 12
    collected, _ = reflecting.step(METHODS["ssrl"](result_pattern=r"\[.*\]"), [reply, "4"])
    assert (len(collected.rows[0].tokens), collected.rows[0].mask.sum()) == (40, 25)
    thought, query = "<think>t</think>", "<search>q</search><information>r</information>"
    texts = [thought + query + thought, thought + query + 2 * thought, thought + "<search>", 9 * thought]
    close([*map(format_score, texts)], [1, 0.6667, 0, 0])


@pytest.mark.parametrize(
    ("unaided", "step", "rewards"),
    [
        (["w 1", "w 1", "x", "b"], 1, [0.95, 0.95, 0.85, 0.1]),
        (["w 1", "x", "x", "b"], 1, [1, 1, 0.9, 0.1]),
        (["w 1", "w 1", "x", "b"], 0, [1, 1, 1, 0.1]),
    ],
)
def test_saas_charges_the_searches_beyond_the_allowance(unaided, step, rewards):
    calls = unaided, ["b"] * 4, ["w 1", "w 1", "b", "b"], ["b", "x"], ["w 1"]
    collected, _ = play("saas", *calls, group_size=8, step=step, charge_from=1)
    close(of_role(collected.rows, "attempt")[2:], [0.1, 0, *rewards])
    if rewards[2] == 0.9:
        close(of_role(collected.rows, "attempt", "advantages")[4:], [0.5734, 0.5734, 0.3440, -1.4909])


def test_cleaner_keeps_the_reasoning_of_a_like_call():
    method, failed = METHODS["cleaner"](), "Old <tool_call>print(sum(xs)</tool_call>"
    assert method.repaired(failed, "New <tool_call>print(sum(xs))</tool_call>") == failed.replace("xs)", "xs))")
    assert method.repaired(failed, unlike := "New <tool_call>import math</tool_call>") == unlike
    assert method.repaired(failed, "I give up.") is None


def test_cleaner_removes_a_repaired_failure_and_keeps_one_that_is_not():
    calls = ["?", "?"], ["?", "?"], ["b", "?"], ["x"], ["w 1"]
    collected, _ = play("cleaner", *calls, call_pattern=".+", repairs=2)
    lost, won = collected.rows
    assert (taught_text(won), won.sampler_logprobs) == ("b<|end|>w 1<|end|>", None) and "?" not in shown(won.tokens)
    assert taught_text(lost) == "?<|end|>x<|end|>" and lost.sampler_logprobs is not None


def test_sight_forks_and_hints_by_the_gain(monkeypatch):
    def score(model, weights, contexts, continuations, temperature):
        assert weights == "reference"
        results = (shown(context).rpartition("<|user|>")[2][0] for context in contexts)
        return [np.full(1, -{"g": 1.2, "p": 2.3}.get(result, 2.0)) for result in results]

    monkeypatch.setattr(Model, "score", score)
    calls = ["g", "p"], ["w 1", "w 1", "p"], ["x"], ["?"], ["x"]
    hints = {"answer_hint": "Answer", "missing_hint": "Missing", "repeat_hint": "Again"}
    collected, actor = play("sight", *calls, group_size=4, **hints)
    plain, fork, repeating, broken = collected.rows
    assert "g\n\nAnswer" in shown(fork.tokens) and taught_text(fork) == taught_text(plain) == "g<|end|>w 1<|end|>"
    assert "p\n\nMissing" in shown(repeating.tokens) and "<|user|>Again<" in shown(repeating.tokens)
    close([row.reward for row in collected.rows], [1.1, 1.1, 0, -1])
    assert actor.noted["forks"] == 1 and broken.notes["ended"] == "done"


def test_sight_pays_for_evidence():
    actor, problems = player(["gold", "gold", "x", "?"], ["w 1", "x", "x"])
    method, [group] = METHODS["sight"](evidence_pattern="gold"), actor.attempt(problems)
    rewards = [method.episode_reward(actor, attempt) for attempt in group.members]
    close(rewards, [1.3, 0.2, 0, -1])
    close([row.advantages for row in method.credit([group], rewards=[rewards])[0]], [1.2460, 0.0795, -0.1326, -1.1930])


def test_spear_fades_its_bonus_and_replays_against_the_median(monkeypatch):
    collected, actor = play("spear", *[["b", "b"]] * 4, ["x", "w 1"], step=50, kept_share=1)
    close(of_role(collected.rows, "attempt"), [0.3414, 1.3414])
    method = METHODS["spear"](covariance_range=(-1, 1))
    close(method.terms(Rollout())[-1].weight(50), 0.1464)
    [stored] = collected.state["better"]
    monkeypatch.setattr(
        Model, "score", lambda model, weights, contexts, tokens, _: [np.zeros(len(it)) for it in tokens]
    )
    too_old = stored_rows.stored(collected.rows[1], 44)
    rows = method.replayed_rows(
        actor, [*[stored | {"reward": 1.0}] * 10, stored | {"reward": 0.4}, too_old], [0.2, 0.5, 0.9]
    )
    assert [row.advantages for row in rows] == [0.5] * 10 and rows[0].old_logprobs is not None
    assert sum((row.weights["replay"] == 0).sum() for row in rows) == int(0.02 * 10 * 12) == 2


def test_rlvmr_compares_turns_within_their_tag():
    close(
        tag_advantages([("explore", 1), ("explore", 0), ("planning", 1), ("explore", 1)]), [0.5774, -1.1547, 1, 0.5774]
    )
    options = {"tag_pattern": "(?P<explore>[ab])|(?P<reflection>c)|(?P<planning>w)", "action_pattern": r"^\S+"}
    actor, problems = player(["a"], ["a"], ["b"], ["?"], ["c"], ["c"], ["w 1"])
    [attempt] = actor.attempt(problems)[0].members
    assert [reward for _, reward in METHODS["rlvmr"](**options).tag_rewards(actor, attempt)] == [1, 0, 1, 0, 1, 0, 1]
    collected, _ = play("rlvmr", ["a", "x"], ["a"], ["w 1"], **options)
    close(by_turn(collected.rows[0]), np.add(math.sqrt(0.5), [0.7071, -0.7071, 1]))
    assert len(episode_of(attempt).turns) == 7
