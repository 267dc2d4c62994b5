"""Reads a reply's answer without knowing the right one, and gives it a form that equal answers share.

Votes are counted in the trainer's process, where no deadline could stop SymPy, so no expression is worked out.
"""

import re
from fractions import Fraction
from typing import Literal, NamedTuple

from jaxreflect.tasks.graders.answers import choices
from jaxreflect.tasks.graders.answers.finding import final_answers, marked
from jaxreflect.tasks.graders.answers.moments import read_clock, read_date
from jaxreflect.tasks.graders.answers.names import is_name
from jaxreflect.tasks.graders.answers.notation import compact, in_point_notation, plain, split, unscaled
from jaxreflect.tasks.graders.answers.prose import stated_value
from jaxreflect.tasks.graders.answers.texts import read_text
from jaxreflect.tasks.graders.answers.units import split_unit
from jaxreflect.tasks.graders.reply import after_thinking

Form = Literal["final", "whole"]

_NUMBER = r"-?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})"
_QUOTIENT = re.compile(rf"(-?)\\frac ?(?:\{{({_NUMBER})\}}|(\d)) ?(?:\{{({_NUMBER})\}}|(\d))")
_LONGEST = 4000  # Of the end of a reply in which a final answer is looked for, in characters.


class Ballot(NamedTuple):
    key: str  # Equal for equal answers.
    written: str


def ballot(text: str, form: Form) -> Ballot | None:
    """None if the reply has no answer, or marks several. `whole` takes all of it that follows any thinking."""
    text = after_thinking(text).strip()
    if form == "whole":
        return Ballot(text, text) if text else None
    found = {_key(value := _without_name(answer)): value for answer in _answers(text[-_LONGEST:])}
    return Ballot(*found.popitem()) if len(found) == 1 and "" not in found else None


def _answers(text: str) -> list[str]:
    chosen = marked(text, "choice") or []
    if chosen and all(choices.lone_letter(plain(answer)) for answer in chosen):
        return chosen
    # "The answer is correct" is no answer where there is a value, or all such replies would agree.
    return final_answers(text, "value") or ([] if re.search(r"\d", text) else marked(text, "words") or [])


def _without_name(answer: str) -> str:
    """The result of `x = 5` or `2 + 3 = 5`. An equation such as `x + y = 5` stays whole, and so does a list."""
    sides = split(answer, "=")
    left = plain(sides[0])
    is_value = is_name(left) or not re.search(r"(?<![\\A-Za-z])[A-Za-z]", left)
    is_list = any(re.search(r", |;|\b(?:or|and)\b", side) for side in sides[1:-1])
    return sides[-1] if is_value and not is_list else answer.strip()


def _key(answer: str) -> str:
    """Numbers, times and dates are compared by value, choices by their letter, and all else by its text."""
    text = stated_value(plain(answer))
    if letter := choices.lone_letter(text):
        return letter.lower()
    if known := read_clock(text) or read_date(text) or read_text(text):
        return known.key
    text, scale = unscaled(in_point_notation(text).removesuffix("°"))
    value = parts[0] if (parts := split_unit(text)) else text
    if found := _QUOTIENT.fullmatch(value):
        value = f"{found[1]}{found[2] or found[3]}/{found[4] or found[5]}"
    if (found := re.fullmatch(rf"({_NUMBER})(?:/({_NUMBER}))?", compact(value))) and Fraction(found[2] or 1):
        return str(Fraction(found[1]) / Fraction(found[2] or 1) * scale)
    return compact(value if scale == 1 else plain(answer))
