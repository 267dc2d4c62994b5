"""Keeps records in a temporary file, from which any one can be read back at once.

Parquet, gzip and CSV cannot be entered at a given row. The copy also keeps a run safe from edits to its data.
"""

import hashlib
import json
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from jaxreflect.tasks.data import limits
from jaxreflect.tasks.data.records import Record

BLOCK_ROWS = 32


class Spill:
    """Records, by their place. Every block but the last must have `BLOCK_ROWS` of them."""

    def __init__(self) -> None:
        with limits.temporary_space():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._ends, self._digest = [0], hashlib.sha256()
        self._latest: tuple[int, list[Any]] = -1, []

    def add(self, block: Sequence[Record]) -> None:
        contents = [record.json_text or record.fields for record in block]
        # Of the contents alone, so that it is the same wherever the files lie and however they are cut into shards.
        self._digest.update(json.dumps(contents, default=str).encode())
        rows = [
            (record.where, record.from_table, record.from_parquet, record.separator, pickle.dumps(content))
            for record, content in zip(block, contents, strict=True)
        ]
        with limits.temporary_space():
            self._ends.append(self._ends[-1] + self._file.write(pickle.dumps(rows)))
            self._file.flush()

    @property
    def digest(self) -> str:
        return self._digest.hexdigest()

    def record(self, place: int) -> Record:
        """A new object at each call, since layouts change a record in place."""
        index, row = divmod(place, BLOCK_ROWS)
        latest = self._latest
        if latest[0] != index:
            self._latest = latest = index, self._block(index)
        where, from_table, from_parquet, separator, packed = latest[1][row]
        if isinstance(content := pickle.loads(packed), str):
            return Record(where, json.loads(content), json_text=content)
        return Record(where, content, from_table=from_table, from_parquet=from_parquet, separator=separator)

    def ids(self) -> Iterator[str]:
        return (row[0] for index in range(len(self._ends) - 1) for row in self._block(index))

    def _block(self, index: int) -> list[Any]:
        start, end = self._ends[index : index + 2]
        return pickle.loads(os.pread(self._file.fileno(), end - start, start))
