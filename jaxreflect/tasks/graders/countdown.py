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
_FRACTION = re.compile(r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}")
_SPELLINGS = {
    r"\\left|\\right|\\[bB]igg?[lr]?": "",
    r"\\[()\[\],;! ]|\\quad|[$`\"“”\xa0]|(?<![\d)])\*\*(?=\S)|\*\*(?! ?[\d(])": " ",
    r"\\times|\\cdot|\\\*|[\u00d7·\u22c5\u2217]|(?<=[\d)]) ?x ?(?=[\d(])|(?<=[\d)])(?=\()": "*",
    r"\\div|÷": "/",
    r"[\u2212\u2013]": "-",
    r"(?<=[\d)]) +(?:equals|is equal to)(?= +-?\d)": " =",
    r"(= *-?\d+)(?:\.0+\b)?(?: *[✓✔✅]|!(?!\S))?": r"\1",
}
_BRACKETS = str.maketrans("[]{}", "()()")
_LETTER = "A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f\u0400-\u04ff"
# What ends a stretch of arithmetic. Any other sign belongs to it, and so does a letter that touches it, as in 1e3.
_PROSE = re.compile(
    rf"((?<![\w)\\])[{_LETTER}][{_LETTER}']*+(?![\d(]):?|[\u3001-\u9fff\uac00-\ud7af\uff0c\uff1a]+"
    r"|(?<! )[.,;:](?!\S)|\n|[→⇒]|[-=]>|</?answer>|<\|\w+\|>)"
)
# Beside an expression, these words change it or take it back.
_CHANGING = re.compile(
    r"plus|minus|times|divided|multiplied|over|by|mod(?:ulo)?|squared?|cubed?|factorial|root|sqrt|log|ln|abs|floor|ceil"
    r"|of|half|halved|twice|doubled?|negative|percent|hundred|thousand|[mb]illion|pi|x|or|not|isn't|[万亿千百]",
    re.IGNORECASE,
)
_OPERATION = re.compile(r"\d[^-+*/^%\d=]*+[-+*/^%][^\d=]*+\d")
_LABEL = re.compile(r"[^\d\n(]*?(?::|\bis\b:?)|\s*[A-Za-z]+ *=")


def check(problem: Problem, sandbox: SandboxConfig) -> None:
    _target(problem)


def grade(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    puzzle = _target(problem)
    text = after_thinking(text)
    marked = [_marked(part) for part in tagged(text) or boxed(text)]
    # A reply may also mark the target, or repeat the tags that it was asked for.
    found = [part for part in marked or [_last_in_prose(text)] if re.search(r"\d", part) and part != str(puzzle.target)]
    if not found:
        return Verdict(0.0, "The reply has no expression. End with one, in <answer>...</answer>.")
    verdicts = [judge(equation, puzzle) for equation in dict.fromkeys(found)]
    if any(verdict != verdicts[0] for verdict in verdicts):
        return Verdict(0.0, "The reply marks several different answers. Give only one.")
    return verdicts[0]


def judge(equation: str, puzzle: Countdown) -> Verdict:
    """All of `equation` must be arithmetic. Its longest side is the answer, and any others must be equal to that."""
    try:
        trees = [_parse(side) for side in equation.split("=")]
        numbers: list[list[int]] = [[] for _ in trees]
        values = [_evaluate(tree, used) for tree, used in zip(trees, numbers, strict=True)]
    except SyntaxError:
        return Verdict(0.0, "The answer must be one expression of whole numbers, + - * / and brackets.")
    except ZeroDivisionError:
        return Verdict(0.0, "The expression divides by zero.")
    tree, used, value = max(zip(trees, numbers, values, strict=True), key=lambda side: len(side[1]))
    answer = ast.unparse(tree)
    if sorted(used) != sorted(puzzle.numbers):
        return Verdict(0.0, f"{answer} uses {sorted(used)}. Use each of {sorted(puzzle.numbers)} exactly once.", answer)
    if value != puzzle.target:
        return Verdict(0.0, f"{answer} is {value}, not {puzzle.target}.", answer)
    if len(set(values)) > 1:
        return Verdict(0.0, "The sides of the equation are not equal.")
    return Verdict(1.0, "Correct.", answer)


def _target(problem: Problem) -> Countdown:
    if not isinstance(problem.target, Countdown):
        raise UserError(
            f"{problem.id} has no numbers and target, which the verifier 'countdown' needs. "
            "Use the task countdown, or choose another verifier."
        )
    return problem.target


def _plain(text: str) -> str:
    """With Python's signs for those of LaTeX, Markdown and Unicode."""
    for pattern, replacement in _SPELLINGS.items():
        text = re.sub(pattern, replacement, text)
    for _ in range(8):  # From the innermost fraction outwards.
        text = _FRACTION.sub(r"((\1)/(\2))", text)
    return text.translate(_BRACKETS)


def _marked(text: str) -> str:
    """All that stands in tags or a box, but for a label such as "Answer:" and a full stop."""
    for box in boxed(text):
        text = text.replace(f"\\boxed{{{box}}}", box)
    text = " ".join(_plain(text).split())
    label = _LABEL.match(text)
    return text[label.end() if label else 0 :].strip().removesuffix(".").strip()


def _last_in_prose(text: str) -> str:
    """The last stretch that has an operation, with the words beside it if they change its meaning."""
    text = re.sub(r"(?m)^[ \t]*(?:[-*•>]|#+|\d+\)) ", "", text)  # Markdown's lists, quotes and headings
    text = re.sub(r"(?<=[+/])[ \t]*\n|\n(?=[ \t]*[+/=])", " ", _plain(text))  # A line that goes on
    parts = ["", *_PROSE.split(text), ""]
    for index in range(len(parts) - 2, 0, -2):
        if _OPERATION.search(parts[index]):
            before, after = (word if _CHANGING.fullmatch(word) else "" for word in (parts[index - 1], parts[index + 1]))
            return before + parts[index].lstrip(" \t=—").rstrip(" \t(—").removesuffix(" -") + after
    return ""


def _parse(expression: str) -> ast.expr:
    expression = " ".join(expression.split())
    if not re.fullmatch(rf"[-+*/() 0-9]{{1,{_MAX_CHARACTERS}}}", expression):
        raise SyntaxError(expression)
    (statement,) = parse_python(expression).body
    assert isinstance(statement, ast.Expr)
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
