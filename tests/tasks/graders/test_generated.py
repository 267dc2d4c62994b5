"""Countdown, and the other tasks of reasoning-gym."""

import inspect
import re

import pytest

from jaxreflect.tasks.graders import GRADERS, SandboxConfig, gym
from jaxreflect.tasks.problem import Countdown, GymEntry, Problem


def countdown(text):
    return GRADERS["countdown"].grade(text, Problem("p", "?", target=Countdown([3, 3, 8, 8], 24)), SandboxConfig())


@pytest.mark.parametrize(
    "text",
    [
        "8/(3-8/3)",  # 23.99999999999999 in floating point
        "I tried 3 + 8 first.\nThe answer is **8 / (3 - 8 / 3) = 24**.",
        "<think>3+3</think><answer>8 ÷ (3 - 8 ÷ 3)</answer> and not 1 + 1",
        r"\boxed{8 \div \left(3 - \frac{8}{3}\right) = 24}",
    ],
)
def test_countdown_is_exact_and_ignores_presentation(text):
    verdict = countdown(text)
    assert (verdict.score, verdict.answer) == (1, "8 / (3 - 8 / 3)")


@pytest.mark.parametrize(
    ("text", "feedback"),
    [
        ("24", "no expression"),
        ("<think>8/(3-8/3)", "no expression"),
        ("3 * 8", "exactly once"),
        ("3 * 8 * 8 / 8 * 3 / 3", "exactly once"),
        ("3 + 3 + 8 + 8 = 24", "is 22, not 24"),
        ("8 / (3 - 3) + 8", "divides by zero"),
        ("8**8**3**3", "whole numbers, + - * /"),
        ("8 // 3 * 8 + 3", "whole numbers, + - * /"),
        ("1+" * 5000 + "1", "one expression"),
        ("<answer>3+3+8+8</answer><answer>8/(3-8/3)</answer>", "several"),
    ],
    ids=lambda text: text[:30],
)
def test_countdown_says_what_is_wrong(text, feedback):
    verdict = countdown(text)
    assert verdict.score == 0
    assert feedback in verdict.feedback


@pytest.fixture(scope="module")
def library():
    return pytest.importorskip("reasoning_gym")


def grade(text, task, entry):
    return GRADERS["gym"].grade(text, Problem("p", "?", target=GymEntry(task, entry)), SandboxConfig())


def test_gym_gives_no_credit_for_containing_the_answer(library):
    entry = library.create_dataset("leg_counting", seed=0, size=1)[0]
    answer = entry["answer"]
    assert library.get_score_answer_fn("leg_counting")(f"1{answer}", entry) > 0
    texts = [answer, f"So: <answer>{answer}</answer>", f"1{answer}", f"{answer} or 1", "", f"<think>{answer}"]
    assert [grade(text, "leg_counting", entry).score for text in texts] == [1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("task", ["game_of_life_halting", "complex_arithmetic", "gsm_symbolic"])
def test_gym_scorers_that_accept_nonsense_are_corrected(library, task):
    entry = library.create_dataset(task, seed=0, size=1)[0]
    answer = entry["answer"]
    assert [grade(text, task, entry).score for text in (answer, "nan", f"{answer} or 7")] == [1, 0, 0]


@pytest.mark.parametrize("task", gym.EVALUATED)
def test_gym_scorers_that_use_eval_get_answers_but_no_code(library, task, tmp_path):
    for entry in library.create_dataset(task, seed=0, size=3):
        assert grade(entry["answer"] or entry["metadata"]["solutions"][0], task, entry).score == 1
    for text in (f"open({str(tmp_path / 'written')!r}, 'w')", "entry['answer']", "oracle_answer"):
        assert grade(text, task, entry).score == 0
    assert not list(tmp_path.iterdir())


def test_every_scorer_that_uses_eval_is_listed(library):
    risky = re.compile(r"(?<![\w.])(?:eval|exec)\((?!entry)|parse_expr\(|sympify\(")
    datasets = library.factory.DATASETS
    assert {name for name, (cls, _) in datasets.items() if risky.search(inspect.getsource(cls.score_answer))} == set(
        gym.EVALUATED
    )
