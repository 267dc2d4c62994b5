"""Which reward means right, and each reward's own value."""

import random

import pytest

from jaxreflect import UserError, plugins
from jaxreflect.tasks.problem import Verdict
from jaxreflect.tasks.verifiers import GradingConfig, JudgeConfig
from jaxreflect.tasks.verifiers.scoring import Scoring, short_names

pytestmark = pytest.mark.usefixtures("in_process")

REWARDS = """
def tidy(completions):
    return [1.0] * len(completions)

def long(completions):
    return [-0.125] * len(completions)

def matches(completions, answer):
    return [None if text == "skip" else 2.0 * (text == gold) for text, gold in zip(completions, answer)]

def compute_score(solution_str, ground_truth):
    right = solution_str == ground_truth
    return {"score": 0.75 if right else 1.0, "acc": right, "pred": 3, "note": "text", "spread": float("nan")}

def columns(completions):
    return {"score": [1, 0], "length": [len(text) for text in completions], "model": "small", "sizes": [1, 2, 3]}
"""


def right(verdicts):
    return [verdict.correct for verdict in verdicts]


def test_the_only_built_in_verifier_decides(load, write, replies, caplog):
    path, batch = write(REWARDS), replies("42", "41")
    paid_for_form, charged = load(f"{path}:tidy,exact")(batch), load(f"exact,{path}:long", weights=(0.5, 1))(batch)
    assert [verdict.score for verdict in paid_for_form + charged] == [2, 1, 0.375, -0.125]
    assert right(paid_for_form) == right(charged) == [True, False] and not caplog.text
    assert charged[0].rewards == {"exact": 1, "long": -0.125}


@pytest.mark.parametrize(("weight", "success"), [(0.25, 1), (5, 5), (1, 1)])
def test_a_weight_does_not_make_a_lone_built_in_verifier_wrong(weight, success, load, replies):
    assert right(load("exact", weights=(weight,), success=success)(replies("42", "41"))) == [True, False]


def test_a_judge_is_not_the_built_in_verifier(load, replies):
    verifier = load("judge,exact", judge=JudgeConfig("m"), ask=lambda _: ["Score: 0", "Score: 1"])
    assert right(verifier(replies("42", "41"))) == [True, False]


@pytest.mark.parametrize("spelling", ["matches", "{path}:matches"])
def test_the_named_reward_decides(spelling, load, write, replies, caplog):
    path = write(REWARDS)
    verifier = load(f"{path}:tidy,{path}:matches", decided_by=spelling.format(path=path))
    verdicts = verifier(replies("42", "41", "skip"))
    assert right(verdicts) == [True, False, False] and not caplog.text
    assert [verdict.rewards for verdict in verdicts[1:]] == [{"tidy": 1, "matches": 0}, {"tidy": 1}]


@pytest.mark.parametrize(
    ("spec", "keys", "warns"),
    [
        ("{path}:tidy,{path}:matches", {}, True),
        ("exact,digits", {}, True),
        ("exact,{path}:tidy", {"success": 2}, True),
        ("{path}:tidy,{path}:matches", {"decided_by": "sum"}, False),
        ("unscored,{path}:tidy", {}, False),
        ("{path}:tidy", {}, False),
    ],
)
def test_a_sum_that_decides_unasked_is_warned_of(spec, keys, warns, load, write, caplog):
    load(spec.format(path=write(REWARDS)), **keys)
    assert caplog.text.count("Set grading.decided_by") == warns


def test_a_threshold_that_was_set_for_the_sum_still_applies_to_it(load, write, replies):
    verifier = load(f"exact,{write(REWARDS)}:tidy", weights=(3, 1), success=4)
    assert right(verifier(replies("42", "41"))) == [True, False]


def test_a_threshold_within_its_range_applies_to_the_built_in_verifier(load, write, replies):
    assert right(load(f"exact,{write(REWARDS)}:tidy", success=0.5)(replies("42", "41"))) == [True, False]


def test_a_function_with_a_built_in_name_is_not_built_in(load, write, replies):
    code = plugins.load_object(write("def code(completions): return [1, 1]") + ":code")
    assert right(load([code, "exact"])(replies("42", "41"))) == [True, False]


@pytest.mark.parametrize(("keys", "warns"), [({}, True), ({"success": 3}, False), ({"decided_by": "sum"}, False)])
def test_scores_far_above_the_threshold_are_warned_of_once(keys, warns, load, replies, caplog):
    verifier = load(lambda completions: list(map(float, completions)), **keys)
    verifier(replies("0", "1", "1.2"))
    assert not caplog.text
    verifier(replies("3")), verifier(replies("4"))
    assert (
        caplog.text.count("grading.success (1) is below the scores seen, which reach 3") == len(caplog.records) == warns
    )


def test_further_keys_are_kept_and_may_decide(load, write, replies, caplog):
    path, batch = write(REWARDS), replies("42", "41")
    alone = load(path, decided_by="acc")(batch)
    assert right(alone) == [True, False] and alone[0].rewards == {"compute_score": 0.75, "acc": 1}
    together = load(f"{path},{path}:columns", decided_by="compute_score/acc")(batch)
    assert right(together) == [True, False] and not caplog.text
    assert together[1].rewards == {"compute_score": 1, "compute_score/acc": 0, "columns": 0, "columns/length": 2}


def test_a_score_that_disagrees_with_acc_is_warned_of_once(load, write, replies, caplog):
    verifier = load(write(REWARDS))
    assert right(verifier(replies("42")) + verifier(replies("41"))) == [False, True]
    assert caplog.text.count("grading.decided_by=acc") == 1


def test_an_unknown_name_is_refused(load, write, replies):
    path = write(REWARDS)
    with pytest.raises(UserError, match="Did you mean 'matches'"):
        load(f"exact,{path}:matches", decided_by="matchs")
    for spec, name in [("exact", "acc"), ("exact,digits", "exact/acc")]:
        with pytest.raises(UserError, match=r"Choose from: .*exact, sum"):
            load(spec, decided_by=name)
    for spec, name in [(path, "note"), (f"exact,{path}", "compute_score/accuracy")]:
        with pytest.raises(UserError, match=rf"'{name}'.*acc.*must be a number"):
            load(spec, decided_by=name)(replies("42"))


def test_names_are_short_and_distinct():
    entries = ["math", "a/x.py:compute_score", "a/y.py:compute_score", "lab.rewards:tidy", "make.<locals>.brief"]
    assert short_names(entries) == ["math", "x.compute_score", "y.compute_score", "tidy", "brief"]
    assert short_names(["m.<lambda>", "m.<lambda>"]) == ["lambda", "lambda.2"]


def test_votes_are_on_the_answer_that_the_deciding_reward_found():
    scoring = Scoring(["r.py:form", "math"], (1, 1), GradingConfig())
    assert scoring.combine([Verdict(1.0, answer="0.50"), Verdict(1.0, answer="1/2")]).answer == "1/2"


def test_no_weight_or_other_reward_changes_what_is_right():
    rng = random.Random(0)
    for _ in range(500):
        success, weights = rng.choice([0.1, 1, 2]), [rng.uniform(-3, 3) for _ in range(3)]
        scoring = Scoring(["r.py:a", "r.py:b", "r.py:c"], weights, GradingConfig(success=success, decided_by="b"))
        deciding = rng.choice([0, 0.1, 0.99, 1, 2, 3])
        verdict = scoring.combine([Verdict(rng.uniform(-9, 9)), Verdict(deciding), Verdict(rng.choice([None, 1e17]))])
        assert verdict.correct == (deciding >= success)
        assert (verdict.score == verdict.success) == (deciding == success)  # A method may ask for more than enough.


def test_a_threshold_that_the_deciding_verifier_cannot_reach_is_refused():
    with pytest.raises(UserError, match="No reply could be right: math decides"):
        Scoring(["math", "r.py:tidy"], (1, 1), GradingConfig(success=2, decided_by="math"))
