"""Columns, chat prompts, responses, and the layouts of published sets."""

import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from jaxreflect import UserError
from jaxreflect.tasks.data import Columns, load_problems, load_responses, problem_record
from jaxreflect.tasks.graders import GRADERS, SandboxConfig
from jaxreflect.tasks.problem import CodeTests, Countdown, ExpectedCalls
from tests.helpers import DATA

USER = {"role": "user", "content": "2+2?"}
REPLY = {"role": "assistant", "content": "It is \\boxed{4}."}
BFCL = {
    "id": "simple_0",
    "question": [[USER]],
    "function": [{"name": "add", "parameters": {"type": "dict", "properties": {"type": {"type": "float"}}}}],
}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*rows, name="d.jsonl"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def one(row, **columns):
    (problem,) = load_problems(write(row), columns=Columns(**columns))
    return problem


@pytest.mark.parametrize(
    ("row", "answer", "solution", "verifier"),
    [
        ({"prompt": "?"}, None, None, None),
        ({"prompt": "?", "question": "other", "answer": "4"}, "4", None, None),
        ({"problem": "?", "question": "?", "Ground Truth": 4}, "4", None, None),
        ({"prompt": "?", "solution": "4"}, "4", "4", None),
        ({"prompt": "?", "answer": "", "solution": "Add them."}, None, "Add them.", None),
        ({"question": "?", "answer": "So.\n#### -1,000"}, "-1,000", "So.\n#### -1,000", "math"),
        ({"question": "?", "answer": "#### 3 reasons\nRain."}, "#### 3 reasons\nRain.", None, None),
        ({"question": "?", "answer": "work\n#### 18 dollars"}, "18", "work\n#### 18 dollars", "math"),
        ({"question": "?", "answer": r"so \boxed{18}"}, "18", r"so \boxed{18}", "math"),
        ({"question": "?", "answer": "The answer is 18"}, "The answer is 18", None, None),
        ({"prompt": "?", "answer": "4", "Verifier": "math"}, "4", None, "math"),
        ({"prompt": "?", "answer": "#### 4", "verifier": "exact"}, "4", "#### 4", "exact"),
        ({"prompt": "?", "answer": "4", "verifier": "mine.py:f"}, "4", None, None),
        ({"prompt": "?", "answer": "4", "verifier": ["math"]}, "4", None, None),
        ({"problem": "?", "solution": r"\boxed{\{x^{2}}"}, r"\{x^{2}", r"\boxed{\{x^{2}}", "math"),
        ({"problem": "?", "solution": r"$\boxed 2$."}, "2", r"$\boxed 2$.", "math"),
        ({"problem": "?", "solution": r"\boxed{0.5}", "answer": "1/2"}, "1/2", r"\boxed{0.5}", "math"),
        ({"prompt": "?", "answer": {"name": "f", "arguments": {}}}, '{"name": "f", "arguments": {}}', None, None),
        ({"question": "?", "function": "f(x) = x", "answer": "1"}, "1", None, None),
    ],
)
def test_the_usual_columns(row, answer, solution, verifier):
    problem = one(row)
    assert (problem.prompt, problem.answer, problem.solution, problem.verifier) == ("?", answer, solution, verifier)
    assert problem.columns == row


def score(problem, text, verifier=None):
    return GRADERS[verifier or problem.verifier].grade(text, problem, SandboxConfig()).score


def test_the_boxes_of_a_solution_are_read_as_the_grader_reads_them():
    problem = one({"problem": "?", "solution": r"x=\boxed{3} or x=\boxed{5}"})
    assert [score(problem, text) for text in (problem.solution, r"\boxed{5, 3}", r"\boxed{5}")] == [1, 1, 0]
    assert score(one({"problem": "?", "solution": r"\boxed{\frac12} or \boxed{0.5}"}), "1/2") == 1


def test_parquet_adds_no_null_fields_to_calls_and_schemas():
    rows = [
        {
            "prompt": "?",
            "answer": {"name": name, "arguments": {key: value}},
            "tools": [{"name": name, "parameters": {"properties": {key: {"type": "string", extra: "x"}}}}],
        }
        for name, key, value, extra in [("w", "city", "Rome", "title"), ("p", "who", "Al", "a"), ("p", "who", "B", "b")]
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "d.parquet")
    for problem, row in zip(load_problems("d.parquet"), rows, strict=True):
        assert (problem.tools, problem.columns) == (row["tools"], row)
        assert score(problem, json.dumps(row["answer"]), "tool_call") == 1
    call = {"name": "f", "arguments": {"meant": None}}
    assert json.loads(one({"prompt": "?", "answer": call}).answer) == call


def test_the_forms_of_tools():
    tool = {"name": "add"}
    for tools in (tool, json.dumps(tool), [json.dumps(tool)], json.dumps([json.dumps(tool)])):
        assert one({"prompt": "?", "tools": tools}).tools == [tool]
    for tools in (None, "", []):
        assert one({"prompt": "?", "tools": tools}).tools == ()


def test_messages_written_out_are_a_chat_in_a_prompt_but_text_in_a_response():
    (response,) = load_responses(write({"prompt": json.dumps([USER]), "response": json.dumps([REPLY])}))
    assert (response.problem.prompt, response.text) == ([USER], json.dumps([REPLY]))


def test_token_ids_are_read_and_checked():
    assert load_responses(write({"response": "a", "completion_ids": [0, 7]}))[0].token_ids == (0, 7)
    with pytest.raises(UserError, match="line 1: 'completion_ids' must be a list"):
        load_responses(write({"response": "a", "completion_ids": ["a"]}))


def test_named_columns_win_and_reach_into_nested_fields():
    row = {"prompt": "no", "answer": "no", "Input": "?", "gold": {"value": 1.5, "steps": "Halve 3."}}
    problem = one(row, prompt="input", answer="gold.value", solution="gold.steps")
    assert (problem.prompt, problem.answer, problem.solution) == ("?", "1.5", "Halve 3.")
    with pytest.raises(UserError, match=r"line 1: no column 'gold\.size'.*'Input'"):
        one(row, answer="gold.size")


def test_a_named_column_finds_the_header_of_a_table():
    Path("d.csv").write_text("Title\nFrage;Antwort\nWie viel, bitte?;1,5\n")
    (problem,) = load_problems("d.csv", columns=Columns("frage", "antwort"))
    assert (problem.prompt, problem.answer) == ("Wie viel, bitte?", "1,5")


def test_a_list_as_answer_reaches_rewards_but_is_not_made_into_text(caplog):
    problem = one({"prompt": "?", "answer": ["a", "b"]})
    assert (problem.answer, problem.columns["answer"]) == (None, ["a", "b"])
    assert "line 1: 'answer' is a list" in caplog.text


def test_the_last_turn_of_a_conversation_is_its_solution():
    problem = one({"messages": [USER, REPLY]})
    assert (problem.prompt, problem.answer, problem.solution) == ([USER], "4", REPLY["content"])


def test_messages_may_have_text_parts_or_be_written_out_in_a_cell():
    assert one({"prompt": [{"role": "user", "content": [{"type": "text", "text": "2+2?"}]}]}).prompt == [USER]
    Path("d.csv").write_text(f'prompt\n"{[USER]}"\n"[1, 2]"\n')
    assert [problem.prompt for problem in load_problems("d.csv")] == [[USER], "[1, 2]"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"prompt": [USER, REPLY | {"tool_calls": [{"name": "add"}]}]}, "a reply cannot continue"),
        ({"prompt": []}, "is empty"),
        ({"prompt": json.dumps([USER])[:-1]}, "not valid JSON"),
        ({"prompt": "?", "tools": ["hammer"]}, "function schemas"),
        ({"prompt": "?", "tools": '[{"name": '}, "function schemas"),
        ({"prompt": [USER | {"content": " "}]}, "is empty"),
        ({"prompt": ["2+2?"]}, "list of messages"),
        ({"prompt": [USER | {"role": "human"}]}, "role 'human'"),
        ({"prompt": [USER | {"content": [{"type": "audio"}]}]}, "that is text"),
        ({"prompt": "?", "answer": "1", "ground_truth": "2"}, "--answer-column"),
        ({"prompt": "?", "test_list": []}, "any program would pass"),
        ({"nums": [1, 2.5], "target": 3}, "whole numbers"),
        (BFCL, "possible_answer/d.jsonl does not exist"),
        (BFCL | {"question": [[USER], [USER]]}, "several turns"),
        (BFCL | {"ground_truth": ["add(1)"]}, "list of calls"),
    ],
)
def test_a_bad_row_is_refused(row, cause):
    with pytest.raises(UserError, match=f"d.jsonl, line 1: .*{cause}"):
        one(row)


def test_a_verl_parquet_file_keeps_its_nested_columns():
    row = {
        "data_source": "openai/gsm8k",
        "prompt": [{"role": "system", "content": "Add.", "name": "rules"}, USER],
        "reward_model": {"style": "rule", "ground_truth": "4"},
        "extra_info": {"index": 0, "answer": "2+2=4\n#### 4"},
    }
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row, row | {"data_source": "mine"}]), "d.parquet")
    maths, other = load_problems("d.parquet")
    assert (maths.prompt, maths.answer, maths.solution) == (row["prompt"], "4", "2+2=4\n#### 4")
    assert (maths.verifier, other.verifier) == ("math", None)
    assert all(maths.columns[key] == row[key] for key in ("data_source", "reward_model", "extra_info"))


def test_countdown_in_a_table_and_in_verls_layout():
    Path("d.csv").write_text('target,nums\n10,"[2, 5]"\n')
    (table,) = load_problems("d.csv")
    truth = {"ground_truth": {"target": 10, "numbers": [2, 5]}}
    verl = one({"data_source": "countdown", "prompt": [USER], "reward_model": truth})
    assert table.target == verl.target == Countdown([2, 5], 10)
    assert table.verifier == verl.verifier == "countdown"
    assert "2, 5" in table.prompt and "10" in table.prompt and verl.prompt == [USER]


def test_svamp():
    problem = one({"Body": "Dan had 4.", "Question": "How many?", "Equation": "( 4.0 )", "Answer": 40.0})
    assert (problem.prompt, problem.answer, problem.verifier) == ("Dan had 4. How many?", "40", "math")


def test_humaneval():
    problem = one({"prompt": "def f():\n", "entry_point": "f", "canonical_solution": "    return 1\n", "test": "T"})
    assert (problem.prompt, problem.solution, problem.verifier) == ("def f():\n", "def f():\n    return 1\n", "code")
    assert problem.target == CodeTests(["T\ncheck(f)"], prefix="def f():\n", entry_point="f")


@pytest.mark.parametrize(
    "own",
    [
        {"prompt": "Double it.", "test_imports": ["import math"]},
        {"text": "Double it.", "test_setup_code": "import math"},
    ],
)
def test_an_mbpp_prompt_names_the_function_and_shows_no_test(own):
    tests = ["assert math.isclose(abs(twice(21)), 42)"]
    problem = one(own | {"code": "def helper(): ...\ndef twice(n):\n  return 2 * n", "test_list": tests})
    assert "def twice(n):" in problem.prompt and problem.prompt.startswith("Double it.") and "21" not in problem.prompt
    assert problem.target == CodeTests(tests, "import math", entry_point="twice")


def test_bfcl_is_joined_with_its_answers_by_id():
    calls = [{"add": {"type": ["", 2.0], "unit": [""], "range": [{"low": [1, 0]}]}}]
    write(
        {"id": "other", "ground_truth": []}, {"id": "simple_0", "ground_truth": calls}, name="possible_answer/d.jsonl"
    )
    problem = one(BFCL)
    assert (problem.prompt, problem.target, problem.verifier) == ([USER], ExpectedCalls(calls), "tool_call")
    assert problem.tools[0]["parameters"] == {"type": "object", "properties": {"type": {"type": "number"}}}
    assert json.loads(problem.solution.split("\n")[1])["arguments"] == {"type": 2.0, "range": {"low": 1}}
    (saved,) = load_responses(write({**problem.columns, "response": ""}, name="replies.jsonl"))
    assert saved.problem.target == problem.target
    with pytest.raises(UserError, match="has no id 'simple_1'"):
        one(BFCL | {"id": "simple_1"})


def test_a_printed_record_reads_back_as_the_same_problem():
    tools = [{"type": "function", "function": {"name": "add"}}]
    record = problem_record(one({"messages": [USER, REPLY], "tools": tools}))
    assert record["tools"] == [{"name": "add"}]
    assert problem_record(one(record)) == record
    assert problem_record(one({"prompt": "?"})) == {"id": "d.jsonl, line 1", "prompt": "?", "answer": None}


def test_responses_need_no_prompt_and_may_be_empty():
    rows = [{"answer": "4", "response": response} for response in ("", " 4\n", 4, [REPLY])]
    responses = load_responses(write(*rows))
    assert [response.text for response in responses] == ["", " 4\n", "4", REPLY["content"]]
    assert {response.problem.answer for response in responses} == {"4"}


def test_a_response_in_a_table_keeps_its_indentation():
    Path("d.csv").write_text("Answer,Reply\n1,    return 1\n2,\n")
    assert [response.text for response in load_responses("d.csv", response="reply")] == ["    return 1", ""]


@pytest.mark.parametrize(("row", "cause"), [({"answer": "4"}, "no column 'response'"), ({"response": None}, "is null")])
def test_a_missing_response_is_refused(row, cause):
    with pytest.raises(UserError, match=f"line 1: .*{cause}"):
        load_responses(write(row))


@pytest.mark.skipif(not DATA.is_dir(), reason="needs the public data sets")
@pytest.mark.parametrize(
    ("file", "rows", "verifier", "first"),
    [
        ("gsm8k/train.jsonl", 7473, "math", "72"),
        ("gsm8k/test.jsonl", 1319, "math", "18"),
        ("math500/test.jsonl", 500, "math", "\\left( 3, \\frac{\\pi}{2} \\right)"),
        ("svamp/SVAMP.json", 1000, "math", "51"),
        ("humaneval/HumanEval.jsonl.gz", 164, "code", None),
        ("mbpp/sanitized-mbpp.json", 427, "code", None),
        ("bfcl/BFCL_v4_simple_python.json", 400, "tool_call", None),
        ("bfcl/BFCL_v4_multiple.json", 200, "tool_call", None),
        ("hotpotqa/qa_train.json", 100, None, "a spirit"),
    ],
)
def test_the_published_files(file, rows, verifier, first):
    problems = load_problems(str(DATA / file))
    assert len({problem.id for problem in problems}) == rows
    assert all(problem.answer and problem.verifier == verifier for problem in problems)
    assert first is None or problems[0].answer == first
    if verifier == "code":
        assert all(f"def {problem.target.entry_point}(" in problem.prompt for problem in problems)


@pytest.mark.skipif(not DATA.is_dir(), reason="needs the public data sets")
def test_the_answers_found_in_maths_solutions_are_the_published_ones():
    published = load_problems(str(DATA / "math500/test.jsonl"))
    found = load_problems(write(*({"problem": problem.prompt, "solution": problem.solution} for problem in published)))
    others = {
        own.answer: problem for problem, own in zip(found, published, strict=True) if problem.answer != own.answer
    }
    # One solution boxes its answer twice, in two forms.
    assert [problem.answer for problem in others.values()] == [r"\boxed{15\frac{39}{40}}, \boxed{\frac{639}{40}}"]
    assert all(score(problem, rf"\boxed{{{answer}}}") == 1 for answer, problem in others.items())
