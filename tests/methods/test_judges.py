"""The judge as a part, and the worked checks of the papers on judges and on tasks from raw text."""

import dataclasses
import functools
import json

import numpy as np
import pytest

from jaxreflect import UserError, losses
from jaxreflect.methods import GRPO, Problem, Verdict
from jaxreflect.methods.judges import mr_rlvr
from jaxreflect.methods.parts import cases, classifier, constraints, judges, rubrics
from jaxreflect.methods.parts.rubrics import Criterion
from jaxreflect.methods.registry import METHODS
from jaxreflect.tasks import overlap
from tests.methods.roles import cast, close, of_role

YES = Problem("1", "Well?", "yes")


def with_rubric(rubric, question="Well?"):
    return Problem("line 1", question, columns={"rubric": rubric})


@pytest.mark.parametrize(
    ("scale", "text", "share"),
    [
        ("verdict", "It says no at first, but: **Yes**.", 1),
        ("verdict", "Nothing is noted. NO", 0),
        ("verdict", "Yes, it is correct. There are no errors.", 1),
        ("verdict", "No step is wrong, I think", np.nan),
        ("score", "Score: **2**/10", 0.2),
        ("score", "2 (on a scale of 0-10)", 0.2),
        ("score", "Step 3 is fine. Score: 8/10.", 0.8),
        ("score", "7.5 out of 10", 0.75),
        ("score", "11", np.nan),
        ("score", "-2", np.nan),
        ("score", "x2", np.nan),
    ],
)
def test_a_verdict_is_read_from_the_end_of_a_reply(scale, text, share):
    close(judges.read(text, judges.VerdictScaleOptions(judge_scale=scale)), share)


def test_a_judge_sees_no_label_and_no_thinking_and_the_verifier_only_logs():
    actor = cast(
        ["<think>hidden</think>yes", "{problem} no", "long..."], ["no", "yes", "yes", "So no..."], group_size=3
    )
    problem = Problem("1", "Well?", "yes", "SECRET", system="Be brief.")
    rows = GRPO(reward="judge", judge_votes=2).collect(actor, [problem], None).rows
    assert [(row.reward, row.notes["correct"]) for row in rows] == [(0.5, True), (1.0, False), (0.0, False)]
    first, second = actor.model.seen[1]
    assert "system: Be brief.\n\nuser: Well?" in first
    assert "hidden" not in first and "SECRET" not in first and "\n{problem} no\n</response-" in second
    assert (actor.noted["judge/score"], actor.noted["judge/unread"]) == (0.5, 0.25)


@pytest.mark.parametrize(
    "cell",
    [
        ["Is short.", " Names a source."],
        [{"criterion": "Is short.", "points": None}, {"criterion": "Names a source.", "points": 1, "tags": []}],
        json.dumps(["Is short.", "Names a source."]),
        "['Is short.' 'Names a source.']",
        {"criterion": ["Is short.", "Names a source."], "points": [1, 1]},
        "Is short.\n--\nNames a source.",
        "Here they are:\r\n1. Is short.\r\n\r\n- Names a source.\r\nHope this helps!",
    ],
)
def test_a_rubric_is_the_same_however_it_was_saved(cell):
    assert rubrics.from_column(with_rubric(cell), "rubric") == [Criterion("Is short."), Criterion("Names a source.")]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        (None, "no criterion with positive points"),
        ([{"criterion": "Lies.", "points": -1}], "no criterion with positive points"),
        ([{"text": "Is short."}], "is no rubric"),
        ([3], "is no rubric"),
        ('["Is short.", ', "is no rubric"),
        (["Is short."] * 17, "Raise method.most_criteria"),
    ],
)
def test_a_bad_rubric_is_refused_before_training(cell, cause):
    with pytest.raises(UserError, match=f"line 1.*{cause}"):
        METHODS["rubric_self_reward"]().check(cast(), with_rubric(cell))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"judged_by": "model"}, "needs method.judge_model"),
        ({"judge_votes": 2, "judge_temperature": 0}, "same vote"),
        ({"judge_range": (5, 1)}, "judge_range"),
        ({"judge_prompt": "{problem}"}, "must contain {response}"),
        ({"rubric_column": "rubric"}, "must contain {criterion}"),
    ],
)
def test_a_judges_options_are_checked(options, cause):
    with pytest.raises(UserError, match=cause):
        GRPO(reward="judge", **options)


def test_sirlc_pays_only_a_yes_and_its_judge_is_frozen():
    method = METHODS["sirlc"]()
    rows = method.collect(cast([*"abc"], ["yes", "no", "hm"], group_size=3), [YES], None).rows
    assert of_role(rows, "attempt") == [1, 0, 0] and method.judged_by in method.snapshots()
    assert not any(rule.every or rule.rate for rule in method.snapshots().values())


def test_ssr_zero_in_a_worked_group():
    replies = [f"<answer>{text}</answer>" if text else "bare" for text in ("a", "b", "", "d")]
    rows = METHODS["ssr_zero"]().collect(cast(replies, ["80", "60", "100", "90"], group_size=4), [YES], None).rows
    close(of_role(rows, "attempt"), [0.81, 0.61, 0, 0.91])
    close(of_role(rows, "attempt", "advantages"), np.array([0.5578, 0.0674, -1.4281, 0.8030]) * 0.99975)


def test_rubric_self_reward_sums_points_and_clips():
    problem = with_rubric([{"criterion": f"c{points}", "points": points} for points in (5, 3, 2, -4)])
    actor = cast(["a", "b"], ["yes", "no", "yes", "yes", "no", "no", "no", "yes"], group_size=2)
    close(of_role(METHODS["rubric_self_reward"]().collect(actor, [problem], None).rows, "attempt"), [0.3, 0])


def test_writer_r1_drops_a_score_out_of_range():
    problem = with_rubric([{"criterion": "c", "points": points} for points in (10, 10, 5)])
    actor = cast([*"abc"], ["8", "6", "3", "8", "6", "7", "?", "?", "?"], group_size=3)
    rows = METHODS["writer_r1"](rubric_column="rubric").collect(actor, [problem], None).rows
    close(of_role(rows, "attempt"), [0.68, 0.7, 0.4])


def test_writer_r1_writes_criteria_once_and_keeps_the_better_of_a_reply_and_its_rewrite():
    method, actor = (
        METHODS["writer_r1"](),
        cast(["- Rhymes."], ["a", "b"], ["1", "9"], ["a", "b"], ["9", "1"], group_size=2),
    )
    state = method.collect(actor, [YES], None).state
    assert state["criteria"] == {"1": ["Rhymes."]} and of_role(method.collect(actor, [YES], state).rows, "attempt") == [
        0.9,
        0.1,
    ]
    actor = cast([*"abc"], ["- Rhymes."], ["9", "5", "5"], ["d", "e"], ["6", "4"])
    attempts = actor.attempt([YES], 3)[0].members
    assert [it.sample.text for it in method.second_attempts(actor, attempts)] == ["a", "d", "c"]


def test_spark_recycles_its_groups():
    attempts = ["yes"] * 4 + ["no"] * 4 + ["yes", "no", "no", "yes"]
    actor = cast(attempts, ["yes"] * 8 + ["A"] * 4, ["yes"] * 8, group_size=4)
    rows = (
        METHODS["spark"](single_share=0, recycled_share=1)
        .collect(dataclasses.replace(actor, rollout=dataclasses.replace(actor.rollout, prompts=3)), [YES] * 3, None)
        .rows
    )
    *_, comparing = judging = actor.model.seen[1]
    assert (len(judging), len(actor.model.seen[2])) == (3, 2)
    assert of_role(rows, "judging")[::4] == [1, 0, comparing.index("\nyes\n") < comparing.index("\nno\n")]
    assert [cases.of_two(YES, "x", "y", order, METHODS["spark"]()).label for order in (True, False)] == ["A", "B"]


def test_j1_shows_both_orders_and_can_be_made_to_think_on():
    problem, method = Problem("1", "?", columns={"chosen": "x", "rejected": "y"}), METHODS["j1"](tuning_steps=0)
    rows = method.collect(cast([*"AABA", *"AAAA"], group_size=4), [problem], None).rows
    close(of_role(rows, "judging", "advantages"), np.array([0.5, 0.5, -1.5, 0.5, 0, 0, 0, 0]) * 0.9998)

    actor = cast(["<think>So</think>A"] * 2, [" hm</think>A"] * 2, [" well</think>A", " well</think>B"])
    assert method.held_out_metrics(actor, [problem]) == {"verdict_accuracy": 0.5, "verdict_accuracy_waiting": 1.0}
    assert all(context.endswith("<think>SoWait, hmWait,") for context in actor.model.seen[2])


def test_j1_first_imitates_the_verdicts_that_were_right_or_came_right():
    problem, actor = Problem("1", "?", columns={"chosen": "x", "rejected": "y"}), cast(["So A", "So A"], [" B"])
    rows = METHODS["j1"]().collect(actor, [problem], None).rows
    assert [actor.tokenizer.decode(row.tokens) for row in rows] == ["So A", "So Wait, B"]


def test_constraint_rl_in_a_worked_reply(monkeypatch):
    rubric = [{"criterion": "Say a.", "hard": True}, {"criterion": "Say b.", "hard": True}, {"criterion": "Be kind."}]
    problem, method = with_rubric(rubric, "Write. Say a. Say b. Be kind."), METHODS["constraint_rl"]()
    every = rubrics.from_column(problem, "rubric")
    assert constraints.with_only(problem, every, every[:1]).question == "Write. Say a."

    def verifier(responses):
        return [Verdict(float(r.problem.question[-2:-1] in r.text.rpartition(">")[2])) for r in responses]

    monkeypatch.setattr(classifier, "probabilities", lambda actor, contexts: np.full(len(contexts), 0.8))
    actor = cast(["<think>b</think>a", "<think>a b", "ab", "2"], verifier=verifier)
    samples, maths = actor.sample([(1,)] * 2, [3, 1]), Problem("2", "1 + 1 = 2?")
    close(5 * method._shares_met(actor, [problem], [every], samples[:1]), [[3, 0, 14 / 3]])
    close(5 * method._shares_met(actor, [maths], [[]], samples[1:]), [[5]])
    close(losses.bradley_terry_loss(np.log([0.8 / 0.2, 0.7 / 0.3])).sum(), 0.5798)
    with pytest.raises(UserError, match="word for word"):
        method.check(cast(), with_rubric(["Rhyme."]))


def test_constraint_rl_labels_a_reply_by_whether_its_prompt_had_the_constraint():
    actor = cast(["kind", "rude"], group_size=1)
    rows = METHODS["constraint_rl"]().collect(actor, [with_rubric(["Be kind."], "Write. Be kind.")], None).rows
    assert ["Be kind." in context for context in actor.model.seen[0]] == [True, False]
    assert [(row.extras["label"], "kind\n" in actor.tokenizer.decode(row.context)) for row in rows] == [
        (1, True),
        (-1, False),
    ]


def test_know_rl_pays_a_task_for_the_agreement_on_it():
    votes = [vote for count in (6, 8, 4) for vote in ["yes"] * count + ["no"] * (8 - count)]
    actor = cast(["Add.", "Sing.", "Fly.", "Do the impossible."], votes, group_size=4)
    collected = METHODS["know_rl"]().collect(actor, [YES], None)
    assert of_role(collected.rows, "proposal") == [0.75, 1, 0.5, 0]
    assert [entry["messages"][0]["content"] for entry in collected.state] == ["Sing."]


def test_batcoder_in_a_worked_group():
    code = "a b c d e f g h i j"
    rebuilt = [code[: 2 * kept] + "x " * (10 - kept) for kept in (9, 8, 5)]
    actor = cast(["An example.", "Plain.", "Cut...", f"Example: {code}"], rebuilt, group_size=4)
    rows = METHODS["batcoder"]().collect(actor, [Problem("1", "?", solution=code)], None).rows
    close(of_role(rows, "proposal", "advantages"), np.array([1.2173, -0.1353, -1.2173, 0.1353]) * 0.99973)
    close([*of_role(rows, "rebuild"), actor.noted["rebuild/copied"]], [0.9, 0.8, 0.5, 1 / 3])


def test_mr_rlvrs_rewards():
    close(
        [mr_rlvr.ordering_reward([*order], [*"abcd"]) for order in ("bacd", "dcba", "abcc", "xabcd")],
        [0.875, 0.5, 0, 1],
    )
    close(mr_rlvr.filling_reward(["0.5", " 7", "abcdx"], ["1/2", "7", "abcde"]), 0.9333)
    actor = cast(["<answer>$x$; x+1; 12</answer>", "<answer>x</answer>"], group_size=2)
    problem = Problem("1", "?", "12", "If $x$, then $x+1$. So $5 and $7 = 12.")
    close(of_role(METHODS["mr_rlvr"](puzzles="filling").collect(actor, [problem], None).rows, "puzzle"), [1, 1 / 3])
    assert "If ?, then ?. So $5 and $7 = ?." in actor.model.seen[0][0]


def test_rouge_l_is_that_of_the_longest_common_subsequence():
    @functools.cache
    def longest(a, b):
        if not (a and b):
            return 0
        return 1 + longest(a[1:], b[1:]) if a[0] == b[0] else max(longest(a[1:], b), longest(a, b[1:]))

    rng = np.random.default_rng(0)
    for a, b in (("".join(rng.choice([*"abc"], size)) for size in rng.integers(1, 12, 2)) for _ in range(100)):
        assert overlap.rouge_l(a, b) == 2 * longest(a, b) / len(a + b)
