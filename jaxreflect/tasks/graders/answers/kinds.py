"""Tells the kind of a gold answer. What `read` returns accepts a text only if all of it reads as that kind."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from jaxreflect.tasks.graders.answers import choices
from jaxreflect.tasks.graders.answers.bounds import read_bounds
from jaxreflect.tasks.graders.answers.expressions import parse
from jaxreflect.tasks.graders.answers.finding import Wanted
from jaxreflect.tasks.graders.answers.moments import read_clock, read_date
from jaxreflect.tasks.graders.answers.names import is_name
from jaxreflect.tasks.graders.answers.notation import COMMA, THOUSANDS, compact, enclosed, members, split
from jaxreflect.tasks.graders.answers.quantities import (
    Amount,
    Formula,
    Quantity,
    read_compound,
    read_quantity,
    read_ratio,
    read_relation,
)
from jaxreflect.tasks.graders.answers.questions import Question
from jaxreflect.tasks.graders.answers.regions import BUILDER, Region, read_region
from jaxreflect.tasks.graders.answers.texts import Text, is_words, read_numeral, read_text

_MAX_CHARACTERS = 1000
_MAX_SIGNS = 3  # Each ± doubles a list.
_MAX_BRACKETS = 150
_TWO_NUMBERS = re.compile(r"-?(?:\d+|\d{1,3}(?:\.\d{3})+),\d+(?P<unit> ?[^\W\d][^,]*)?")
_MATRIX = re.compile(
    r"(?P<factor>-?(?:\d*|\\frac ?\d\d|\\frac\{\d+\}\{(?:\d+|\\sqrt\{\d+\})\})) ?[(\[]? ?"
    r"\\begin\{([pb]?matrix|smallmatrix|array)\}(?:\{[lcr ]+\})?(?P<rows>.*?)(?:\\\\ ?)?\\end\{\2\} ?[)\]]?"
)


class Answer(Protocol):
    @property
    def key(self) -> str:
        """A spelling that equal answers share, for votes."""

    def accepts(self, text: str) -> bool:
        """Whether all of a plain text is this answer."""


@functools.lru_cache(maxsize=4096)
def read(text: str, question: Question) -> Answer:
    """The first kind that understands all of a plain text."""
    if is_too_long(text):
        return Text(text)
    if text.isascii() and text.isdigit():  # Most answers are, and none of the other kinds need be tried.
        return Quantity(Amount(parse(text), places=0), question)
    ratio = read_ratio(text, question)
    return (
        (question.wants_ratio and not text[-1:].isalpha() and ratio)
        or read_clock(text)
        or read_date(text)
        or read_numeral(text)
        or _read_choice(text, question)
        or _read_tuple(text, question)
        or _read_region(text)
        or _read_decimal_comma(text, question)
        or _read_list(text, question)
        or read_text(text)
        or ratio
        or _read_value(text, question)
        or read_bounds(text)
        or Text(text)
    )


@functools.lru_cache(maxsize=4096)
def read_in_context(text: str, question: Question) -> Answer:
    """As `read`, for a whole answer. The text of one of the question's options is that choice."""
    answer, options = read(text, question), question.options
    if isinstance(answer, Choice) or not options:
        return answer
    if len(text) > 1 and set(text) <= options.keys() and text not in options.values():
        return read(", ".join(text), question)
    letters = [letter for letter, option in options.items() if answer.accepts(option)]
    return Choice(letters[0], question, text) if len(letters) == 1 else answer


def is_too_long(text: str) -> bool:
    """Such a text is compared as it is written."""
    return len(text) > _MAX_CHARACTERS or sum(map(text.count, "([{")) > _MAX_BRACKETS


def wanted(gold: Answer, text: str) -> Wanted:
    """What to look for in a reply's prose, given the gold answer and its plain text."""
    if isinstance(gold, Choice):
        return "choice"
    parts = gold.parts if isinstance(gold, List) else [gold]
    is_verbal = any(isinstance(part, Choice) or (isinstance(part, Text) and not part.is_mathematics) for part in parts)
    return "words" if is_verbal or (isinstance(gold, Region) and is_words(text)) else "value"


def has_parts(gold: Answer) -> bool:
    """Whether a reply may give it in several boxes."""
    return isinstance(gold, List | Tuple | Region | NumberOrPair)


def _read_value(text: str, question: Question) -> Answer | None:
    quantity, relation = read_quantity(text, question), read_relation(text)
    if quantity and relation and quantity.amount.value.free_symbols:
        return Formula(quantity, relation)
    return quantity or relation


def _read_region(text: str) -> Region | None:
    """Single values, finite sets and lists of points are left to the kinds that know their other spellings."""
    region, listed = read_region(text), members(text)
    if not region or text == "R" or (len(listed) > 1 and all(map(_entries, listed))):
        return None
    is_listed = region.numbers.is_FiniteSet and region.numbers.args and not BUILDER.search(text)
    return None if is_listed else region


class NumberOrPair(NamedTuple):
    """`4,5`, where nothing says whether its comma is a decimal comma."""

    number: Answer
    pair: Answer

    @property
    def key(self) -> str:
        return self.number.key

    def accepts(self, text: str) -> bool:
        return self.number.accepts(text) or (not _TWO_NUMBERS.fullmatch(text) and self.pair.accepts(text))


def _read_decimal_comma(text: str, question: Question) -> Answer | None:
    found = _TWO_NUMBERS.fullmatch(text)
    if not found or THOUSANDS.search(text) or not (number := read_quantity(text, question)):
        return None
    if re.search(r"\.|,0\d|^-?0,\d{3}", text) or found["unit"]:
        return number
    pair = _read_list(text, question)
    return NumberOrPair(number, pair) if pair and question.wants_one_value else None


def _named(text: str) -> tuple[str, str]:
    """`(x, y) = (1, 2)` as its name and its value. The name is empty if there is none."""
    sides = split(text, r"=|\\in(?![a-z])")
    names = split(brackets[1], ",") if (brackets := enclosed(sides[0])) else sides[:1]
    is_named = len(sides) == 2 and (all(map(is_name, names)) or re.fullmatch(r"[A-Z]\^\{?\w+\}?", sides[0]))
    return (compact(sides[0]), sides[1]) if is_named else ("", text)


def _in_order(parts: Sequence[Answer], texts: Sequence[str]) -> bool:
    return len(parts) == len(texts) and all(part.accepts(text) for part, text in zip(parts, texts, strict=True))


class Choice(NamedTuple):
    """`option` is the text that the gold answer gives with its letter, if any."""

    letter: str
    question: Question
    option: str = ""

    @property
    def key(self) -> str:
        return self.letter.lower()

    def accepts(self, text: str) -> bool:
        options = self.question.options | ({self.letter: self.option} if self.option else {})
        if not options and len(text) == 1 and text.islower() and self._may_be_variable():
            return False

        def named_by(claim: str) -> set[str]:
            return {letter for letter, option in options.items() if read(option, Question()).accepts(claim)}

        return choices.picks(text, self.letter, options, named_by)

    def _may_be_variable(self) -> bool:
        return self.letter > "D" or self.question.names(self.letter)


def _read_choice(text: str, question: Question) -> Choice | None:
    """Without options in the question, a lone letter after J is a variable, and so is a small one."""
    if not (label := choices.split_label(text)):
        return None
    letter, rest = label
    is_listed = letter in question.options and (not rest or compact(rest) == compact(question.options[letter]))
    is_initial = re.match(r"[A-Z]\. [A-Za-z]", text) and not question.options  # E. coli
    return Choice(letter, question, rest) if is_listed or (choices.lone_letter(text) and not is_initial) else None


class Tuple(NamedTuple):
    """A point, a vector, or a matrix as the tuple of its rows. `(2, 4)` is also an interval."""

    parts: tuple[Answer, ...]
    interval: Region | None
    names: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return f"({', '.join(part.key for part in self.parts)})"

    def accepts(self, text: str) -> bool:
        if self.interval and re.search(r"<|>|\\in\b|\\\{", text):
            return self.interval.accepts(text)
        name, text = _named(text)
        if (brackets := enclosed(text)) and brackets[0] == "[]" and self.interval:
            return False
        if (decimal := _TWO_NUMBERS.fullmatch(text)) and decimal["unit"]:
            return False
        entries = _entries(text) or split(text, r",? and |,")
        if len(coordinates := _entries(name) or []) == len(entries):
            entries = [f"{coordinate}={entry}" for coordinate, entry in zip(coordinates, entries, strict=True)]
        names = [_named(entry)[0] for entry in entries]
        if any(names):  # x = 1, y = 2 is the point (1, 2) in either order, and x = 1, x = 2 is no point.
            if len(set(names) - {""}) < len(names):
                return False
            if sorted(self.names) == sorted(names):
                entries = [entries[names.index(name)] for name in self.names]
            elif set(names) <= set("xyz") or set(names) <= set("abcd"):
                entries = sorted(entries)
        return _in_order(self.parts, entries)


def _entries(text: str) -> list[str] | None:
    if matrix := _MATRIX.fullmatch(text):
        rows = [[entry.strip() for entry in row.split("&")] for row in matrix["rows"].split("\\\\")]
        if factor := re.sub("^-$", "-1", matrix["factor"]):
            rows = [[f"{factor}*({entry})" for entry in row] for row in rows]
        return rows[0] if len(rows) == 1 else [row[0] if len(row) == 1 else f"({', '.join(row)})" for row in rows]
    brackets = enclosed(text)
    if not brackets or brackets[0] not in ("()", "[]", "<>"):
        return None
    entries = split(brackets[1], r";|, " if re.search(r";|, ", brackets[1]) else ",")
    return entries if len(entries) > 1 else None


def _read_tuple(text: str, question: Question) -> Tuple | None:
    name, value = _named(text)
    if not (entries := _entries(value)):
        return None
    interval = read_region(value)
    if interval and (value[0] == "[" or re.search(r"\\in", text)):
        return None
    parts = [_read_row(entry, question) or read(entry, question) for entry in entries]
    return Tuple(tuple(parts), interval, tuple(_entries(name) or ()))


def _read_row(text: str, question: Question) -> Tuple | None:
    """Inside a tuple, brackets are no interval."""
    entries = _entries(text)
    return Tuple(tuple(read(entry, question) for entry in entries), None) if entries else None


class List(NamedTuple):
    """Several answers, or a finite set. Each must be given once."""

    parts: tuple[Answer, ...]
    is_ordered: bool
    may_be_tuple: bool

    @property
    def key(self) -> str:
        keys = [part.key for part in self.parts]
        return keys[0] if len(keys) == 1 else "{" + ", ".join(keys if self.is_ordered else sorted(keys)) + "}"

    def accepts(self, text: str) -> bool:
        names = {part.name if isinstance(part, Quantity) else "" for part in self.parts}
        if len(names - {""}) == len(self.parts) > 1 and (entries := _entries(_named(text)[1])):
            given = _entries(_named(text)[0]) or [""] * len(entries)
            texts = [f"{name}={entry}" for name, entry in zip(given, entries, strict=False)]
            return self._matches(texts) if any(given) else _in_order(self.parts, entries)
        if entries := _entries(text):  # Two numbers in brackets are a point or an interval, and no list.
            is_list = text[0] == "[" and len(entries) > 2
            return self._matches(entries) if is_list else self.may_be_tuple and _in_order(self.parts, entries)
        if len(names - {""}) > 1 and "=" not in text:  # Only their order says which value is whose.
            return _in_order(self.parts, _listed(text))
        if all(isinstance(part, Choice) for part in self.parts) and re.fullmatch("[A-J]+", text):
            return self._matches(list(text))
        return self._matches(_listed(text)) or self._matches(split(text, COMMA))

    def _matches(self, texts: list[str]) -> bool:
        if self.is_ordered or len(texts) != len(self.parts):
            return _in_order(self.parts, texts)
        for part in self.parts:
            if (match := next((text for text in texts if part.accepts(text)), None)) is None:
                return False
            texts.remove(match)
        return True


def _listed(text: str) -> list[str]:
    """The members of a list or of a set in braces, with each ± written out."""
    brackets = enclosed(_named(text)[1])
    listed = members(brackets[1] if brackets and brackets[0] == "{}" else text)
    if text.count(r"\pm") > _MAX_SIGNS * len(listed):
        return listed
    return [signed for member in listed for signed in _with_each_sign(member)]


def _with_each_sign(text: str) -> list[str]:
    """With a ∓ beside it, all signs change together."""
    if r"\pm" not in text:
        return [text]
    count = -1 if r"\mp" in text else 1
    both = [text.replace(r"\pm", sign, count).replace(r"\mp", other) for sign, other in ("+-", "-+")]
    return [signed for each in both for signed in _with_each_sign(each)]


def _read_list(text: str, question: Question) -> List | None:
    brackets = enclosed(_named(text)[1])
    listed, is_set = _listed(text), brackets is not None and brackets[0] == "{}"
    if not all(listed) or (len(listed) == 1 and not is_set) or read_compound(text):
        return None
    numbered = [re.fullmatch(r"([t-z])_?\{?\d\}? ?= ?(.+)", member) for member in listed]
    letters = {found and found[1] for found in numbered}
    # The numbers in x_1 = 2, x_2 = 5 only tell two roots apart, unless the question gave those names.
    if len(letters) == 1 and (letter := letters.pop()) and not re.search(rf"{letter}(?:_|\d|[₁₂])", question.text):
        listed = [found[2] for found in numbered if found]
    may_be_tuple = not is_set and (len(listed) > 2 or question.wants_point)
    return List(tuple(read(member, question) for member in listed), question.wants_order and not is_set, may_be_tuple)
