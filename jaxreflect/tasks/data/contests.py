"""Programming tasks whose tests are data: APPS, TACO, CodeContests, LiveCodeBench, EvalPlus and their relatives."""

import re
from collections.abc import Sequence
from dataclasses import replace

from jaxreflect.errors import UserError
from jaxreflect.tasks.data import code_cases
from jaxreflect.tasks.data.code_tasks import (
    asserts_in,
    entry_of,
    has_idle_check,
    tested_function,
    text_in,
    with_check_called,
    with_starter,
)
from jaxreflect.tasks.data.records import Columns, Record
from jaxreflect.tasks.problem import Cases, CodeTests, Message, Problem

# A row's tests are all of those in these columns. Only a programming task has one of the first kind.
_CERTAIN = (
    *("public_tests", "private_tests", "generated_tests", "public_test_cases", "private_test_cases"),
    *("official_tests", "input_output"),
)
_POSSIBLE = ("tests", "test_cases", "unit_tests", "verification_info")
_VERL = "reward_model"
_COLUMNS = {*_CERTAIN, *_POSSIBLE, _VERL, "base_input", "starter_code"}
_SECTIONS = {"input_format": "Input", "output_format": "Output", "examples": "Examples", "note": "Note"}
_DEFINED = re.compile(r"^[ \t]*def +(\w+)", re.MULTILINE)
_PYTHON_3 = (3, "PYTHON3")  # As CodeContests names its languages.
_TYPES = "from typing import *\n"
# LeetCode imports these for every program. `math` and `operator` each have a `pow` that takes no modulus.
_MODULES = ("bisect", "collections", "copy", "functools", "heapq", "itertools", "math", "operator", "string")
_LEETCODE = (
    f"{_TYPES}import json, random, re, sys, {', '.join(_MODULES)}\n"
    + "".join(f"from {module} import *\n" for module in _MODULES)
    + "from builtins import pow\nfrom random import choice, randint, shuffle\nfrom sys import maxsize\n"
)


def with_tests(record: Record, problem: Problem, columns: Columns) -> Problem:
    """The problem as a programming task, if its row has tests. Any other problem is left as it is."""
    if not columns.whole or _COLUMNS.isdisjoint(record.names) or not isinstance(problem.target, CodeTests | None):
        return problem
    try:
        target = _evalplus(record, problem) or problem.target or _target(record, problem)
    except UserError as error:  # A reward function may well be able to use the row.
        target = CodeTests([], fault=str(error))
    if target is None:
        return problem
    starter = text_in(record, "starter_code")
    if problem.target:
        return replace(problem, prompt=with_starter(problem.prompt, starter), target=target)
    prompt = with_starter(problem.prompt or ("" if columns.prompt else _statement(record)), starter)
    code = target.cases.reference if target.cases and target.cases.reference else _reference(record)
    is_named = text_in(record, "verifier").strip() == problem.verifier
    return replace(
        problem,
        prompt=_with_instruction(prompt, target),
        answer=problem.answer or code,
        solution=problem.solution or code,
        target=target,
        verifier=problem.verifier if is_named else "code",
    )


def _target(record: Record, problem: Problem) -> CodeTests | None:
    suites = {name: code_cases.unpacked(record, name) for name in (*_CERTAIN, *_POSSIBLE) if name in record.names}
    suites = {name: suite for name, suite in suites.items() if suite}
    if not suites and _VERL in record.names:
        suites = {_VERL: code_cases.unpacked(record, f"{_VERL}.ground_truth")}
    asserts = [test for suite in suites.values() for test in asserts_in(suite)]
    read = {name: code_cases.pairs(suite) for name, suite in suites.items() if not asserts_in(suite)}
    pairs = [pair for found in read.values() for pair in found or ()]
    if not (asserts or pairs or any(name in record.names for name in _CERTAIN)):
        return None
    for column in (name for name, found in read.items() if found is None):
        raise record.error(f'{column!r} must give each input one output, as in [{{"input": "1 2", "output": "3"}}].')
    if not (asserts or pairs):
        raise record.error("it has no tests, so any program would pass. Add tests, or remove the row.")

    starter = text_in(record, "starter_code")
    named = next(filter(None, map(code_cases.function_name, suites.values())), None)
    given = text_in(record, "entry_point") or code_cases.function_name([record.fields])
    written = named or given or code_cases.function_name(record.structure("metadata"))
    written = written or _asserted_function(asserts, _reference(record) or "")
    are_calls = any(map(code_cases.are_calls, suites.values()))
    if written is None and are_calls and len(defined := _DEFINED.findall(starter)) == 1:
        written = defined[0]
    if written is None:
        if asserts and pairs:
            raise record.error("it has asserts as well as inputs and outputs. Name the function in 'entry_point'.")
        if are_calls or any(map(has_idle_check, asserts)):
            raise record.error("its tests are for a function that it does not name. Name it in 'entry_point'.")
        return CodeTests(asserts) if asserts else CodeTests([], cases=code_cases.for_script(record, pairs))
    # Sets that were prepared for training show the starter code in the prompt, and keep no column of it.
    shown = starter or (problem.question if problem.prompt else "")
    name, method = entry_of(written, shown)
    cases = code_cases.for_function(record, pairs, as_in_apps=bool(named), starter=shown) if pairs else None
    asserts = [with_check_called(test, name, method) if has_idle_check(test) else test for test in asserts]
    prefix = (_LEETCODE if name == "Solution" else _TYPES) + starter
    return CodeTests(asserts, prefix=prefix, entry_point=name, method=method, cases=cases)


def _asserted_function(tests: list[str], reference: str) -> str | None:
    """Unless each test is a single assert, the first call may be that of a helper, so no name is taken."""
    if tests and all(test.startswith("assert") and "\n" not in test.strip() for test in tests):
        return tested_function(reference, tests[0])[0]
    return None


def _evalplus(record: Record, problem: Problem) -> CodeTests | None:
    """Its releases hold inputs alone, and the canonical solution gives the results."""
    if not record.names.keys() >= {"base_input", "entry_point", "canonical_solution"}:
        return None
    suites = [record.structure(name) or [] for name in ("base_input", "plus_input")]
    if not all(isinstance(suite, list) and all(isinstance(given, list) for given in suite) for suite in suites):
        raise record.error("'base_input' and 'plus_input' must be lists that hold each test's list of arguments.")
    head, tolerance = text_in(record, "prompt"), record.get("atol")
    cases = Cases(
        code_cases.written(record, [given for suite in suites for given in suite]),
        reference=head + text_in(record, "canonical_solution"),
        tolerance=tolerance if isinstance(tolerance, float) and tolerance > 0 else Cases.tolerance,
    )
    if isinstance(problem.target, CodeTests):
        return replace(problem.target, cases=cases)
    tests = [text_in(record, "assertion")] if text_in(record, "assertion").strip() else []
    return CodeTests(tests, prefix=head, entry_point=text_in(record, "entry_point"), cases=cases)


def _statement(record: Record) -> str:
    """The task, from a set that has no usual column for it. Codeforces keeps each section in a column."""
    names = ("question_content", "description", "problem_description", "problem_statement")
    parts = [next(filter(None, (text_in(record, name) for name in names)), "")]
    for column, title in _SECTIONS.items() if parts[0] else ():
        examples = code_cases.pairs(record.structure(column)) or ()
        text = "\n\n".join(f"Input:\n{given}\nOutput:\n{shown}" for given, shown in examples) or text_in(record, column)
        parts += [f"{title}\n{text}"] if text.strip() else []
    return "\n\n".join(parts)


def _with_instruction(prompt: str | Sequence[Message], target: CodeTests) -> str | Sequence[Message]:
    """A contest's statement names neither the language nor the function that its tests call."""
    if not (isinstance(prompt, str) and prompt.strip()):
        return prompt
    if target.is_script and "python" not in prompt.lower():
        return f"{prompt.rstrip()}\n\nWrite a Python program that reads standard input and prints the answer."
    if target.entry_point and not re.search(rf"\b{re.escape(name := target.method or target.entry_point)}[(`]", prompt):
        what = f"method `{name}`, in a class `{target.entry_point}`" if target.method else f"function `{name}`"
        return f"{prompt.rstrip()}\nName the {what}."
    return prompt


def _reference(record: Record) -> str | None:
    """The first of the published solutions that is in Python 3."""
    match record.structure("solutions"):
        case {"language": list(languages), "solution": list(programs)}:
            return next((code for kind, code in zip(languages, programs, strict=False) if kind in _PYTHON_3), None)
        case [str(code), *_]:
            return code
    return text_in(record, "gold_standard_solution") or None
