"""Answers with a decimal comma, as a spreadsheet saves them in much of the world.

`4,5` may also be two numbers and `1,125` a thousand and more, so the answers of a table are judged together.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from jaxreflect.tasks.data.cells import Notices
from jaxreflect.tasks.problem import Problem

# One number, perhaps with a sign, a currency or a unit.
_QUANTITY = re.compile(r"([-+\u2212$€£ ]*)(\d(?:[\d.,]|[ \xa0\u202f](?=\d{3}))*+)((?:[eE][-+]?\d+)?[^\d,]*)")
_COMMA = re.compile(r"(?:\d+|[1-9]\d{0,2}(?:[. \xa0\u202f]\d{3})+)(?:,\d+)?")
_POINT = re.compile(r"(?:\d+|[1-9]\d{0,2}(?:[, \xa0\u202f]\d{3})+)(?:\.\d+)?")


class Evidence(NamedTuple):
    """What one answer shows about the decimal mark."""

    fits_comma: bool
    needs_comma: bool
    is_contrary: bool


def evidence(answer: str, *, may_be_number: bool = True) -> Evidence:
    if may_be_number and (match := _QUANTITY.fullmatch(answer)):
        fits = "," in match[2] and bool(_COMMA.fullmatch(match[2]))
        return Evidence(fits, fits and not _POINT.fullmatch(match[2]), not _COMMA.fullmatch(match[2]))
    is_list = "," in answer and not re.search(r"[^\W\d]|;", answer)
    return Evidence(False, False, is_list and bool(re.search(r"\d, ?-?\d|\d\.\d", answer)))


def with_decimal_points(problems: Sequence[Problem], may_rewrite: bool, notices: Notices) -> list[Problem]:
    """Rewrites the answers if some need a decimal comma and none speaks against it. Warns where there is doubt."""
    if not any("," in (problem.answer or "") for problem in problems):
        return list(problems)
    found = [(problem, evidence(problem.answer or "", may_be_number=problem.target is None)) for problem in problems]
    with_comma = [problem for problem, shown in found if shown.fits_comma]
    certain = [problem for problem, shown in found if shown.needs_comma]
    contrary = any(shown.is_contrary for _, shown in found)
    if certain and may_rewrite and not contrary:
        text = f"reading the answer {certain[0].answer!r}, and the others, with a decimal comma."
        notices.give("decimal comma", certain[0].id, f"{text} To keep them as typed, name --answer-column.")
        return [_rewritten(problem) for problem in problems]
    if doubtful := certain or (with_comma if may_rewrite and not contrary else []):
        text = f"the answer {doubtful[0].answer!r} may have a decimal comma, but stays as typed."
        notices.give("decimal comma", doubtful[0].id, f"{text} If it has one, save the answers with decimal points.")
    return list(problems)


def _rewritten(problem: Problem) -> Problem:
    if problem.target is not None or not (match := _QUANTITY.fullmatch(problem.answer or "")):
        return problem
    return replace(problem, answer=match[1] + re.sub(r"[^\d,]", "", match[2]).replace(",", ".") + match[3])
