"""Reads a reply's answer without knowing the right one, in a form that equal answers share."""

import re
from fractions import Fraction
from typing import Literal

from jaxreflect.tasks.graders.final_answer import as_word, final_answers, marked, plain
from jaxreflect.tasks.graders.reply import after_thinking

Form = Literal["final", "whole"]

_NUMBER = r"-?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})"
_QUOTIENT = re.compile(rf"(-?)\\[dt]?frac(?:\{{({_NUMBER})\}}|(\d))(?:\{{({_NUMBER})\}}|(\d))")
_LONGEST = 4000  # Of the end of a reply in which a final answer is looked for, in characters.


def ballot(text: str, form: Form) -> str | None:
    """None if the reply has no answer, or marks several. `whole` takes all of it that follows any thinking."""
    text = after_thinking(text).strip()
    if form == "whole":
        return text or None
    text = text[-_LONGEST:]
    words = [word for own in marked(text, verbal=True) if (word := as_word(own))]
    found = {*words} if words and not re.search(r"\d", "".join(marked(text))) else {*map(_value, final_answers(text))}
    return found.pop() or None if len(found) == 1 else None


def _value(answer: str) -> str:
    """Numbers are compared by value, and all else by its text."""
    text = re.sub(r"^[a-z]=", "", re.sub(r"\s|\\left|\\right", "", plain(answer)))
    if found := _QUOTIENT.fullmatch(text):
        text = f"{found[1]}{found[2] or found[3]}/{found[4] or found[5]}"
    if (found := re.fullmatch(rf"({_NUMBER})(?:/({_NUMBER}))?", text)) and Fraction(found[2] or 1):
        return str(Fraction(found[1]) / Fraction(found[2] or 1))
    return text
