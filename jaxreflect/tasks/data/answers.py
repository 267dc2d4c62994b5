"""Answers that published sets wrap in a list or an object."""

import re
from typing import Any

from jaxreflect.tasks.data import cells
from jaxreflect.tasks.data.records import Record

# Columns that list the answers which are accepted: SQuAD's, DROP's and FlashRAG's.
ACCEPTED = ("answers", "answers_spans", "golden_answers")

_ONE_TEXT = re.compile(r"""\s*\[\s*(["']).*\1\s*\]\s*""", re.DOTALL)


def is_written_list(record: Record, column: str) -> bool:
    """Whether a table's cell holds a list of texts, which may be the answer or may only wrap it."""
    return record.from_table and "." not in column and bool(_ONE_TEXT.fullmatch(str(record.get(column))))


def only_item(record: Record, column: str) -> str | None:
    """The text of a list of one answer, or of an object that holds one."""
    value = record.get(column)
    if isinstance(value, str):
        # Tables and verl's files have to write a list as text. There, `[12]` may still be the answer itself.
        if not ((record.from_table or column == "reward_model.ground_truth") and _ONE_TEXT.fullmatch(value)):
            return None
        value = cells.unpacked(record, column)
    match value:
        case [str() | int() | float() as item] if not isinstance(item, bool):
            return None if cells.is_empty(item) else cells.filled(str(item))
        case {"value": str(text), "aliases": _}:  # TriviaQA
            return cells.filled(text)
        case {"number": str(number), "spans": list(spans), "date": dict(date)}:  # DROP
            day = " ".join(str(date[part]) for part in ("day", "month", "year") if date.get(part))
            return cells.filled(number or ", ".join(map(str, spans)) or day)
    return None


def accepted(record: Record, column: str) -> list[str]:
    """The different answers in one of the columns `ACCEPTED`, of which any is right."""
    value = cells.as_rows(cells.unpacked(record, column))
    items = value if isinstance(value, list) else [value]
    texts = list(dict.fromkeys(filter(None, map(_text, items))))
    # DROP does not say whether several spans are parts of one answer. Asking for all of them pays no half answer.
    are_spans = all(isinstance(item, dict) and item.get("types") == "span" for item in items)
    return [", ".join(texts)] if texts and are_spans else texts


def _text(item: Any) -> str | None:
    item = item.get("text", item.get("spans")) if isinstance(item, dict) else item
    return None if isinstance(item, list | dict) or cells.is_empty(item) else cells.filled(str(item))
