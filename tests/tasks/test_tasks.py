import re

import pytest

from jaxreflect import UserError
from jaxreflect.tasks.data import default_verifier, load_problems
from jaxreflect.tasks.problem import Problem, Response
from jaxreflect.tasks.verifiers import load_verifier


def grade(verifier, text, answer):
    return load_verifier(verifier)([Response(Problem("p", "?", answer), text)])[0]


def test_the_quickstart_holds_out_problems_whose_arguments_never_occur_in_training():
    train, test = load_problems("requests"), load_problems("requests:test")
    assert len({problem.prompt for problem in test}) >= 200
    assert ("Ring Omar for me.", "phone(Omar)") in {(problem.prompt, problem.answer) for problem in test}
    seen = " ".join(problem.prompt + problem.answer for problem in train).lower()
    assert not any(re.fullmatch(r"\w+\((\w+)\)", problem.answer)[1].lower() in seen for problem in test)


@pytest.mark.parametrize("text", ["phone(Omar) ", "phone(omar)", "phone(Omar).", "Sure: phone(Omar)", ""])
def test_only_the_exact_call_counts(text):
    assert grade(default_verifier("requests"), "phone(Omar)", "phone(Omar)").correct
    assert not grade(default_verifier("requests"), text, "phone(Omar)").correct


def test_exact_forgives_outer_white_space_and_nothing_else():
    assert [grade("exact", text, "1").correct for text in (" 1\n", "", "1 or 2", "11")] == [True, False, False, False]


def test_an_answer_stays_as_typed(tmp_path):
    file = tmp_path / "d.jsonl"
    file.write_text("".join(f'{{"prompt": "?", "answer": {answer}}}\n' for answer in ('"007"', "1.50", "0", "true")))
    assert [problem.answer for problem in load_problems(str(file))] == ["007", "1.50", "0", "true"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [("return [1, 1]", "2 scores for 1"), ("return 1.0", "list of numbers"), ("return 1 / 0", "line 2: ZeroDiv")],
)
def test_a_faulty_reward_function_is_named(tmp_path, body, cause):
    (tmp_path / "r.py").write_text(f"def score(**columns):\n    {body}")
    with pytest.raises(UserError, match=cause):
        grade(f"{tmp_path}/r.py:score", "a", "b")
