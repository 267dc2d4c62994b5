"""The text of a cell, and lists in the forms that pandas and the hub give them."""

import logging
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from jaxreflect.tasks.data.records import Record
from jaxreflect.tasks.problem import Problem

logger = logging.getLogger(__name__)

_STRING = r"""'(?:\\.|[^'\\\n])*+'|"(?:\\.|[^"\\\n])*+\""""
_NUMPY = re.compile(
    rf"""(?P<item>{_STRING}|[)\]}}\d])(?P<gap>\s+(?=['"\[{{\d-]|array\())?|array(?=\()|,\s*dtype=[^()]*"""
)


class Notices:
    """Says each thing about a source once, at the first row to which it applies."""

    def __init__(self) -> None:
        self._topics: set[str] = set()

    def given(self, topic: str) -> bool:
        return topic in self._topics

    def give(self, topic: str, where: str, text: str, level: int = logging.WARNING) -> None:
        if topic not in self._topics:
            self._topics.add(topic)
            logger.log(level, "%s: %s", where, text)


def cell(record: Record, column: str) -> str | None:
    """Spaces around a spreadsheet's cell cannot be seen there, so they are not meant."""
    text = record.text(column)
    return text and composed(text.strip(" \xa0") if record.from_table else text)


def filled(text: str | None) -> str | None:
    return composed(text) if text and not text.isspace() else None


def composed(text: str) -> str:
    """macOS can store an accent apart from its letter. It looks the same, but is other tokens and another answer."""
    return unicodedata.normalize("NFC", text)


def is_empty(value: Any) -> bool:
    """NaN, which differs from itself, is how pandas writes an empty cell."""
    return value.strip() in ("", "[]", "{}") if isinstance(value, str) else value in (None, [], {}) or value != value


def unpacked(record: Record, column: str) -> Any:
    """A column's value, also where it is written out as JSON, as Python or as NumPy prints it."""
    return parsed(record, record.get(column))


def parsed(record: Record, value: Any) -> Any:
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    # NumPy leaves out the commas, and Python would read ['a' 'b'] as one text.
    found = record.unpacked(_NUMPY.sub(lambda match: (match["item"] or "") + "," * bool(match["gap"]), value))
    return value if isinstance(found, str) else found


def unpack_arrays(record: Record, columns: Iterable[str]) -> None:
    """In place, where pandas has written an object with NumPy's arrays in it, so that dotted names reach into it."""
    for key in (record.names[column][0] for column in columns if column in record.names):
        if isinstance(text := record.fields[key], str) and text.startswith("{") and "array([" in text:
            record.fields[key] = parsed(record, text)


def as_rows(value: Any) -> Any:
    """A list of objects, where the hub has stored one as an object of lists."""
    if not (isinstance(value, dict) and value and all(isinstance(items, list) for items in value.values())):
        return value
    if len({len(items) for items in value.values()}) > 1:
        return value
    return [dict(zip(value, items, strict=True)) for items in zip(*value.values(), strict=True)]


def value_in(problem: Problem, column: str) -> Any:
    """A problem's column, in whichever of these forms its source held a list."""
    return as_rows(parsed(Record(problem.id, {}), problem.aliased_columns.get(column)))
