"""Rows that spread a problem over several columns."""

import json

import pytest

from jaxreflect import UserError
from jaxreflect.cli import main
from jaxreflect.tasks.data import load_responses, problem_record
from jaxreflect.tasks.graders import GRADERS, SandboxConfig
from tests.tasks.saved_rows import read, saved, typed, warnings

ASK, SAY = {"role": "user", "content": "Say hi."}, {"role": "assistant", "content": "Hi."}
RULES = {"role": "system", "content": "Be brief."}
FISH, ANIMALS = "Which is a fish?", ["seal", "cod", "newt"]
LISTED = f"{FISH}\nA. seal\nB. cod\nC. newt"
STORY = "Mia has 7 hens and sells 2."
RENDERED = "<|im_start|>user\nSay hi.<|im_end|>\n<|im_start|>assistant\n"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


in_every_format = pytest.mark.parametrize("form", ["jsonl", "csv", "tsv", "parquet"])
LETTERED = dict(zip("ABC", ANIMALS, strict=True))
# Each layout as a function of the right option's place.
CHOICES = {
    "mmlu": lambda i: {"question": FISH, "choices": ANIMALS, "answer": i},
    "from one": lambda i: {"question": FISH, "options": ANIMALS, "answer": i + 1},
    "by text": lambda i: {"question": FISH, "options": ANIMALS, "answer": ANIMALS[i]},
    "mmlu-pro": lambda i: {"question": FISH, "options": ANIMALS, "answer": "ABC"[i], "answer_index": i},
    "arc": lambda i: {"question": FISH, "choices": {"text": ANIMALS, "label": list("123")}, "answerKey": "123"[i]},
    "raw arc": lambda i: {
        "question": {"stem": FISH, "choices": [{"label": key, "text": text} for key, text in LETTERED.items()]},
        "answerKey": "ABC"[i],
    },
    "medqa": lambda i: {"question": FISH, "answer": ANIMALS[i], "options": LETTERED, "answer_idx": "ABC"[i]},
    "aqua": lambda i: {"question": FISH, "options": ["A)seal", "B)cod", "C)newt"], "correct": "ABC"[i]},
    "one text": lambda i: {"Problem": FISH, "options": "a ) seal , b ) cod , c ) newt", "correct": "abc"[i]},
    "hellaswag": lambda i: {"ctx": FISH, "endings": ANIMALS, "label": str(i)},
    "columns": lambda i: {"Question": FISH, **LETTERED, "Answer": f"({'ABC'[i]})"},
    "medmcqa": lambda i: {"question": FISH, "opa": "seal", "opb": "cod", "opc": "newt", "cop": i},
    "answers": lambda i: {"question": FISH, "answers": ANIMALS, "label": i},
    "answers by index": lambda i: {"question": FISH, "answers": ANIMALS, "answer": i},
    "camel case": lambda i: {"question": FISH, "answerChoices": ANIMALS, "correctIndex": i},
    "input and target": lambda i: {"input": FISH, **LETTERED, "target": "ABC"[i]},
    "bars": lambda i: {"question": FISH, "choices": " | ".join(ANIMALS), "gold_idx": i},
    "lines": lambda i: {"question": FISH, "option_list": "\n".join(ANIMALS), "answer": ANIMALS[i]},
    "listed already": lambda i: {"prompt": LISTED, "choices": ANIMALS, "answer": i},
}


@in_every_format
@pytest.mark.parametrize("layout", CHOICES)
def test_options_are_listed_and_the_answer_is_a_letter(layout, form, caplog):
    problems = read(*map(CHOICES[layout], range(3)), form=form)
    assert [(p.prompt, p.answer, p.verifier) for p in problems] == [(LISTED, letter, "math") for letter in "ABC"]
    assert not warnings(caplog)


def test_only_the_right_letter_is_paid():
    problem = read(*map(CHOICES["mmlu"], (1, 0)))[0]
    verdicts = [GRADERS["math"].grade(rf"\boxed{{{text}}}", problem, SandboxConfig()) for text in "BA1"]
    assert [verdict.correct for verdict in verdicts] == [True, False, False]


def test_a_right_answer_beside_wrong_ones_takes_every_place():
    rows = [{"question": "?", "correct_answer": f"r{n}", "distractor1": "x", "distractor2": "y"} for n in range(30)]
    problems = read(*rows)
    assert all(f"{problem.answer}. r{n}" in problem.prompt for n, problem in enumerate(problems))
    assert {problem.answer for problem in problems} == set("ABC")


@in_every_format
@pytest.mark.parametrize(
    "marked",
    [
        {"target_scores": {"cod": 1, "seal": 0, "newt": 0}},
        {"mc1_targets": {"choices": ANIMALS, "labels": [0, 1, 0]}},
        {"multiple_choice_targets": ANIMALS, "multiple_choice_scores": [0, 1, 0]},
        {"answers": [{"answer": animal, "isCorrect": animal == "cod"} for animal in ANIMALS]},
    ],
)
def test_options_may_say_themselves_which_is_right(marked, form, caplog):
    (problem,) = read({"question": FISH, **marked}, form=form)
    assert sorted(line[3:] for line in problem.prompt.splitlines()[1:]) == sorted(ANIMALS)
    assert f"{problem.answer}. cod" in problem.prompt and not warnings(caplog)


def test_the_whole_file_decides_what_a_number_means(caplog):
    def answers(*given):
        return [p.answer for p in read(*({"question": "?", "choices": ["2", "9", "1"], "answer": a} for a in given))]

    assert (answers(2, 0), answers(2, 3), answers(2, 9)) == (["C", "A"], ["B", "C"], ["A", "B"])
    assert answers([0, 2], [1]) == ["A, C", "B"] and answers(-1) == [None] and not warnings(caplog)
    assert answers(2) == ["C"] and "counting from 0" in warnings(caplog)
    for given, cause in [(["2"], "no row shows"), ([0, 3], "the rows above"), ([5], "none of the row's options")]:
        with pytest.raises(UserError, match=cause):
            answers(*given)


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Is it a seal, a cod or a newt?", "choices": ANIMALS, "answer": "cod"},
        {"prompt": "1) seal 2) cod 3) newt", "choices": ANIMALS, "answer": "2"},
        {"prompt": "Add 3 and 4.", "a": 3, "b": 4, "op1": 3, "op2": 4, "num_options": 2, "answer": "7"},
        {"prompt": "Solve it.", "answer1": "2", "answer2": "two", "answer": "2"},
        {"prompt": "Solve it.", "answers": ["two", "a pair"], "answer": "2"},
        {"prompt": "Solve it.", "options": {"temperature": 1}, "answer": "2"},
    ],
)
def test_what_needs_no_list_of_options_stays_as_it_is(row):
    (problem,) = read(row)
    assert (problem.prompt, problem.answer) == (row["prompt"], row["answer"])


@pytest.mark.parametrize(
    ("prompt", "options", "gold"),
    [
        ("(a) cod (b) newt (c) seal", ANIMALS, "CA"),
        ("1) seal 2) cod 3) newt", ANIMALS, "12"),
        (LISTED, list("ABC"), "AB"),
        (RENDERED.replace("Say hi.", LISTED), ANIMALS, "AB"),
    ],
)
def test_a_prompt_that_lists_its_options_keeps_its_labels(prompt, options, gold, caplog):
    problems = read(*({"prompt": prompt, "choices": options, "answer": index} for index in (0, 1)))
    assert [(p.prompt, p.answer) for p in problems] == [(prompt, label) for label in gold] and not warnings(caplog)


def test_options_follow_a_passage_and_a_chat_and_a_named_column():
    row = {"question": FISH, "options": ANIMALS, "answer": "B"}
    assert read({"article": STORY, **row})[0].prompt == f"{STORY}\n\n{LISTED}"
    assert read(row | {"question": [RULES, ASK | {"content": FISH}]})[0].prompt == [RULES, ASK | {"content": LISTED}]
    assert read(row, prompt="question")[0].prompt == LISTED


SHAREGPT = [{"from": "system", "value": "Be brief."}, {"from": "human", "value": "Say hi."}]


@in_every_format
@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"conversations": [*SHAREGPT, {"from": "gpt", "value": "Hi."}]}, [RULES, ASK]),
        ({"system": "Be brief.", "conversation": [ASK, SAY]}, [RULES, ASK]),
        ({"conversations": [{"from": "human", "text": "Say hi."}, {"from": "gpt", "text": "Hi."}]}, [ASK]),
        ({"instruction": "Say hi.", "input": "<noinput>", "output": "Hi."}, "Say hi."),
        ({"prompt": [ASK], "completion": [SAY]}, [ASK]),
        ({"prompt": [ASK], "completion": [SAY, ASK, SAY]}, [ASK, SAY, ASK]),
        ({"prompt": "Say hi.", "completion": "Hi."}, "Say hi."),
        ({"prompt": "Say hi.", "messages": [ASK, SAY]}, "Say hi."),
        ({"prompt": "Say hi.", "messages": [RULES, ASK, SAY]}, [RULES, ASK]),
        ({"prompt": RENDERED, "completion": "Hi.", "system": "Say hi."}, RENDERED),
        ({"prompt": [{"name": None, **ASK}], "solution": [SAY]}, [ASK]),
        ({"instruction": "Say hi.", "input": "", "output": "Hi."}, "Say hi."),
        ({"instruction": "Greet.", "input": "Al", "output": "Hi.", "text": "## Greet.\n## Al\n## Hi."}, "Greet.\n\nAl"),
        ({"instruction": "Say hi.", "output": "Hi.", "history": [["Say hi.", "Hi."]]}, [ASK, SAY, ASK]),
        ({"instruction": "Greet her.", "context": STORY, "response": "Hi."}, f"Greet her.\n\n{STORY}"),
        ({"system_prompt": "Be brief.", "question": "Say hi.", "response": "Hi."}, [RULES, ASK]),
    ],
)
def test_a_prompt_and_its_reply_need_no_flag(row, prompt, form, caplog):
    (problem,) = read(row, form=form)
    assert (problem.prompt, problem.solution, problem.started) == (prompt, "Hi.", "") and not warnings(caplog)


def test_an_instruction_keeps_its_input_when_its_columns_are_named():
    (problem,) = read({"instruction": "Add 5.", "input": "5", "output": "10"}, prompt="instruction", solution="output")
    assert (problem.prompt, problem.solution) == ("Add 5.\n\n5", "10")


def test_what_a_model_said_is_no_reference():
    assert read({"prompt": "?", "answer": "", "response": r"\boxed{3}"})[0].reference is None
    assert read({"prompt": "?", "response": "3", "completion_ids": [3]})[0].reference is None
    assert read({"prompt": "?", "completion": "3", "label": False})[0].reference is None
    for column in ("response", "completion"):
        (response,) = load_responses(saved({"prompt": "?", column: "3"}), response=column)
        assert (response.text, response.problem.reference) == ("3", None)


def test_a_thought_beside_the_last_turn_is_in_the_solution_but_not_the_answer():
    thinking = SAY | {"reasoning_content": "A greeting."}
    for problem in read({"messages": [ASK, thinking]}, {"prompt": [ASK], "completion": [thinking]}):
        assert (problem.solution, problem.answer) == ("<think>\nA greeting.\n</think>\n\nHi.", "Hi.")


def test_a_turn_of_no_weight_is_not_learnt():
    turns = [SHAREGPT[1], {"from": "gpt", "value": "No.", "weight": 0}] * 2
    (problem,) = read({"conversations": turns})
    assert problem.prompt[1]["weight"] == 0 and problem.reference is None


def test_a_last_function_call_is_the_answer():
    call = {"name": "wave", "arguments": {"hand": "left"}}
    openai = {"role": "assistant", "tool_calls": [{"function": call | {"arguments": json.dumps(call["arguments"])}}]}
    sharegpt = {"from": "function_call", "value": json.dumps(call)}
    for problem in read({"messages": [ASK, openai]}, {"conversations": [*SHAREGPT, sharegpt]}):
        assert json.loads(problem.answer) == [call]
        assert GRADERS[problem.verifier].grade(problem.solution, problem, SandboxConfig()).correct


@in_every_format
def test_a_started_reply_is_no_solution(form):
    (problem,) = read({"prompt": [ASK, SAY | {"content": "Well, "}], "answer": "hi"}, form=form)
    assert (problem.prompt, problem.started, problem.solution) == ([ASK], "Well, ", None)
    (again,) = read(problem_record(problem))
    assert (again.prompt, again.started) == ([ASK], "Well, ")


def test_broken_messages_in_a_cell_do_not_pass_for_text():
    with pytest.raises(UserError, match="not valid JSON"):
        read({"prompt": json.dumps([{"name": "Al", **ASK}])[:-1]}, form="csv")
    with pytest.raises(UserError, match="a list of messages"):
        read({"conversation": [{"input": "Say hi.", "output": "Hi."}]}, form="csv")
    text = '[{"name": "Al", "role": "user"}] Who is an admin?'
    assert read({"prompt": text}, form="csv")[0].prompt == text


def test_messages_as_numpy_prints_them_are_a_chat():
    assert read({"prompt": f"[{RULES}\n {ASK}]"}, form="csv")[0].prompt == [RULES, ASK]


@pytest.mark.parametrize(
    ("column", "gap"), [("Body", " "), ("story", "\n\n"), ("context", "\n\n"), ("passage", "\n\n")]
)
def test_a_story_goes_before_its_question_once(column, gap, caplog):
    problems = read({column: STORY, "question": "How many?"}, {column: STORY, "question": f"{STORY}{gap}How many?"})
    assert [problem.prompt for problem in problems] == [f"{STORY}{gap}How many?"] * 2 and not warnings(caplog)


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        ({"table": [["hens", 7]], "question": "How many?"}, {}),
        ({"context": [["Hens", [STORY]]], "question": "How many?"}, {}),
        ({"lead_in": STORY, "question": "How many?"}, {}),
        ({"story": STORY, "question": "How many?"}, {"prompt": "question"}),
        ({"story": STORY, "prompt": [ASK]}, {}),
        ({"context": STORY, "prompt": "How many?"}, {}),
        ({"choices": ["cod"], "question": FISH}, {}),
        ({"system": "metric", "question": "How far?"}, {}),
        ({"story": STORY, "prompt": RENDERED}, {}),
        ({"choices": ANIMALS, "prompt": RENDERED}, {}),
        ({"system": "Be rude.", "prompt": [RULES, ASK]}, {}),
        ({"document": "farm_17.pdf", "question": "How many?"}, {}),
        ({"code": "x = 7\nx -= 2", "question": "What is x?"}, {}),
        ({"story": STORY, "question": "How many?"}, {"whole": False}),
    ],
)
def test_a_part_that_is_left_out_is_named_once(row, columns, caplog):
    left_out, kept = row
    assert read(row, row, **columns)[1].prompt == row[kept]
    assert warnings(caplog).count(f"{left_out!r} looks like a part of the prompt") == 1


@pytest.mark.parametrize(
    ("row", "left_out"),
    [
        ({"answer": "5", "question": "How many?", "the_facts": STORY}, "the_facts"),
        ({"question": FISH, "animals": ANIMALS, "answer": "B"}, "animals"),
        ({"question": FISH, "possible_answers": ANIMALS, "answer": 1}, "possible_answers"),
        ({"prompt": FISH, "extra_info": {"choices": ANIMALS}, "answer": "B"}, "extra_info.choices"),
    ],
)
def test_a_part_is_noticed_under_any_name_and_in_any_place(row, left_out, caplog):
    read(row)
    assert f"{left_out!r} looks like a part of the prompt" in warnings(caplog)


def test_columns_about_a_problem_give_no_warning(caplog):
    about = {"source": "A book of sums for the young.", "subject": "farm sums", "num_options": 0, "image": None}
    about |= {"tags": ["farm", "sums"], "multiple_choice": False, "extra_info": {"index": 3}}
    assert read({"question": "How many?", **about, "explanation": STORY, "answer": 5})[0].prompt == "How many?"
    assert not warnings(caplog)


@in_every_format
def test_a_list_of_one_answer_is_that_answer(form, caplog):
    (problem,) = read({"question": "?", "solution": ["Halve it."], "final_answer": ["x+1"]}, form=form)
    assert problem.answer == "x+1" and not warnings(caplog)


def test_an_infinite_answer_stays_as_typed():
    assert read({"question": "?", "answer": -float("inf")})[0].answer == "-Infinity"


def test_answers_in_other_wrappings(caplog):
    assert read({"question": "?", "answer": ["Twice 4.\n#### 8"]})[0].answer == "8"
    assert read({"question": "?", "answers": {"text": ["Oslo", "Oslo"], "answer_start": [0, 9]}})[0].answer == "Oslo"
    assert read({"question": "?", "answer": {"value": "Oslo", "aliases": ["Christiania"]}})[0].answer == "Oslo"
    assert read({"prompt": "?", "reward_model": {"ground_truth": '["8"]'}})[0].answer == "8"
    assert read({"prompt": "?", "answer": "[8]"}, form="csv")[0].answer == "[8]" and not warnings(caplog)
    (problem,) = read({"question": "?", "golden_answers": ["Oslo", "Christiania"]})
    assert (problem.answer, problem.raw_answer) == ("Oslo", ["Oslo", "Christiania"]) and "several" in warnings(caplog)


def test_without_whole_only_the_three_columns_are_read(caplog, capsys):
    row = {
        "story": STORY,
        "question": "\frac12",
        "choices": ANIMALS,
        "answer": 1,
        "completion": "Hi.",
        "system": "Be so.",
    }
    assert main(["data", saved(row), "--no-whole"]) == 0
    assert json.loads(capsys.readouterr().out) == {"id": "d.jsonl, line 1", "prompt": "\frac12", "answer": "1"}
    assert typed("d.csv", "prompt;answer\n?;0,75\n", whole=False)[0].answer == "0,75"
    assert typed("d.csv", "Class,Maths\nquestion,points\nWhy?,1\n", whole=False)[0].prompt == "Why?"
    with pytest.raises(UserError, match="ends with a message from the assistant"):
        read({"prompt": [ASK, SAY]}, whole=False)
