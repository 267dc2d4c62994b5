"""The published layouts of HumanEval, MBPP, SVAMP, Countdown and verl.

Each takes the problem that the usual columns give and completes it. A column that the user named is left alone.
"""

import builtins
import re
from dataclasses import replace
from typing import Any

from jaxreflect.tasks.data.records import Columns, Record
from jaxreflect.tasks.graders.final_answer import solution_answer
from jaxreflect.tasks.problem import CodeTests, Countdown, Problem

_DEFINITION = re.compile(r"^def +(\w+) *\(([^\n]*)\)", re.MULTILINE)
_CALL = re.compile(r"(?<![\w.])([A-Za-z_]\w*) *\(")
_MATHS_SOURCE = re.compile(r"gsm8k|math|numina|deepscaler|olympiad|minerva|svamp|(?<![a-z])(aime|amc)", re.IGNORECASE)


def humaneval(record: Record, problem: Problem, columns: Columns) -> Problem:
    name, test = record.text("entry_point"), record.text("test")
    if not (name and name.isidentifier() and test):
        raise record.error("a HumanEval row needs a 'test', and a function's name in 'entry_point'.")
    prefix = record.get("prompt") if isinstance(record.get("prompt"), str) else ""
    body = record.text("canonical_solution")
    return replace(
        problem,
        answer=problem.answer or body,
        solution=problem.solution or (body and prefix + body),
        target=CodeTests([f"{test}\ncheck({name})"], prefix=prefix, entry_point=name),
        verifier="code",
    )


def mbpp(record: Record, problem: Problem, columns: Columns) -> Problem:
    """The sanitized set has `prompt` and `test_imports`; the full one has `text` and `test_setup_code`."""
    tests, code = _statements(record, "test_list"), record.text("code")
    if not tests:
        raise record.error("'test_list' is empty, so any program would pass. Add tests, or remove the row.")
    setup = "\n".join([*_statements(record, "test_imports"), record.text("test_setup_code") or ""]).strip()
    name, parameters = _tested_function(code or "", tests[0])
    prompt = problem.prompt or record.text("text") or ""
    # The usual way to name the function is to show a test, but tests are privileged.
    if name and isinstance(prompt, str) and prompt.strip():
        prompt += f"\nName the function `{name}`" + (f", as in `def {name}({parameters}):`." if parameters else ".")
    return replace(
        problem,
        prompt=prompt,
        answer=problem.answer or code,
        solution=problem.solution or code,
        target=CodeTests(tests, setup, entry_point=name),
        verifier="code",
    )


def _statements(record: Record, column: str) -> list[str]:
    value = record.structure(column) or []
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise record.error(f"{column!r} must be a list of Python statements, each as text.")
    return value


def _tested_function(code: str, test: str) -> tuple[str | None, str]:
    """The name and parameters of the outermost function in a test that the program has to supply."""
    defined, called = dict(_DEFINITION.findall(code)), _CALL.findall(test)
    names = [name for name in called if name in defined]
    names += [name for name in called if not hasattr(builtins, name) and name not in ("assert", "not", "in")]
    return (names[0], defined.get(names[0], "").strip()) if names else (None, "")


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
