"""The verifier `math`: one final answer, compared with the gold answer by math-verify."""

import functools
import logging
import re
from typing import Any, NamedTuple

from jaxreflect.errors import UserError
from jaxreflect.tasks.graders.final_answer import as_word, count_words, final_answers, gold_answers, marked, plain
from jaxreflect.tasks.graders.reply import after_thinking
from jaxreflect.tasks.graders.sandbox import SandboxConfig
from jaxreflect.tasks.graders.strings import needs_answer
from jaxreflect.tasks.problem import Problem, Verdict

_MAX_WORDS = 12  # A gold answer with more is a worked solution.
_MAX_CHARACTERS = 1000
_MAX_ANSWERS = 12  # Each is compared with each other one.
_MAX_EXPONENT = 10_000


class Answer(NamedTuple):
    """`value` is a SymPy object. It is None for words, and for what cannot be read or is too large to work out."""

    text: str
    value: Any = None


def warm_up() -> None:
    _equal(_read(r"\frac{1}{2} + \sqrt{x}"), _read("0.5"))


def check(problem: Problem, sandbox: SandboxConfig) -> None:
    needs_answer("math")(problem, sandbox)
    answer = problem.answer or ""
    if len(answer.split()) > _MAX_WORDS and not marked(answer) and count_words(answer) > _MAX_WORDS:
        raise UserError(
            f"The answer of {problem.id} is a long text with no final answer marked, which the verifier 'math' needs. "
            r"Put that in \boxed{...} or after ####, or read the answer from another column."
        )


def grade(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    golds = gold_answers(problem.answer or "")
    verbal = len(golds) == 1 and as_word(golds[0]) is not None
    gold, _ = _combine(golds, verbal)
    found = final_answers(after_thinking(text), verbal=verbal)
    if not found:
        return Verdict(0.0, r"The reply has no final answer. End with one, in \boxed{...}.")
    answer, count = _combine(found, verbal)
    if _equal(gold, answer):
        return Verdict(1.0, "Correct.", _canonical(answer))
    if count > 1:
        return Verdict(0.0, f"The reply marks {count} different final answers. Give only one.", _canonical(answer))
    return Verdict(0.0, f"The final answer, {found[0].strip()[:80]}, is not correct.", _canonical(answer))


def _combine(found: list[str], verbal: bool) -> tuple[Answer, int]:
    """One answer, and how many different ones it stands for. Several make a list, which no single value equals."""
    if len(set(found)) > _MAX_ANSWERS:
        return Answer(", ".join(found)), len(set(found))
    distinct: list[Answer] = []
    for text in dict.fromkeys(found):
        word = as_word(text) if verbal else None
        answer = Answer(word) if word else _read(text)
        if not any(_equal(other, answer) for other in distinct):
            distinct.append(answer)
    return (distinct[0] if len(distinct) == 1 else _read(", ".join(answer.text for answer in distinct))), len(distinct)


@functools.lru_cache(maxsize=1024)
def _read(text: str) -> Answer:
    import math_verify

    # It warns that its timeouts are off. They use signals, and the process has a deadline instead.
    logging.getLogger("math_verify").setLevel(logging.ERROR)
    if len(text) > _MAX_CHARACTERS:
        return Answer(text)
    text = plain(text)
    if re.fullmatch(r"\w+_\{?\d+\}?", text) and text[0].isdigit():  # math-verify would drop the base of 52_8.
        return Answer(text.replace("{", "").replace("}", ""))
    cleaning = math_verify.LatexNormalizationConfig(units=False, malformed_operators=True, nits=True)
    config = math_verify.LatexExtractionConfig(boxed_match_priority=0, normalization_config=cleaning)
    values = math_verify.parse(rf"\boxed{{{text}}}", [config], "no_fallback", "first_match", parsing_timeout=None)
    return Answer(text, values[0] if values and not _is_too_large(values[0]) else None)


def _is_too_large(value: Any) -> bool:
    """Whether working it out could take for ever, as with a power tower. Inner parts are looked at first."""
    import sympy

    for part in sympy.postorder_traversal(value):
        if isinstance(part, sympy.Pow | sympy.exp | sympy.factorial | sympy.gamma) and part.args[-1].is_number:
            size = abs(part.args[-1].evalf(5))
            if size.is_comparable and size.is_finite and size > _MAX_EXPONENT:
                return True
    return False


def _equal(gold: Answer, answer: Answer) -> bool:
    import math_verify

    if gold.text and gold.text.replace(" ", "") == answer.text.replace(" ", ""):
        return True
    if gold.value is None or answer.value is None:
        return answer.text.isdigit() and re.fullmatch(rf"{answer.text}_\d+", gold.text) is not None
    same = math_verify.verify(
        gold.value, answer.value, numeric_precision=100, allow_set_relation_comp=True, timeout_seconds=None
    )
    return same and not _differ_in_scale(gold.value, answer.value)


def _differ_in_scale(first: Any, second: Any) -> bool:
    """math-verify's tolerances are absolute, so to it all tiny numbers are equal."""
    import sympy

    sides = [side.rhs if isinstance(side, sympy.Eq) else side for side in (first, second)]
    if not all(
        isinstance(side, sympy.Expr) and side.is_number and not side.has(sympy.UnevaluatedExpr) for side in sides
    ):
        return False  # UnevaluatedExpr marks a percentage, which may be given with or without its sign.
    a, b = (side.doit().evalf(30) for side in sides)
    return bool(a.is_finite and b.is_finite and abs(a - b) > abs(a) * 1e-4 and (a != 0 or b.is_comparable))


def _canonical(answer: Answer) -> str:
    """A form that equal answers share: `1/2` for `0.50`, `x = \\frac{2}{4}` and `\\dfrac12`."""
    if answer.value is None:
        return answer.text
    try:
        return _written(answer.value)
    except Exception:  # SymPy raises many kinds on odd input, and the text will do for a vote.
        return answer.text


def _written(value: Any) -> str:
    import sympy

    if isinstance(value, sympy.Eq) and value.lhs.is_Symbol:
        return _written(value.rhs)
    if isinstance(value, sympy.FiniteSet):
        members = sorted({_written(member) for member in value.args})
        return members[0] if len(members) == 1 else "{" + ", ".join(members) + "}"
    exact = {number: sympy.Rational(str(number)) for number in value.atoms(sympy.Float)}
    return str(value.xreplace(exact).doit())
