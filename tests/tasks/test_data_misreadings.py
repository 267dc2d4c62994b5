"""Files whose text is not what it seems: decimal commas, single backslashes, and rows like a header."""

import pytest

from jaxreflect import UserError
from jaxreflect.tasks.data import load_responses
from tests.tasks.saved_rows import read, saved, typed, warnings


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("separator", "given", "expected", "warns"),
    [
        (";", ["0,75", "2,375", "1.200,5", "-3,5 kg", "8"], ["0.75", "2.375", "1200.5", "-3.5 kg", "8"], True),
        (";", ["2,375", "8"], None, True),
        (";", ["0,75", "0.5"], None, True),
        ("\t", ["0,75"], None, True),
        (";", ["2,375", "0.5"], None, False),
        ("\t", ["2,375", "(1,2)"], None, False),
    ],
)
def test_decimal_commas_are_judged_by_all_answers(separator, given, expected, warns, caplog):
    problems = typed("d.csv", f"prompt{separator}answer\n" + "".join(f"?{separator}{answer}\n" for answer in given))
    assert [problem.answer for problem in problems] == (expected or given)
    assert ("decimal comma" in warnings(caplog)) == warns


@pytest.mark.parametrize("latex", [r"\frac12", r"2 \times 3", r"\boxed{1}", r"\text{m}", r"\right)", r"\sqrt2", r"\up"])
def test_latex_with_single_backslashes_is_refused(latex):
    with pytest.raises(UserError, match=r"line 2: .*single backslash"):
        typed("d.jsonl", f'{{"prompt": "?"}}\n{{"prompt": [{{"role": "user", "content": "{latex}"}}]}}')


def test_a_doubtful_backslash_gives_a_warning_and_real_control_characters_give_none(caplog):
    read({"prompt": "def f(x):\n\tfrac = x % 1\n\ttotal = 0\nelse\r\nend, for $5\ne.g. $6"})
    load_responses(saved({"response": "\frac12"}))
    assert not warnings(caplog)
    for latex in (r"$x \ne 1$", r"\\pi \times 2", r"\backsim", r'\frac12", "solution": "\\pi'):
        caplog.clear()
        typed("d.jsonl", f'{{"prompt": "{latex}"}}')
        assert "line 1" in warnings(caplog) and "single backslash" in warnings(caplog)
    with pytest.raises(UserError, match="single backslash"):
        typed("d.csv", "prompt\n\"[{'role': 'user', 'content': '\\frac12'}]\"")


@pytest.mark.parametrize(
    "table",
    [
        "text,label\nhello,0\nquestion,1\nbye,0\n",
        "text,label\nhello,0\n\nquestion,1\nbye,0\n",
        "Review Text,Stars\nquestion,1\nbye,0\n",
        "text,label\nquestion,answer\nbye,0\n",
        ",review,stars\n0,problem,1\n1,bye,0\n",
        "review,stars\nquestion; or not,1\nbye,0\n",
        'review,stars\n"a\nquestion\nb",1\n',
        "text\nhello\nquestion\nbye\n",
    ],
)
def test_a_row_is_not_taken_for_the_header(table):
    with pytest.raises(UserError, match="line 1: no prompt column among"):
        typed("d.csv", table)


def test_a_header_wins_over_a_row_that_reads_like_one_but_a_title_does_not():
    for header, columns in [("prompt,label", {}), ("review,stars", {"prompt": "review"})]:
        problems = typed("d.csv", f"{header}\nhello,0\nquestion,answer\n", **columns)
        assert [problem.prompt for problem in problems] == ["hello", "question"]
    for title in ("Quiz, week one\n", "Author,Al\n\n", "Quiz,\n", "quiz\n"):
        assert [problem.prompt for problem in typed("d.csv", f"{title}question,points\nWhy?,1\n")] == ["Why?"]
    for top in ("Class,Maths,\nquestion,points,level", "Class,Maths,Al\nquestion,answer,level"):
        assert [problem.prompt for problem in typed("d.csv", f"{top}\nWhy?,1,2\n")] == ["Why?"]


def test_numpys_arrays_in_a_table_are_read_as_lists(caplog):
    span = "{'text': array(['in May'], dtype=object), 'answer_start': array([7])}"
    assert read({"question": "When?", "answers": span}, form="csv")[0].answer == "in May"
    items = "[{'text': 'ash', 'label': 'A'}, {'text': 'dew', 'label': 'B'}]"
    nested = f"{{'stem': 'Wet?', 'choices': array({items},\n dtype=object)}}"
    assert read({"question": nested, "answerKey": "B"}, form="csv")[0].prompt == "Wet?\nA. ash\nB. dew"
    rule = "{'ground_truth': '9', 'tags': array(['sum'], dtype=object)}"
    chat = "[{'role': 'user', 'content': '4+5?'}\n {'role': 'assistant', 'content': '9'}]"
    assert read({"prompt": "4+5?", "reward_model": rule, "messages": chat}, form="csv")[0].answer == "9"
    assert not warnings(caplog)


@pytest.mark.parametrize(
    ("other", "first", "warns"), [("['y']", "x", False), ("7", "['x']", False), ("['y', 'z']", "['x']", True)]
)
def test_a_list_of_one_in_a_table_is_judged_by_all_answers(other, first, warns, caplog):
    problems = read(*({"prompt": "What is printed?", "answer": answer} for answer in ("['x']", other)), form="csv")
    assert problems[0].answer == first and bool(warnings(caplog)) == warns


def test_a_spreadsheets_total_gives_a_warning(caplog):
    typed("d.csv", "prompt,answer\nTotal,1\nThe total of 1 and 2?,3\n")
    assert not warnings(caplog)
    typed("d.csv", "prompt,answer\n1+2?,3\nGrand total:,3\n")
    assert "line 3" in warnings(caplog) and "sums up" in warnings(caplog)


def test_options_beside_verls_ground_truth_give_a_warning_and_notes_on_a_row_give_none(caplog):
    rating = "Hard enough that a student of the subject would need most of an afternoon for it"
    read({"prompt": "Add 3 and 4.", "answer": "7", "a": 3, "b": 4, "c": 7, "Rated difficulty": rating})
    assert not warnings(caplog)
    read({"prompt": "It rains, so", "reward_model": {"ground_truth": 0, "choices": ["we stay in", "we tan"]}})
    assert "'reward_model.choices' looks like a part" in warnings(caplog)
