"""The verifier `countdown`: exact arithmetic on the syntax tree of an expression, which is never run."""

import ast
import operator
import re
from fractions import Fraction

from jaxreflect.errors import UserError
from jaxreflect.tasks.graders.reply import after_thinking, boxed, parse_python, tagged
from jaxreflect.tasks.graders.sandbox import SandboxConfig
from jaxreflect.tasks.problem import Countdown, Problem, Verdict

_MAX_CHARACTERS = 400
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
_SPELLINGS = {
    r"\\left|\\right|\\[()\[\],]|[$`]|(?<![\d)])\*\*(?=\S)|\*\*(?! ?[\d(])": "",
    r"\\times|\\cdot|[\u00d7·]|(?<=[\d)]) ?x ?(?=[\d(])": "*",
    r"\\div|÷": "/",
    r"\u2212": "-",
    r"\\d?frac\{([^{}]*)\}\{([^{}]*)\}": r"((\1)/(\2))",
}
_ARITHMETIC = re.compile(r"-?[\d(][\d ()+\-*/^%.]*")


def check(problem: Problem, sandbox: SandboxConfig) -> None:
    _target(problem)


def grade(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    puzzle = _target(problem)
    text = after_thinking(text)
    found = {_last_expression(part) for part in tagged(text) or boxed(text) or [text]} - {""}
    if not found:
        return Verdict(0.0, "The reply has no expression. End with one, in <answer>...</answer>.")
    if len({expression.replace(" ", "") for expression in found}) > 1:
        return Verdict(0.0, "The reply marks several different answers. Give only one.")
    used: list[int] = []
    try:
        tree = _parse(min(found))
        value = _evaluate(tree, used)
    except SyntaxError:
        return Verdict(0.0, "The answer must be one expression of whole numbers, + - * / and brackets.")
    except ZeroDivisionError:
        return Verdict(0.0, "The expression divides by zero.")
    answer = ast.unparse(tree)
    if sorted(used) != sorted(puzzle.numbers):
        return Verdict(0.0, f"{answer} uses {sorted(used)}. Use each of {sorted(puzzle.numbers)} exactly once.", answer)
    if value != puzzle.target:
        return Verdict(0.0, f"{answer} is {value}, not {puzzle.target}.", answer)
    return Verdict(1.0, "Correct.", answer)


def _target(problem: Problem) -> Countdown:
    if not isinstance(problem.target, Countdown):
        raise UserError(
            f"{problem.id} has no numbers and target, which the verifier 'countdown' needs. "
            "Use the task countdown, or choose another verifier."
        )
    return problem.target


def _last_expression(text: str) -> str:
    """The last stretch of arithmetic that has an operator, which leaves out the `= 24` after it."""
    for pattern, replacement in _SPELLINGS.items():
        text = re.sub(pattern, replacement, text)
    stretches = [stretch.rstrip(" .(") for stretch in _ARITHMETIC.findall(text)]
    return next((stretch for stretch in reversed(stretches) if re.search(r"[\d)] *[-+*/^%]", stretch)), "")


def _parse(expression: str) -> ast.expr:
    statement = parse_python(expression).body[0] if len(expression) <= _MAX_CHARACTERS else None
    if not isinstance(statement, ast.Expr):
        raise SyntaxError(expression)
    return statement.value


def _evaluate(node: ast.expr, used: list[int]) -> Fraction:
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        used.append(node.value)
        return Fraction(node.value)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return -_evaluate(node.operand, used)
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return _OPERATORS[type(node.op)](_evaluate(node.left, used), _evaluate(node.right, used))
    raise SyntaxError(type(node).__name__)
