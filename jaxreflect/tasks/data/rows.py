"""Rows given in memory: a list of dicts, or a Hugging Face `Dataset`.

They are written to files at once, and always read from those, so a resume sees just what the first launch saw.
"""

import base64
import datetime
import decimal
import fractions
import hashlib
import itertools
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from jaxreflect import images
from jaxreflect.errors import UserError
from jaxreflect.tasks.data import arrow, limits
from jaxreflect.tasks.data.class_labels import warn_of_class_labels
from jaxreflect.tasks.data.json_files import line_record
from jaxreflect.tasks.data.records import Record

ROWS_NAME = re.compile(r"rows:[0-9a-f]{16}")
IMAGES = ".images"  # Ends the name of a part in which each line is an image's key and its file in base64.
_PART_BYTES = 32 * limits.MIB  # So that a copy to or from a run directory needs little memory.

Part = tuple[str, bytes]  # A file's name and its content.


class Rows(str):
    """The text `rows:HASH`, which holds on to the rows that it names.

    As text it passes through a ConfigDict, is compared on a resume and is stored in config.json, at no cost.
    """

    folder: Path
    _owner: tempfile.TemporaryDirectory[str]  # It removes the folder along with this object.

    @classmethod
    def from_parts(cls, parts: Iterable[Part]) -> Self:
        digest = hashlib.sha256()
        with limits.temporary_space():
            owner = tempfile.TemporaryDirectory(prefix="jaxreflect-rows-")
            for name, content in parts:
                # Keys hash the pixels, so the name does not depend on how Pillow packs them.
                digest.update("".join(_files_in(content)).encode() if name.endswith(IMAGES) else content)
                Path(owner.name, name).write_bytes(content)
        rows = cls(f"rows:{digest.hexdigest()[:16]}")
        rows.folder, rows._owner = Path(owner.name), owner
        return rows

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __copy__(self) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {"folder": self.folder}  # A sweep's worker reads the files of the process that started it.

    def parts(self) -> list[Path]:
        return sorted(self.folder.iterdir())

    def records(self) -> Iterator[Record]:
        for part in self.folder.glob(f"*{IMAGES}"):
            images.adopt({key: base64.b64decode(text) for key, text in _files_in(part.read_bytes()).items()})
        parts = [part for part in self.parts() if part.suffix != IMAGES]
        if parts and parts[0].suffix == ".arrow":
            yield from arrow.table_records((batch for part in parts for batch in arrow.file_batches(part, self)), self)
            return
        lines = (line for part in parts for line in part.read_text("ascii").splitlines())
        for number, line in enumerate(lines, 1):
            yield line_record(line, f"{self}, row {number}")


def _files_in(part: bytes) -> dict[str, str]:
    return dict(line.partition(" ")[::2] for line in part.decode(errors="replace").splitlines())


def _with_images(parts: Iterable[Part]) -> Iterator[Part]:
    """These parts, and then the images whose tags they hold, which another process would not know."""
    keys: set[str] = set()
    for name, content in parts:
        keys |= images.keys_within(content)
        yield name, content
    lines = (b"%s %s\n" % (key.encode(), base64.b64encode(images.file_of(key))) for key in sorted(keys))
    yield from ((f"files-{index:05}{IMAGES}", b"".join(group)) for index, group in enumerate(_grouped(lines)))


def is_dataset(value: Any) -> bool:
    """Whoever has a `Dataset` has imported its library, which is slow to import and may be missing."""
    return "datasets" in sys.modules and isinstance(value, getattr(sys.modules["datasets"], "Dataset", ()))


def from_dicts(rows: Iterable[Any], key: str) -> Rows:
    """`key` is what messages call them."""
    groups = _grouped(_lines(rows, key))
    return Rows.from_parts(_with_images((f"{index:05}.jsonl", b"".join(lines)) for index, lines in enumerate(groups)))


def from_dataset(dataset: Any, key: str) -> Rows:
    import pyarrow

    if dataset.format["type"] == "custom":  # The function of `with_transform` runs only as rows are taken.
        return from_dicts(dataset, key)
    warn_of_class_labels(dataset.features.arrow_schema)
    # The library's notes in the schema can differ from one process to the next.
    tables = (table.replace_schema_metadata() for table in dataset.with_format("arrow").iter(arrow.BATCH_ROWS))

    def stream(group: list[Any]) -> bytes:
        sink = pyarrow.BufferOutputStream()
        with pyarrow.ipc.new_stream(sink, group[0].schema) as writer:
            for table in group:
                writer.write_table(table.combine_chunks())
        return sink.getvalue().to_pybytes()

    parts = ((f"{index:05}.arrow", stream(group)) for index, group in enumerate(_grouped(tables)))
    return Rows.from_parts(_with_images(parts))


def _grouped(items: Iterator[Any]) -> Iterator[list[Any]]:
    """Lines or tables, in groups of about one part's size."""
    for first in items:
        group, size = [], 0
        for item in itertools.chain([first], items):
            group.append(item)
            size += len(item) if isinstance(item, bytes) else item.nbytes
            if size >= _PART_BYTES:
                break
        yield group


def _lines(rows: Iterable[Any], key: str) -> Iterator[bytes]:
    encode = json.JSONEncoder(default=_as_json).encode
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict | Mapping):
            raise UserError(
                f"{key}, row {number}: expected a dict, as in {{'prompt': '2+2?', 'answer': '4'}}, not {row!r:.60}."
            )
        try:
            yield encode(row).encode() + b"\n"
        except UserError as error:
            raise UserError(f"{key}, row {number}: {error}") from None
        except (TypeError, ValueError, RecursionError) as error:
            raise UserError(
                f"{key}, row {number} cannot be stored with a run: {error}. Use text, numbers, images, lists and dicts."
            ) from None


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes) or hasattr(value, "getbands"):
        return images.image(value)
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays.
        return value.tolist()
    if isinstance(value, datetime.date | datetime.time | decimal.Decimal | fractions.Fraction | os.PathLike):
        return str(value)
    raise TypeError(f"it holds a value of type {type(value).__name__}")
