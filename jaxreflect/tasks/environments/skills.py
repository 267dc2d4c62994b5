"""Acting by code: each action is a Python program, and the functions that it defines outlive it."""

import ast
import re
from typing import ClassVar

from jaxreflect.errors import UserError
from jaxreflect.tasks.environments.interface import Environment, Step
from jaxreflect.tasks.environments.tools import run_python
from jaxreflect.tasks.graders import sandbox
from jaxreflect.tasks.graders.reply import parse_python
from jaxreflect.tasks.problem import Problem

LIBRARY = "skill_library"  # The column that holds the source of the functions with which an episode begins.

_BLOCK = re.compile(r"```(?:python|py)?[ \t]*\n(.*?)```", re.DOTALL)


def code_of(action: str) -> str:
    return "\n".join(_BLOCK.findall(action))


def _statements(code: str) -> list[ast.stmt]:
    try:
        return parse_python(code).body
    except SyntaxError:
        return []


def defined(code: str) -> dict[str, str]:
    """The source of each function at the top level, by name, after the imports and constants that it may need."""
    statements = _statements(code)
    imports = [it for it in statements if isinstance(it, ast.Import | ast.ImportFrom)]
    constants = [it for it in statements if isinstance(it, ast.Assign) and not _names(it.value)]

    def source(function: ast.FunctionDef) -> str:
        read = _names(function) - {argument.arg for argument in function.args.args}
        return "\n".join(map(ast.unparse, [*imports, *(it for it in constants if _names(it) & read), function]))

    return {it.name: source(it) for it in statements if isinstance(it, ast.FunctionDef)}


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def called(code: str) -> set[str]:
    nodes = (node for statement in _statements(code) for node in ast.walk(statement))
    return {node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}


class Skills(Environment):
    """A reply without code is the final one, and goes to the run's verifier. An action is valid if its code runs."""

    rules = (
        "Solve the task with Python. Define a function that could also serve similar tasks, call it and print the "
        "result, all in one ```python block. You will be shown the output. Then give the final answer without code."
    )
    uses_verifier: ClassVar[bool] = True

    def __init__(self, characters: int = 2000) -> None:
        if fault := sandbox.probe():
            raise UserError(f"It runs model-written programs in bubblewrap, but {fault}.")
        self.characters = characters

    def reset(self, seed: int, problem: Problem) -> Step:
        self.question, self.library = problem.question, [str(problem.columns.get(LIBRARY, ""))]
        return Step("")

    def instructions(self, seat: int) -> str:
        return f"{self.rules}\n\n{self.question}".strip()

    def step(self, action: str) -> Step:
        if not (code := code_of(action)):
            return Step("", None, done=True)
        output, has_run = run_python("\n".join(self.library), code)
        self.library += defined(code).values() if has_run else ()
        return Step(output[: self.characters] or "It printed nothing.", valid=has_run)
