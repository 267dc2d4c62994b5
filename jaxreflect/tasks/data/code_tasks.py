"""The published layouts of programming tasks."""

import builtins
import re
from dataclasses import replace

from jaxreflect.tasks.data.records import Columns, Record
from jaxreflect.tasks.problem import CodeTests, Problem

_DEFINITION = re.compile(r"^def +(\w+) *\(([^\n]*)\)", re.MULTILINE)
_CALL = re.compile(r"(?<![\w.])([A-Za-z_]\w*) *\(")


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


# Each is known by its columns. The first that fits is used.
LAYOUTS = [({"entry_point", "test"}, humaneval), ({"test_list"}, mbpp)]
