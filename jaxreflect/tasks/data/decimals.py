"""Answers with a decimal comma, as a spreadsheet saves them in much of the world.

`4,5` may also be two numbers and `1,125` a thousand and more, so the answers of a table are judged together.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from jaxreflect.tasks.data.cells import Notices
from jaxreflect.tasks.problem import Problem

# One number, perhaps with a sign, a currency or a unit.
_QUANTITY = re.compile(r"([-+\u2212$€£ ]*)(\d(?:[\d.,]|[ \xa0\u202f](?=\d{3}))*+)((?:[eE][-+]?\d+)?[^\d,]*)")
_COMMA = re.compile(r"(?:\d+|[1-9]\d{0,2}(?:[. \xa0\u202f]\d{3})+)(?:,\d+)?")
_POINT = re.compile(r"(?:\d+|[1-9]\d{0,2}(?:[, \xa0\u202f]\d{3})+)(?:\.\d+)?")


def with_decimal_points(problems: Sequence[Problem], may_rewrite: bool, notices: Notices) -> list[Problem]:
    """Rewrites the answers if some need a decimal comma and none speaks against it. Warns where there is doubt."""
    if not any("," in (problem.answer or "") for problem in problems):
        return list(problems)
    matches = [_QUANTITY.fullmatch(p.answer or "") if p.target is None else None for p in problems]
    numbers = [(problem, match[2]) for problem, match in zip(problems, matches, strict=True) if match]
    with_comma = [(problem, number) for problem, number in numbers if "," in number and _COMMA.fullmatch(number)]
    certain = [problem for problem, number in with_comma if not _POINT.fullmatch(number)]
    contrary = any(not _COMMA.fullmatch(number) for _, number in numbers) or any(
        re.search(r"\d, ?-?\d|\d\.\d", problem.answer or "")
        for problem, match in zip(problems, matches, strict=True)
        if not match and "," in (problem.answer or "") and not re.search(r"[^\W\d]|;", problem.answer or "")
    )
    if certain and may_rewrite and not contrary:
        text = f"reading the answer {certain[0].answer!r}, and the others, with a decimal comma."
        notices.give("decimal comma", certain[0].id, f"{text} To keep them as typed, name --answer-column.")
        return [_rewritten(p, match) if match else p for p, match in zip(problems, matches, strict=True)]
    if doubtful := certain or [problem for problem, _ in with_comma if may_rewrite and not contrary]:
        text = f"the answer {doubtful[0].answer!r} may have a decimal comma, but stays as typed."
        notices.give("decimal comma", doubtful[0].id, f"{text} If it has one, save the answers with decimal points.")
    return list(problems)


def _rewritten(problem: Problem, match: re.Match[str]) -> Problem:
    return replace(problem, answer=match[1] + re.sub(r"[^\d,]", "", match[2]).replace(",", ".") + match[3])
