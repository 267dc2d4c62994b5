"""The published layouts of SVAMP, Countdown and verl.

Each takes the problem that the usual columns give and completes it. A column that the user named is left alone.
"""

import re
from dataclasses import replace
from typing import Any

from jaxreflect.tasks.data.records import Columns, Record
from jaxreflect.tasks.graders.final_answer import solution_answer
from jaxreflect.tasks.problem import Countdown, Problem

_MATHS_SOURCE = re.compile(r"gsm8k|math|numina|deepscaler|olympiad|minerva|svamp|(?<![a-z])(aime|amc)", re.IGNORECASE)


def svamp(record: Record, problem: Problem, columns: Columns) -> Problem:
    prompt = problem.prompt
    if columns.prompt is None and not record.has("prompt") and isinstance(prompt, str) and prompt.strip():
        prompt = f"{(record.text('body') or '').strip()} {prompt}".lstrip()
    # Every answer is a whole number that was stored as a float.
    return replace(problem, prompt=prompt, answer=problem.answer and problem.answer.removesuffix(".0"), verifier="math")


def countdown(record: Record, problem: Problem, columns: Columns) -> Problem:
    return _with_puzzle(record, problem, record.structure("nums"), record.get("target"))


def _with_puzzle(record: Record, problem: Problem, numbers: Any, target: Any) -> Problem:
    if not (isinstance(numbers, list) and numbers and all(map(_is_whole, [*numbers, target]))):
        raise record.error("Countdown needs a list of whole numbers, such as [3, 7, 25], and a whole target.")
    puzzle = Countdown([int(number) for number in numbers], int(target))
    prompt = problem.prompt or (
        f"Use each of the numbers {', '.join(map(str, puzzle.numbers))} exactly once, with +, -, *, / and brackets, "
        f"to make {puzzle.target}. Give the expression as your final answer."
    )
    return replace(problem, prompt=prompt, target=puzzle, verifier="countdown")


def _is_whole(value: Any) -> bool:
    if isinstance(value, str):
        return bool(re.fullmatch(r"-?[0-9]{1,100}", value.strip()))
    return type(value) is int or (isinstance(value, float) and value.is_integer())


def verl(record: Record, problem: Problem, columns: Columns) -> Problem:
    truth = record.get("reward_model.ground_truth")
    if isinstance(truth, dict) and truth.get("numbers") and truth.get("target") is not None:
        return _with_puzzle(record, problem, truth["numbers"], truth["target"])
    # verl's GSM8K files keep the worked solution in extra_info.
    worked = record.get("extra_info.answer")
    if problem.solution is None and isinstance(worked, str) and solution_answer(worked):
        problem = replace(problem, solution=worked)
    return replace(problem, verifier="math") if _MATHS_SOURCE.search(str(record.get("data_source"))) else problem
