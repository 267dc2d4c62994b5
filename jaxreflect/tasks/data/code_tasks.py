"""The published layouts of programming tasks whose tests are Python: HumanEval, MBPP and their relatives."""

import ast
import builtins
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeGuard

from jaxreflect.tasks.data.records import Columns, Record
from jaxreflect.tasks.graders.reply import parse_python
from jaxreflect.tasks.problem import CodeTests, Message, Problem

_DEFINITION = re.compile(r"^def +(\w+) *\(([^\n]*)\)", re.MULTILINE)
_CALL = re.compile(r"(?<![\w.])([A-Za-z_]\w*) *\(")
_ASSERT = re.compile(r"(?:^|[:;])[ \t]*(?:assert\b|raise \w+Error\b|[\w.]*assert\w*\()", re.MULTILINE)
_TEST = re.compile(r"\bdef +test")
_MOCK = re.compile(r"^\s*(?:import|from) .*\bmock\b|\bmock\.\w", re.MULTILINE)
_CHECK = re.compile(r"^def +check\(", re.MULTILINE)
_MAIN = re.compile(r"""^if __name__ *== *["']__main__["']:""", re.MULTILINE)
_ENTRY = re.compile(r"([^\W\d]\w*)(?:(?:\(\))?\.([^\W\d]\w*))?")
_CLASS = re.compile(r"^class +(\w+).*\n((?:[ \t].*\n|\r?\n)*)", re.MULTILINE)


def humaneval(record: Record, problem: Problem, columns: Columns) -> Problem:
    """LeetCodeDataset has the same columns, but only imports and helpers in `prompt`, and a method to test."""
    written, test = record.text("entry_point") or "", record.text("test")
    if not (test and _ENTRY.fullmatch(written)):
        raise record.error("a HumanEval row needs a 'test', and an 'entry_point' such as add or Solution().add.")
    head, starter = text_in(record, "prompt"), text_in(record, "starter_code")
    prefix = f"{head}\n{starter}" if starter.strip() and starter.strip() not in head else head
    name, method = entry_of(written, prefix)
    body = record.text("canonical_solution")
    problem = replace(
        problem,
        answer=problem.answer or body,
        solution=problem.solution or (body and head + body),
        target=CodeTests(
            [with_check_called(_with_tests_called(test), name, method)], prefix=prefix, entry_point=name, method=method
        ),
        verifier="code",
    )
    if written.isidentifier():
        return problem
    task = "" if columns.prompt else text_in(record, "query") or text_in(record, "problem_description")
    code = text_in(record, "completion") or None
    prompt = with_starter(task or problem.prompt, starter)
    return replace(problem, prompt=prompt, answer=problem.answer or code, solution=problem.solution or code)


def mbpp(record: Record, problem: Problem, columns: Columns) -> Problem:
    """The sanitized set has `prompt` and `test_imports`; the full one has `text` and `test_setup_code`.

    The full set keeps harder tests in `challenge_test_list`, and MBPP+ its longer suite in `test`.
    """
    tests, code = _statements(record, "test_list"), record.text("code")
    if not tests:
        raise record.error("'test_list' is empty, so any program would pass. Add tests, or remove the row.")
    setup = "\n".join([*_statements(record, "test_imports"), record.text("test_setup_code") or ""]).strip()
    name, parameters = tested_function(code or "", tests[0])
    tests = [*tests, *_statements(record, "challenge_test_list")]
    for suite in asserts_in(record.structure("test")):
        tests.append(with_check_called(suite, name, None) if name else suite)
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


def text_in(record: Record, column: str) -> str:
    value = record.get(column)
    return value if isinstance(value, str) else ""


def asserts_in(value: Any) -> list[str]:
    """The tests in a value that is Python with asserts, as one text or a list of them. Otherwise none."""
    texts = value if isinstance(value, list) else [value]
    is_python = all(isinstance(text, str) for text in texts) and any(map(_ASSERT.search, texts))
    return [_with_tests_called(text) for text in texts] if is_python else []


def _with_tests_called(source: str) -> str:
    """A suite for pytest or unittest only defines its tests, and one that is a script keeps them under `__main__`."""
    source = _MAIN.sub("if True:", source)
    try:
        tree = parse_python(source if _TEST.search(source) else "")
    except SyntaxError:  # The verifier reports it.
        return source
    used, calls, cases = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}, [], {"TestCase"}
    for node in tree.body:
        if _is_test(node, 0) and node.name not in used:
            calls.append(f"{node.name}()")
        elif isinstance(node, ast.ClassDef) and cases & {ast.unparse(base).rpartition(".")[2] for base in node.bases}:
            cases.add(node.name)
            if not _MOCK.search(source):  # A mock would not reach the program.
                source = re.sub(r"\bunittest\.main\(.*\)", "pass", source)
                calls.append(f"import unittest\nunittest.defaultTestLoader.loadTestsFromTestCase({node.name}).debug()")
        elif isinstance(node, ast.ClassDef) and node.name.startswith("Test") and node.name not in used:
            has_setup = any(getattr(method, "name", "") == "setup_method" for method in node.body)
            start = f"suite = {node.name}()\n" + ("suite.setup_method()\n" if has_setup else "")
            calls += [f"{start}suite.{method.name}()" for method in node.body if _is_test(method, 1)]
    return "\n".join([source, *calls])


def _is_test(node: ast.stmt, arguments: int) -> TypeGuard[ast.FunctionDef]:
    if not (isinstance(node, ast.FunctionDef) and node.name.startswith("test")):
        return False
    return len(node.args.args) - len(node.args.defaults) == arguments


def has_idle_check(test: str) -> bool:
    """Whether it defines HumanEval's `check`, and leaves the call to whoever runs it."""
    return bool(_CHECK.search(test)) and len(re.findall(r"\bcheck\(", test)) == 1


def entry_of(written: str, starter: str) -> tuple[str, str | None]:
    """A function and None, or a class and its method. The starter code may show a bare name to be a method's."""
    name, method = found.groups() if (found := _ENTRY.fullmatch(written)) else (written, None)
    if method is None and not re.search(rf"(?m)^(?:def|class) +{re.escape(name)}\b", starter):
        for owner, body in _CLASS.findall(starter + "\n"):
            if re.search(rf"(?m)^\s+def +{re.escape(name)}\(", body):
                return owner, name
    return name, method


def with_starter(prompt: str | Sequence[Message], starter: str) -> str | Sequence[Message]:
    """A chat is left as its author wrote it."""
    if not (isinstance(prompt, str) and prompt.strip()) or " ".join(starter.split()) in " ".join(prompt.split()):
        return prompt
    return f"{prompt.rstrip()}\n\nComplete this code:\n```python\n{starter.strip()}\n```"


def with_check_called(test: str, name: str, method: str | None) -> str:
    """The test with its call of `check`, unless it makes that call, or has no `check` and uses the program itself."""
    is_direct = not _CHECK.search(test) and re.search(rf"\b{name}\b", test)
    if is_direct or re.search(r"(?m)^check\(", test):
        return test
    return f"{test}\ncheck({name}().{method})" if method else f"{test}\ncheck({name})"


def _statements(record: Record, column: str) -> list[str]:
    value = record.structure(column) or []
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise record.error(f"{column!r} must be a list of Python statements, each as text.")
    return value


def tested_function(code: str, test: str) -> tuple[str | None, str]:
    """The name and parameters of the outermost function in a test that the program has to supply."""
    defined, called = dict(_DEFINITION.findall(code)), _CALL.findall(test)
    names = [name for name in called if name in defined]
    names += [name for name in called if not hasattr(builtins, name) and name not in ("assert", "not", "in")]
    return (names[0], defined.get(names[0], "").strip()) if names else (None, "")


# Each is known by its columns. The first that fits is used.
LAYOUTS = [({"entry_point", "test"}, humaneval), ({"test_list"}, mbpp)]
