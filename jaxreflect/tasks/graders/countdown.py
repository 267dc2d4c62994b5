"""The verifier `countdown`: exact arithmetic on the syntax tree of an expression, which is never run."""

import ast
import itertools
import operator
import re
from fractions import Fraction

from jaxreflect.errors import UserError
from jaxreflect.tasks.graders.marks import LAST_STEP, Mark, in_boxes, in_tags, plain, unboxed
from jaxreflect.tasks.graders.reply import after_thinking, parse_python
from jaxreflect.tasks.graders.sandbox import SandboxConfig
from jaxreflect.tasks.problem import Countdown, Problem, Verdict

_MAX_CHARACTERS = 400
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
_LETTER = "A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f\u0400-\u04ff"
# What ends a stretch of arithmetic. Any other sign belongs to it, and so does a letter that touches it, as in 1e3.
_PROSE = re.compile(
    rf"((?<![\w)\\])[{_LETTER}][{_LETTER}']*+(?![\d(]):?|[\u3001-\u9fff\uac00-\ud7af\uff0c\uff1a]+"
    r"|(?:[.,;]|(?<![\d)] ):)(?!\S)|\n|[→⇒]|[-=]>|</?answer>|<\|\w+\|>)"
)
# In the clause of an expression, these words make it a part of another one.
_CHANGING = re.compile(
    r"\b(?:plus|minus|times|add(?:ed)?|subtract(?:ed)?|divided?|multiplied|multiply|(?:in|de)creased|over|mod(?:ulo)?"
    r"|squared?|cubed?|power|factorial|root|sqrt|log|ln|exp|sin|cos|tan|abs|floor|ceil|half|halved|twice|doubled?"
    r"|tripled?|negative|negated|reciprocal|percent|(?:more|less) than|hundred|thousand|[mb]illion|pi|or"
    r"|dozen|thrice|third of|quarter of|inverse|opposite|raised|rounded|less one|to the \d\w*)\b"
    r"|\bx(?= +\w)|[万亿千百倍]|平方|阶乘",
    re.IGNORECASE | re.ASCII,
)
_DENYING = re.compile(r"\b(?:not|never|wrong|incorrect|fails)\b|n't\b", re.IGNORECASE | re.ASCII)
_CLAUSE_END = re.compile(r"(?i)[.,;:\n\u3002\uff0c\uff1a]|\b(?:which|where|since|because|as|so|using|and|but)\b")
_GOES_ON = re.compile(r"[\s,]*(?:and |then |all )*")
_WORD_BEFORE = re.compile(rf"(?:{_CHANGING.pattern})(?: of)? +\Z", _CHANGING.flags)
_FEW_WORDS = rf"(?:{_CHANGING.pattern})(?: \w+)?\.? *(?=\n|\Z)"
_WORD_AFTER = re.compile(rf"[ ,]*(?:and |then )*(?:{_CHANGING.pattern})|\s*{_FEW_WORDS}", _CHANGING.flags)
_SIDE_BEFORE = re.compile(r"(?m)^ *-?\d+ *= *\Z")
_SIDE_AFTER = re.compile(r"\s*= *-?\(*\d+(?:\.\d+|[!^²³%]| *[-+*/=] *\(*(?:\d+|[b-z]\b)\)*)*")
_GOES_ON_BELOW = re.compile(rf"(?m)^(.*[\d)]) *\n\s*•?(?={LAST_STEP}|{_FEW_WORDS})", _CHANGING.flags)
_BEGINS_ABOVE = re.compile(r"(?m)^ *(\d+(?= *\n•[-*] )|√|\d+ *[-+*/])\s*\n•?")
_OPERATION = re.compile(r"\d[^-+*/^%\d=]*+[-+*/^%][^\d=]*+\d")
_LABEL = re.compile(r"(?:[^\W\d]|[ #',.\u2019]|\b-\b)*?(?::|\bis\b:?)|\s*[A-Za-z]+ *=")


def check(problem: Problem, sandbox: SandboxConfig) -> None:
    _target(problem)


def grade(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    puzzle = _target(problem)
    text = after_thinking(text)
    if not (found := _answers(text, str(puzzle.target))):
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


def _answers(text: str, target: str) -> list[str]:
    """A reply may mark the target as well, or begin by repeating the tags that it was asked for."""
    tags = in_tags(text)
    marked = [_in_place(mark) for mark in tags or in_boxes(text) if _marked(mark.inside) != target]
    if tags:  # An expression that is marked after them is a second answer.
        ending = text.rpartition("</answer>")[2]
        later = [*(box.inside for box in in_boxes(ending)), *ending.split("<answer>")[1:]]
        marked += [_marked(part) for part in later if _OPERATION.search(plain(part))]
    found = list(itertools.dropwhile(lambda part: not re.search(r"\d", part), marked))
    return found if found or tags else list(filter(None, [_last_in_prose(unboxed(text))]))


def _in_place(mark: Mark) -> str:
    """What is marked, with the other sides of its equation. If it is a part of something else, it is no arithmetic."""
    inside = _marked(mark.inside)
    if mark.is_altered or _WORD_BEFORE.search(mark.before) or _WORD_AFTER.match(mark.after):
        return f"{inside} ..."
    before, after = _SIDE_BEFORE.search(mark.before), _SIDE_AFTER.match(mark.after)
    return (before[0] if before else "") + inside + (after[0] if after else "")


def _marked(text: str) -> str:
    """All that stands in tags or a box, but for a label such as "Answer:" and a full stop."""
    text = " ".join(plain(unboxed(text)).split())
    label = _LABEL.match(text)
    start = label.end() if label and not (_CHANGING.search(label[0]) or _DENYING.search(label[0])) else 0
    return text[start:].strip().removesuffix(".").strip()


def _last_in_prose(text: str) -> str:
    """The last stretch that has an operation, with any word of its clause that changes its meaning."""
    # Markdown's lists, quotes and headings are flagged, and keep their sign only where it goes on with arithmetic.
    text = plain(re.sub(r"(?m)^[ \t]*([-*•>]|#+|\d+\)) ", r"•\1 ", text))
    text = _BEGINS_ABOVE.sub(r"\1 ", text)
    text = _GOES_ON_BELOW.sub(lambda line: f"{line[1]} " if _OPERATION.search(line[1]) else line[0], text)
    text = re.sub(r"(?m)^•\S+ ", "", text)
    text = re.sub(r"(?<=[-+*/])(?<!--)[ \t]*\n|\n(?=[ \t]*[+/=^])", " ", text)  # A line that goes on
    parts = _PROSE.split(text)
    for index in range(len(parts) - 1, -1, -2):
        if _OPERATION.search(parts[index]):
            stretch = parts[index].lstrip(" \t=—").rstrip(" \t(—").removesuffix(" -")
            before, after = "".join(parts[:index]), "".join(parts[index + 1 :])
            before, near = _CLAUSE_END.split(before)[-1], _CLAUSE_END.split(after)[0]
            word = _CHANGING.search(before) or _DENYING.search(f"{before} {near}")
            # After a result, such words may explain it. Otherwise even a comma does not end the expression.
            rest = _GOES_ON.sub("", after.partition("\n")[0], count=1)
            word = word or (_CHANGING.match(near) if "=" in stretch else _CHANGING.search(_CLAUSE_END.split(rest)[0]))
            return f"{stretch} {word[0]}" if word else stretch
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
