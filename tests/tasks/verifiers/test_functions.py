"""Reward functions written for TRL and for verl."""

import json

import pytest

from jaxreflect import UserError
from jaxreflect.tasks.data import Columns, load_responses
from jaxreflect.tasks.problem import Problem, Response

ECHO = """
import json

def trl(**arguments):
    state, log_metric, log_extra = map(arguments.pop, ["trainer_state", "log_metric", "log_extra"])
    log_metric("share", 0.5)
    log_extra("notes", ["a"])
    arguments["progress"] = [state.global_step, state.max_steps]
    return [{"score": 1, "feedback": json.dumps(arguments)}] * len(arguments["completions"])

def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    return {"score": 1, "acc": True, "pred": 7, "feedback": json.dumps(locals())}
"""
ADDED = {"num_turns": 2, "rollout_reward_scores": {}}
CHAT = [{"role": "user", "content": "Hi"}]


def scores(verdicts):
    return [verdict.score for verdict in verdicts]


def test_trl_gets_the_whole_batch_with_every_column(load, write, capfd):
    verifier = load(write(ECHO) + ":trl")
    verifier.set_progress(3, 10)
    first = Problem("a", "One?", "7", columns={"prompt": "One?", "answer": "3 + 4 #### 7", "level": {"n": 1}})
    second = Problem("b", "Two?", "8", "It is 8.")
    [verdict, _] = verifier([Response(first, "x", (1, 2)), Response(second, "y")])
    assert json.loads(verdict.feedback) == {
        "prompts": ["One?", "Two?"],
        "completions": ["x", "y"],
        "completion_ids": [[1, 2], []],
        "answer": ["3 + 4 #### 7", "8"],
        "solution": ["7", "It is 8."],
        "level": [{"n": 1}, None],
        "progress": [3, 10],
    }
    assert "log_metric is not recorded" in capfd.readouterr().err

    seen = json.loads(verifier([Response(Problem("c", CHAT, system="Be brief."), "Ho")])[0].feedback)
    assert seen["prompts"] == [[{"role": "system", "content": "Be brief."}, *CHAT]]
    assert seen["completions"] == [[{"role": "assistant", "content": "Ho"}]]
    assert seen["level"] == [None]


def test_verl_gets_its_four_arguments(load, write, replies):
    columns = {"data_source": "gsm8k", "reward_model": {"ground_truth": [1, 2]}, "extra_info": {"index": 5}}
    full, plain = load(write(ECHO))([*replies("x", prompt=CHAT, columns=columns, raw_answer=[1, 2]), *replies("y")])
    assert list(json.loads(full.feedback).values()) == ["gsm8k", "x", [1, 2], {"index": 5, **ADDED}]
    assert list(json.loads(plain.feedback).values()) == ["", "y", "42", ADDED]
    assert full.correct and full.answer == "7"


def test_verl_gets_the_value_of_the_chosen_answer_column(load, write):
    verifier = load(write(ECHO))
    model = {"reward_model": {"ground_truth": "So \\boxed{1}"}}
    for row, named, expected in [
        ({"ground_truth": ["Paris", "paris"]}, None, ["Paris", "paris"]),
        ({"answer": {"low": 1}}, None, {"low": 1}),
        ({"answer": 0}, None, 0),
        ({"answer": "9 + 9\n#### 18"}, None, "18"),
        (model, None, "So \\boxed{1}"),
        (model | {"gold": "2"}, "gold", "2"),
        (model | {"gold": None}, "gold", None),
    ]:
        responses = load_responses(write(json.dumps(row | {"response": "x"}), "d.jsonl"), Columns(answer=named))
        assert json.loads(verifier(responses)[0].feedback)["ground_truth"] == expected


def test_case_and_spaces_in_headers_do_not_matter(load, write):
    table = 'Prompt,Data Source,Extra Info,Task Type,Response\nq,mine,"{""n"": 1}",sum,x\n'
    responses = load_responses(write(table, "d.csv"))
    verl, trl = (json.loads(load(write(ECHO) + name)(responses)[0].feedback) for name in ("", ":trl"))
    assert (verl["data_source"], verl["extra_info"]) == ("mine", {"n": 1, **ADDED})
    assert trl["task_type"] == trl["Task Type"] == ["sum"]


def test_missing_token_ids_warn_once(load, write, caplog):
    verifier = load(write("def size(completions, completion_ids): return map(len, completion_ids)") + ":size")
    responses = load_responses(write('answer,response,completion_ids\n1,ab,"[5, 6]"\n1,,\n1,c,\n', "d.csv"))
    assert scores(verifier(responses[:2])) == [2, 0] and "no token ids" not in caplog.text
    assert scores(verifier(responses[2:] * 2)) == [0, 0] and caplog.text.count("no token ids") == 1


def test_verl_without_an_answer_warns_once(load, write, caplog):
    verifier = load(write(ECHO))
    for name in "ab":
        verifier.check(Problem(name, "?"))
    assert caplog.text.count("gets None as its ground_truth") == 1


def test_what_a_function_may_return(load, write, replies):
    source = "import numpy as np\ndef reward(completions): return eval(completions[0])"
    verifier = load(write(source) + ":reward")
    for text, expected in {
        "[True, None]": [1, None],
        "(0.5, float('nan'))": [0.5, None],
        "np.array([0.5, 2], 'float32')": [0.5, 2],
        "[np.float32(0.5), np.array([-1])]": [0.5, -1],
        "(n for n in range(2))": [0, 1],
        "[{'score': None}, {'score': 1}]": [None, 1],
    }.items():
        verdicts = verifier(replies(text, ""))
        assert scores(verdicts) == expected and not any(verdict.error for verdict in verdicts)
    verdicts = verifier(replies("{'score': [0, 1], 'feedback': ['No.', 'Yes.']}", ""))
    assert [(verdict.score, verdict.feedback) for verdict in verdicts] == [(0, "No."), (1, "Yes.")]
    for bad in ["float('inf')", "'1'", "{'acc': 1}", "[1, 2]"]:
        wrong, right = verifier(replies(f"[{bad}, 1]", ""))
        assert wrong.score is None and "must be a finite number" in wrong.error and right.correct


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return 1.0", "must return a list"),
        ("pass", "must return a list"),
        ("return []", "returned 0 scores"),
        ("return [1.0]", "returned 1 scores for 3 completions"),
        ("return [c[0]['content'] for c in completions]", "line 2: TypeError.*give the prompts as messages"),
    ],
)
def test_a_broken_function_stops_the_run(body, cause, load, write, replies):
    with pytest.raises(UserError, match=cause):
        load(write(f"def reward(completions):\n    {body}") + ":reward")(replies("a", "b", "c"))


def test_async_functions_share_one_loop_between_calls(load, write, replies):
    path = write("""
        import asyncio
        turn = asyncio.Semaphore(1)

        async def compute_score(solution_str):
            async with turn:
                await asyncio.sleep(0)
                return len(solution_str)

        async def reward(completions, **columns):
            return await asyncio.gather(*map(compute_score, completions))
    """)
    verifier = load([f"{path}:reward", path])
    assert [scores(verifier(replies("a", "bb"))) for _ in range(2)] == [[2, 4], [2, 4]]


def test_only_faulty_rows_are_lost_and_the_rest_are_graded_together(load, write, replies):
    path = write("""
        import os, time

        def reward(completions):
            for text in completions:
                eval(text)
            return [len(completions)] * len(completions)
    """)
    texts = ["1", "time.sleep(600)", "1", "1", "1 / 0", "os._exit(1)", "1", "1"]
    verdicts = load(f"{path}:reward", timeout=0.5)(replies(*texts, group=2))
    assert scores(verdicts) == [5, None, 5, 5, None, None, 5, 5]
    assert "deadline" in verdicts[1].error and "ZeroDivisionError" in verdicts[4].error


def test_a_function_that_needs_whole_groups_loses_one_group(load, write, replies):
    path = write("""
        def reward(completions):
            pairs = zip(completions[::2], completions[1::2], strict=True)
            return [won for a, b in pairs for won in (int(a) > int(b), int(b) > int(a))]
    """)
    assert scores(load(f"{path}:reward")(replies(*"12x343", group=2))) == [0, 1, None, None, 1, 0]


def test_a_slow_function_still_sees_the_whole_batch(load, write, replies, tmp_path):
    path = write(f"""
        import time

        def reward(completions):
            with open("{tmp_path}/calls", "a") as calls:
                print(len(completions), file=calls)
            time.sleep(0.05 * len(completions))
            return [len(completions)] * len(completions)
    """)
    verifier, batch = load(f"{path}:reward", timeout=0.5), replies(*"x" * 12)
    assert scores(verifier(batch)) == [12] * 12
    (tmp_path / "calls").unlink()
    assert scores(verifier(batch)) == [12] * 12
    assert (tmp_path / "calls").read_text() == "12\n"


def test_check_names_a_missing_column_and_warns_if_only_some_rows_lack_it(load, write, caplog):
    verifier = load(write("def reward(completions, missing, trainer_state, log_extra, other=1): ...") + ":reward")
    with pytest.raises(UserError, match=r"line 1: it needs the argument 'missing'.*\(answer, solution, level\)"):
        verifier.check(Problem("line 1", "?", "1", columns={"level": 1}))
    verifier.check(Problem("line 2", "?", columns={"missing": None}))
    verifier.check(Problem("line 3", "?"))
    assert "line 3 has no column 'missing'" in caplog.text
