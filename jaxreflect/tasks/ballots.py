"""Reads a reply's answer without knowing the right one, and gives it a form that equal answers share."""

import re
from fractions import Fraction
from typing import Literal, NamedTuple

from jaxreflect.tasks.graders.final_answer import as_word, final_answers, marked, plain
from jaxreflect.tasks.graders.reply import after_thinking, boxed, tagged

Form = Literal["final", "whole"]

_NUMBER = r"-?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})"
_QUOTIENT = re.compile(rf"(-?)\\frac(?:\{{({_NUMBER})\}}|(\d))(?:\{{({_NUMBER})\}}|(\d))")
_PRESENTATION = re.compile(r"\s|\\(?:left|right|displaystyle)\b|\^\{?\\circ\}?|\\?%|(?<=\\)[dt](?=frac)")
_LONGEST = 4000  # Of the end of a reply in which a final answer is looked for, in characters.


class Ballot(NamedTuple):
    key: str  # Equal for equal answers.
    written: str


def ballot(text: str, form: Form) -> Ballot | None:
    """None if the reply has no answer, or marks several. `whole` takes all of it that follows any thinking."""
    text = after_thinking(text).strip()
    if form == "whole":
        return Ballot(text, text) if text else None
    text = text[-_LONGEST:]
    # "The answer is correct" is no answer where there is a value, or all such replies would agree.
    inside = boxed(text) or tagged(text)
    words = inside or ([] if re.search(r"\d", text) else marked(text, verbal=True))
    if words and all(map(as_word, words)):
        found = {as_word(own) or "": own.strip() for own in words}
    else:
        found = {_key(last := own.rpartition("=")[2].strip()): last for own in final_answers(text)}
    return Ballot(*found.popitem()) if len(found) == 1 and "" not in found else None


def _key(answer: str) -> str:
    """Numbers are compared by value, and all else by its text."""
    text = re.sub(r"(?<=[\^_])\{(\w)\}", r"\1", _PRESENTATION.sub("", plain(answer)))
    if found := _QUOTIENT.fullmatch(text):
        text = f"{found[1]}{found[2] or found[3]}/{found[4] or found[5]}"
    if (found := re.fullmatch(rf"({_NUMBER})(?:/({_NUMBER}))?", text)) and Fraction(found[2] or 1):
        return str(Fraction(found[1]) / Fraction(found[2] or 1))
    return text
