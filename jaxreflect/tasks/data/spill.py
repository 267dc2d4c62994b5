"""Keeps records in a temporary file, from which any one can be read back at once.

Parquet, gzip and CSV cannot be entered at a given row. The copy also keeps a run safe from edits to its data.
"""

import hashlib
import io
import json
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from jaxreflect.tasks.data import limits
from jaxreflect.tasks.data.records import Record

BLOCK_ROWS = 16


def _packed(value: Any) -> bytes:
    """Equal values give equal bytes: without the memo it does not matter which of them are one object."""
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer, protocol=3)
    pickler.fast = True
    pickler.dump(value)
    return buffer.getvalue()


def _content(record: Record) -> Any:
    return (record.fields, record.json_text) if record.is_changed else record.json_text or record.fields


class Spill:
    """Records, by their place. Every block but the last must have `BLOCK_ROWS` of them."""

    def __init__(self) -> None:
        with limits.temporary_space():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._ends, self._digest = [0], hashlib.sha256()

    def add(self, block: Sequence[Record]) -> None:
        labels = _packed([(record.where, record.from_table, record.from_parquet, record.separator) for record in block])
        contents = _packed([_content(record) for record in block])
        self._digest.update(contents)  # Without the labels, so that it does not depend on where the files lie.
        with limits.temporary_space():
            for packed in (labels, contents):
                self._file.write(packed)
                self._ends.append(self._ends[-1] + len(packed))
            self._file.flush()

    @property
    def digest(self) -> str:
        return self._digest.hexdigest()

    def record(self, place: int) -> Record:
        """A new object at each call, since layouts change a record in place."""
        block, row = divmod(place, BLOCK_ROWS)
        where, from_table, from_parquet, separator = self._piece(2 * block)[row]
        if isinstance(content := self._piece(2 * block + 1)[row], str):
            return Record(where, json.loads(content), json_text=content)
        fields, text = content if isinstance(content, tuple) else (content, "")
        return Record(
            where, fields, json_text=text, from_table=from_table, from_parquet=from_parquet, separator=separator
        )

    def ids(self) -> Iterator[str]:
        return (label[0] for index in range(0, len(self._ends) - 1, 2) for label in self._piece(index))

    def _piece(self, index: int) -> list[Any]:
        start, end = self._ends[index : index + 2]
        return pickle.loads(os.pread(self._file.fileno(), end - start, start))
