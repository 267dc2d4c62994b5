"""Tells the name of a value, as in `x = 5`, from the left side of an equation, as in `2x = 5`."""

import re

from jaxreflect.tasks.graders.answers import words
from jaxreflect.tasks.graders.answers.notation import VARIABLE, split

_INDEX = r"(?:_(?:\w|\\[a-z]+|\{(?:[^{}]|\{[^{}]*\})*\})|\d)"
_ACCENTED = r"\\(?:overline|vec|hat|bar|dot|tilde|mathbb|mathcal)(?:\{\w+\}|[A-Za-z])"
_POINTS = rf"(?:[A-Z]{_INDEX}?'?){{2,4}}"
_FORMS = [
    # A bracket after a letter holds its arguments, unless it has a sum or that letter: x(x + 1) is a product.
    rf"(?:\\Delta)?({VARIABLE}|{_ACCENTED}){_INDEX}?'*(?:\^\{{-1\}}|\^\{{?\*\}}?)?"
    rf"(?:[(\[](?!\1\W)-?[^-+*()\[\]]+[)\]]{_INDEX}?)?",
    r"[fgFPE]\((?:[^()]|\([^()]*\))+\)|\(f\\circ ?g\)\(\w\)",
    rf"(?:m?\\angle|\\triangle|\\Delta)(?:[A-Za-z]|{_INDEX})++|{_POINTS}|\|(?:{_POINTS}|[A-Z])\||\[[A-Z][^\[\],]*\]",
    r"\\(?:lim|int|sum|prod|det|dim|max|min)(?!g).*|\\frac\{d(?:\^\d)?[A-Za-z]\}\{d[a-z](?:\^\d)?\}|pH|\\sigma\^2",
    rf"[A-Z]\^(?:T|\{{T\}})|[A-Z](?:\\c[au]p[A-Z])+|{_ACCENTED}\\cdot{_ACCENTED}",
]
_NAME = re.compile("|".join(_FORMS))
_LABEL = re.compile(rf"((?:{words.LETTER}|[ ']|\\triangle)+)(?: \d+|\([\w/, ]+\))?")
_DENIAL = re.compile(f"{words.NOT}|{words.WRONG}|{words.OR}|{words.CHANGES}")


def is_name(text: str) -> bool:
    """Whether it names a value, as `x`, `f(2)`, `AB` and `Total cost` do, and `2x` does not."""
    return is_label(text) or _NAME.fullmatch(text.replace(" ", "")) is not None


def is_label(text: str) -> bool:
    """Whether it is a name in words."""
    label = _LABEL.fullmatch(text)
    return label is not None and any(map(words.is_word, label[1].split())) and not _DENIAL.search(text)


def without_name(text: str) -> str:
    sides = split(text, "=")
    return sides[1] if len(sides) == 2 and is_name(sides[0]) else text
