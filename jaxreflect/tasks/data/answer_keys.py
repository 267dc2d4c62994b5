"""Works out which option an answer names.

A 2 may be the second option, the third, or the one that reads "2". One row cannot tell, so each row gives all the
readings that fit it, and the file is read in the way that fits every row.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jaxreflect.errors import UserError
from jaxreflect.tasks.data import cells
from jaxreflect.tasks.data.choices import ANSWER_KEY, LETTERS, OTHER_KEY, Options
from jaxreflect.tasks.data.records import ANSWERS, Record

_LABEL, _TEXT, _FROM = "its letter", "its text", ("its number, counting from 0", "its number, counting from 1")
_NUMBER = re.compile(r"-?\d{1,9}(?:\.0)?")
_LETTER = re.compile(
    r"(?:(?:the )?(?:correct )?(?:answer|option|choice)(?: is)?[ :_]*)?\(?([a-z])(?:\)?\.?| ?[).:]\s*(.+))", re.I | re.S
)


class Key(NamedTuple):
    """A row's answer.

    Attributes:
      among: the column of the options, for messages.
      readings: the labels that it stands for, by each way of naming an option that fits. The likeliest is first.
      is_number: whether it is a whole number.
      is_index: whether its type shows that it is not an option's text.
    """

    where: str
    column: str
    among: str
    text: str
    readings: dict[str, str]
    is_number: bool = False
    is_index: bool = False


def key_of(
    record: Record, options: Options, letters: Sequence[str], named: str | None, fallback: str | None
) -> Key | None:
    """The key in the `named` column, or else in the usual one that is clearest, or else `fallback`.

    `letters` are the labels under which the prompt shows the options.
    """
    if options.right and named is None:
        right = ", ".join(sorted(letters[place] for place in options.right))
        return Key(record.where, options.columns[0], options.columns[0], right, {_LABEL: right})
    columns = [named] if named else _key_columns(tuple(record.names))
    values = [(column, _value(record, column)) for column in columns]
    keys = [_key(record, column, value, options, letters) for column, value in values if not cells.is_empty(value)]
    if fallback and not any(key.readings or key.text == "-1" for key in keys):  # The answer that a solution marks.
        keys.insert(0, _key(record, keys[0].column if keys else "solution", fallback, options, letters))
    key = next((key for key in keys if key.readings and not key.is_number), keys[0] if keys else None)
    # A test split whose answers are secret has -1 in their place.
    return None if key and key.text == "-1" and not key.readings else key


@functools.lru_cache(maxsize=256)
def _key_columns(names: tuple[str, ...]) -> list[str]:
    usual = [name for group in ANSWERS for name in group if name.partition(".")[0] in names]
    others = sorted(filter(OTHER_KEY.fullmatch, names), key=lambda name: name.startswith("label"))
    return [*filter(ANSWER_KEY.fullmatch, names), *usual, *others, *["target"] * ("target" in names)]


def _value(record: Record, column: str) -> Any:
    value = record.get(column)
    if column == "correct" and str(value).lower() in ("true", "false"):  # The verdict in a file of replies.
        return None
    is_list = record.from_table and re.fullmatch(r"\[[\w ,'\"]*\]", str(value))
    return cells.unpacked(record, column) if is_list else value


def _key(record: Record, column: str, value: Any, options: Options, letters: Sequence[str]) -> Key:
    items = value if isinstance(value, list) else [value]
    texts = [cells.composed(str(item).strip()) for item in items]
    as_text = _place_of_text(str(record.get(column) or "").strip() if isinstance(value, list) else "", options)
    if len(texts) == 1 and _place_of_text(texts[0], options) is None:
        texts = _several(texts[0])
    each = [dict(_readings(text, options, letters)) for text in texts]
    readings = {
        way: ", ".join(sorted({found[way] for found in each})) for way in each[0] if all(way in found for found in each)
    }
    if as_text is not None:  # The options are lists themselves.
        readings = {_TEXT: letters[as_text]}
    elif column.endswith(("idx", "index")) and _FROM[0] in readings:
        readings.pop(_TEXT, None)
    is_number = all(_NUMBER.fullmatch(text) for text in texts)
    is_index = is_number and not any(isinstance(item, str) for item in items)
    return Key(record.where, column, options.columns[0], ", ".join(texts), readings, is_number, is_index)


def _several(text: str) -> list[str]:
    """The letters of a question with several right options: `AC`, or `A, C`."""
    is_several = re.fullmatch(r"[A-Z](?:(?:[ ,;]| and )*+[A-Z])+", text.replace(" and ", ","))
    letters = re.findall("[A-Z]", text) if is_several else []
    return letters if letters and letters == sorted(set(letters)) else [text]


def _readings(text: str, options: Options, letters: Sequence[str]) -> Iterator[tuple[str, str]]:
    labels = [label.upper() for label in options.labels] or list(LETTERS[: len(letters)])
    match, place = _LETTER.fullmatch(text), _place_of_text(text, options)
    label = match[1].upper() if match else text.upper()
    if label in labels and not (match and match[2] and place is not None):
        # A bare letter means the one in the prompt, which may list the options in an order of its own.
        yield _LABEL, label if label in letters and not options.labels else letters[labels.index(label)]
        if _NUMBER.fullmatch(text):  # ARC labels some options 1 to 4.
            return
    elif _NUMBER.fullmatch(text):
        likely = 1 if letters[0].isdigit() else options.first
        for first in (likely, 1 - likely):
            if 0 <= (index := int(float(text)) - first) < len(letters):
                yield _FROM[first], letters[index]
    if place is not None:
        yield _TEXT, letters[place]


def _place_of_text(text: str, options: Options) -> int | None:
    if not text:
        return None
    if text in options.texts:
        return options.texts.index(text)
    loose = [_loosely(option) for option in options.texts]
    return loose.index(_loosely(text)) if _loosely(text) in loose else None


@functools.lru_cache(maxsize=64)
def _loosely(text: str) -> str:
    return " ".join(text.casefold().split()).removesuffix(".0").rstrip(".")


def letters_of(keys: Sequence[Key], notices: cells.Notices) -> list[str | None]:
    """The answer of each row. None where it is free text that names no option."""
    for key in keys:
        if not key.readings and (key.is_number or len(key.text) == 1):
            raise UserError(f"{_stated(key)}, which is none of the row's options in {key.among!r}. Mend it.")
        if not key.readings:
            text = f"{key.column!r} names no option in {key.among!r}, so answers like {key.text!r:.60} stay as typed."
            notices.give("no option", key.where, text)
    ways = {way for way in (_LABEL, _TEXT, *_FROM) if all(way in key.readings for key in keys if key.readings)}
    # Where rows differ in kind, as in sets that were joined, the numbers still have to agree among themselves.
    numbered = ways or _ways_of_numbers([key for key in keys if key.is_number and _LABEL not in key.readings])
    return [_letter(key, numbered if key.is_number else ways, notices) if key.readings else None for key in keys]


def _ways_of_numbers(keys: Sequence[Key]) -> set[str]:
    ways = {_TEXT, *_FROM}
    for key in keys:
        if ways.isdisjoint(key.readings):
            raise UserError(
                f"{_stated(key)}, but the rows above give an option in {key.among!r} by "
                f"{' or by '.join(sorted(ways))}. Write the answers as letters."
            )
        ways.intersection_update(key.readings)
    return ways


def _letter(key: Key, ways: set[str], notices: cells.Notices) -> str:
    readings = {way: letter for way, letter in key.readings.items() if way in ways} or key.readings
    letter = next(iter(readings.values()))
    if len(set(readings.values())) > 1:
        doubt = (
            f"{key.column!r} is {key.text}, and no row shows whether that gives an option in {key.among!r} by "
            f"{' or by '.join(readings)}."
        )
        if _TEXT in readings and key.is_number and not key.is_index:
            raise UserError(f"{key.where}: {doubt} Write the answers as letters.")
        notices.give("numbering", key.where, f"{doubt} Taking the first, {letter}. If that is wrong, write letters.")
    return letter


def _stated(key: Key) -> str:
    return f"{key.where}: {key.column!r} is {key.text}"
