"""The worked checks of the papers that revise, check or critique a reply."""

import numpy as np
import pytest

from jaxreflect.errors import UserError
from jaxreflect.methods import Verdict
from jaxreflect.methods.reflection.barl import progress
from jaxreflect.methods.registry import METHODS
from jaxreflect.rollout.models import Model
from tests.methods.reflecting import PROBLEM, shown, taught_text, trained
from tests.methods.roles import cast, close, of_role


def step(name, *calls, state=None, verifier="exact", rollout=(), **options):
    actor = cast(*calls, verifier=verifier, **{"group_size": len(calls[0]), "max_new_tokens": 64, **dict(rollout)})
    collected = METHODS[name](**options).collect(actor, [PROBLEM], state)
    assert not actor.model.script
    return collected, actor


def by_table(verdicts):
    return lambda responses: [verdicts[response.text] for response in responses]


def test_scft_keeps_a_right_critique_whatever_the_answer_was():
    collected, _ = step("scft", ["4", "4", "5", "5"], ["4", "6", "4", "6"])
    assert [(shown(row.context).split("<|assistant|>")[1][0], taught_text(row)) for row in trained(collected)] == [
        ("4", "4<|end|>"),
        ("5", "4<|end|>"),
    ]


def test_rlerr_adds_the_judges_score_and_measures_effective_reflection():
    replies = [f"<think>{' wait' * count}</think>{answer}" for count, answer in ((2, 4), (5, 5), (1, 4))]
    collected, actor = step("rlerr", replies, ["10", "4", "none"], judge_tokens=8)
    close(of_role(collected.rows, "attempt"), [1.5, 0.2, 1])
    assert actor.noted["reflection/effective"] == 0.375 and "wait wait" in actor.model.seen[1][0]


def test_sd_grpo_credits_each_stage_by_itself():
    collected, actor = step("sd_grpo", ["4", "<evidence>seen</evidence>5"], ["4", "5"], ["5", "4"])
    for role, expected in {"attempt": [0.25, -0.25], "check": [0.5, -0.5], "retry": [-0.5, 0.5]}.items():
        close(of_role(collected.rows, role, "advantages"), expected)
    assert "Evidence: seen" in actor.model.seen[1][1] and "5" not in actor.model.seen[1][1]
    terms = {term.name: (term.roles, term.weight) for term in METHODS["sd_grpo"]().terms(actor.rollout)}
    assert terms["check_reference_kl"] == (("check",), 0.05) and terms["retry_reference_kl"][1] == pytest.approx(0.005)


def test_sd_grpo_lets_the_check_abstain_and_pays_only_the_decision_at_first():
    calls = ["5", "4"], ["I cannot tell", "5"], ["5", "4"]
    close(of_role(step("sd_grpo", *calls)[0].rows, "check"), [0, -0.5])
    assert [row.advantages for row in step("sd_grpo", *calls, warm_up_steps=1)[0].rows] == [0, 0, 0, 0, -0.25, 0.25]


def test_barl_weights_each_hypothesis_by_its_belief_and_its_fit():
    # At the second step the beliefs are 0.4 and 0.6, the mismatches 0 and 0.5, and the remaining progress 0.5 and -0.2.
    values = progress(np.array([[0.4, 0.1], [0.4, 0.6], [0.9, 0.4]]), mismatch_weight=1)
    close(values, [(0.4 * 0.5 + 0.1 * 0.3) / 0.5, 0.1272 / (0.4 + 0.6 * np.exp(-0.5))])


def test_barl_scores_each_step_and_standardises_over_all_tokens(monkeypatch):
    asked = []

    def score(model, weights, contexts, continuations, temperature):
        asked.extend(
            shown(context[-3:]) + shown(tokens) for context, tokens in zip(contexts, continuations, strict=True)
        )
        return [np.log([0.5 if shown(context).endswith("55=") else 0.1]) for context in contexts]

    monkeypatch.setattr(Model, "score", score)
    collected, _ = step("barl", ["4", "555"], step_tokens=2, answer_cue="={answer}")
    assert {"55=4", "55=555"} <= set(asked)
    values = np.array([1, 1, 0.4, 0.4, 0, 0])
    close(np.concatenate([row.advantages for row in collected.rows]), (values - values.mean()) / values.std())


def test_s2r_pays_the_last_solution_with_a_leave_one_out_baseline(monkeypatch):
    monkeypatch.setattr(
        Model, "score", lambda model, weights, _, tokens, __: [np.full(1, -1.0 * (weights != "policy"))] * len(tokens)
    )
    replies = [f"{answer}<reflection>correct</reflection>" for answer in "4554"]
    collected, _ = step("s2r", replies, unit_kl_weight=0.5)
    close([row.advantages for row in trained(collected)], np.array([4, -4, -4, 4]) / 3 - 0.5)
    assert not trained(step("s2r", [replies[0]] * 2)[0])


@pytest.mark.parametrize(("state", "first"), [(None, -1), ({"": (5, 9)}, -1), ({"": (5, 10)}, -1.5)])
def test_s2r_pays_each_span_against_those_with_its_history(state, first):
    replies = ["5<reflection>wrong</reflection>4<reflection>correct</reflection>", "5<reflection>hm</reflection>"]
    collected, _ = step(
        "s2r", replies, state=state, credits="process", unit_kl_weight=0, rollout={"max_new_tokens": 80}
    )
    rows = trained(collected)
    assert [row.advantages for row in rows] == [first, 1, 2, 2, first, 0]
    assert [*map(taught_text, rows[1:3])] == ["<reflection>wrong</reflection>", "4"]
    assert [row.weights["policy"] for row in rows] == [0.75] * 4 + [1.5] * 2 and collected.state["-1"] == (1, 2)


@pytest.mark.parametrize(
    ("options", "advantages"),
    [({}, [1.0386, 0.6491]), ({"by_parts": True, "reflection_weight": 1}, [2.0907, 0.8660])],
)
def test_reflector_pays_a_reflection_by_how_it_ends(options, advantages):
    replies = ["<think>hm</think>4", "4", "5", "<think>hm</think>5"]
    collected, _ = step("reflector", replies, marker_pattern="hm", advantage_eps=0, **options)
    close(of_role(collected.rows, "attempt", "advantages"), [*advantages, -advantages[1], -advantages[0]])


RESULTS = by_table(
    {"a": Verdict(0.0, answer="A"), "b": Verdict(1.0, answer="B"), "c": Verdict(0.0, answer="C"), "e": Verdict(0.0)}
)


def test_csc_sql_revises_the_two_commonest_results():
    collected, actor = step("csc_sql", [*"eeeecbbaaa"], [*"bace" + "e" * 6], verifier=RESULTS)
    assert (
        "<|assistant|>a<|end|><|user|>Its result is: A\n\nAnother attempt is:\nb\n\nIts result is: B"
        in actor.model.seen[1][0]
    )
    assert (actor.noted["retry/first_accuracy"], len(trained(collected))) == (0, 20)
    collected, _ = step("csc_sql", [*"aabb"], [*"bace"], verifier=RESULTS, advantage_eps=0)
    close(of_role(collected.rows, "retry", "advantages"), [1.4938, -0.4337, -0.4337, -0.6264])
    assert not of_role(step("csc_sql", [*"aae"], verifier=RESULTS)[0].rows, "retry")


def test_csc_sql_votes_on_the_revisions_at_inference():
    actor = cast(["a"], [*"ab"], [*"cbb"], verifier=RESULTS, group_size=3)
    [final] = METHODS["csc_sql"](voters=3).second_attempts(actor, actor.attempt([PROBLEM], 1)[0].members)
    assert final.verdict.answer == "B"


def test_evoscale_pays_the_gain_over_an_example_and_evolves_its_answers():
    scores = by_table({str(tenths): Verdict(tenths / 10, answer="x") for tenths in range(10)})
    collected, actor = step(
        "evoscale", ["4", "9"], [*"852"], examples=2, verifier=scores, rollout={"group_size": 3}, advantage_eps=0
    )
    close(of_role(collected.rows, "retry"), [0.4, 0.1, -0.2])
    close([row.advantages for row in trained(collected)], [1, 0, -1])
    actor = cast(["1"], ["2"], ["3", "4"], ["5", "6"], verifier=scores)
    rounds = METHODS["evoscale"](examples=2).further_attempts(actor, actor.attempt([PROBLEM], 1)[0].members, 2)
    assert [ends[0].sample.text for ends in rounds] == ["3", "5"]
    assert actor.model.seen[-1][0].startswith(
        "<|user|>Q?<|end|><|assistant|>3<|end|><|user|>Here are other attempts:\n\n4"
    )


COSTS = by_table(
    {"f": Verdict(0.0, answer="x"), **{n: Verdict(1.0, answer="x", rewards={"lines": int(n)}) for n in "126"}}
)


def test_afterburner_pays_for_passing_and_for_the_saving():
    collected, _ = step("afterburner", ["2"], [*"126f"], verifier=COSTS, rollout={"group_size": 4}, advantage_eps=0)
    close(of_role(collected.rows, "retry"), [0.5655, 0.45, 0.2596, -0.3])
    close(of_role(collected.rows, "retry", "advantages"), [0.8382, 0.5373, 0.0412, -1.4167])
    with pytest.raises(UserError, match="verifier=code_cost"):
        step("afterburner", ["4"], ["4"])


def test_afterburner_keeps_the_best_so_far():
    actor = cast(["2"], ["6"], ["f"], ["1"], verifier=COSTS)
    rounds = METHODS["afterburner"]().further_attempts(actor, actor.attempt([PROBLEM], 1)[0].members, 3)
    assert [ends[0].sample.text for ends in rounds] == ["2", "2", "1"]


def test_dars_names_the_decisions_that_differ_and_makes_two_rows_for_each_model():
    marks = by_table({"yes no yes": Verdict(1.0), "yes yes no": Verdict(0.0)})
    collected, actor = step("dars", ["yes no yes", "yes yes no"], ["Look"], verifier=marks, reflection_tokens=8)
    assert "counted from 1: 2, 3." in actor.model.seen[1][0]
    assert [(row.role, taught_text(row).removesuffix("<|end|>")) for row in trained(collected)] == [
        ("written", "yes no yes"),
        ("written", "yes no yes"),
        ("critic", "Look"),
        ("critic", "Correct."),
    ]


def test_dars_alternates_until_its_critic_approves():
    actor = cast(["4", "5"], ["Correct.", "Look"], ["6"], ["Again"], ["4"], ["Correct."], group_size=2)
    ends = METHODS["dars"](reflection_tokens=8).second_attempts(actor, actor.attempt([PROBLEM])[0].members)
    assert [end.sample.text for end in ends] == ["4", "4"] and not actor.model.script


@pytest.mark.parametrize(("name", "calls"), [("csc_sql", [["a"], ["a"]]), ("evoscale", [["a"], ["b"], ["a", "b"]])])
def test_candidates_are_sampled_even_where_the_evaluation_is_greedy(name, calls, monkeypatch):
    actor = cast(*calls, verifier=RESULTS, temperature=0.0)
    first, temperatures, sample = actor.attempt([PROBLEM], 1)[0].members, [], type(actor.model).sample
    monkeypatch.setattr(
        type(actor.model), "sample", lambda *given: temperatures.append(given[4].temperature) or sample(*given)
    )
    METHODS[name](**{"voters" if name == "csc_sql" else "examples": 2}).second_attempts(actor, first)
    assert set(temperatures) == {1}
