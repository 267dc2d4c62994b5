"""Opens a file, checks its size and encoding, and hands it to the reader for its format."""

import codecs
import gzip
import io
import json
import os
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, cast

from jaxreflect.errors import UserError
from jaxreflect.tasks.data import arrow, limits, workbooks
from jaxreflect.tasks.data.json_files import read_json
from jaxreflect.tasks.data.parquet import read_parquet
from jaxreflect.tasks.data.records import Record
from jaxreflect.tasks.data.tables import read_table

_OTHER_FORMATS = {
    **dict.fromkeys(workbooks.MAGICS, "an Excel workbook or a zip archive, packed with gzip"),
    arrow.STREAM_MAGIC: "an Arrow file, packed with gzip",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
    b"\xfd7zX": "packed with xz",
}


def expanded(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 - it leaves the ~ of a user who does not exist as it is.


def is_there(name: str) -> bool:
    """False also for text that cannot be a path, such as text that is too long."""
    return bool(name) and os.access(expanded(name), os.F_OK)


def read_file(
    path: Path,
    name: str,
    key_columns: Collection[str] = (),
    *,
    whole: bool = True,
    sheet: str | None = None,
    split: str = "train",
) -> Iterator[Record]:
    """The records of a file that messages call `name`.

    `key_columns` and `whole` say how a table's header is found. `sheet`, or else `split`, picks a workbook's sheet.
    """
    try:
        limits.check_file(name, size := path.stat().st_size)
        with path.open("rb") as raw:
            if raw.peek(4).startswith(workbooks.MAGICS):
                yield from workbooks.read_workbook(path, name, key_columns, whole=whole, sheet=sheet, split=split)
                return
            if sheet is not None:
                raise UserError(f"{name} is not a workbook, so it has no sheets or splits. Leave out :{sheet}.")
            if raw.peek(8).startswith((arrow.STREAM_MAGIC, arrow.FILE_MAGIC)):
                yield from arrow.read_arrow(path, name)
                return
            packed = raw.peek(2).startswith(b"\x1f\x8b")
            stream = cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if packed else raw
            magic = stream.read(4)
            stream.seek(0)
            if magic in _OTHER_FORMATS:
                raise UserError(f"{name} is {_OTHER_FORMATS[magic]}. Save its rows as CSV, JSON lines or Parquet.")
            suffix = Path(path.name.lower().removesuffix(".gz")).suffix
            if magic == b"PAR1" or suffix == ".parquet":
                unpacked = io.BytesIO(b"".join(_chunks(stream, raw, name))) if packed else raw
                yield from read_parquet(unpacked, name, size)
                return
            encoding = json.detect_encoding(magic)  # UTF-8, -16 or -32, with or without a byte-order mark.
            _check_text(_chunks(stream, raw, name), encoding, name)
            stream.seek(0)
            with io.TextIOWrapper(stream, encoding) as text:
                yield from _read_text(text, name, suffix, key_columns, whole)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{name} is a damaged gzip file ({error}). Copy or download it again.") from None
    except OSError as error:
        raise UserError(f"{name} cannot be read: {error.strerror or error}.") from None


def _chunks(stream: IO[bytes], raw: IO[bytes], name: str) -> Iterator[bytes]:
    while chunk := stream.read(limits.MIB):
        limits.check_file(name, stream.tell())
        limits.check_packing(name, raw.tell(), stream.tell())
        yield chunk


def _check_text(chunks: Iterator[bytes], encoding: str, name: str) -> None:
    """A fast first pass, so that a file beyond the limits is refused before any row is built."""
    decoder = codecs.getincrementaldecoder(encoding)()
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    lines = 0
    try:
        for chunk in chunks:
            lines += newlines.decode(decoder.decode(chunk)).count("\n")
            limits.check_file(name, 0, lines)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "replace")
        line = lines + newlines.decode(before, final=True).count("\n") + 1
        # Windows code pages cannot be told apart, and a wrong guess would change the text unnoticed.
        raise UserError(
            f"{name}, line {line}: byte 0x{error.object[error.start]:02x} is not {error.encoding.upper()} text. The "
            'file may be in a Windows encoding. Save it as UTF-8 (in Excel, "CSV UTF-8").'
        ) from None


def _read_text(text: IO[str], name: str, suffix: str, key_columns: Collection[str], whole: bool) -> Iterator[Record]:
    start = text.read(4096).lstrip()
    text.seek(0)
    if suffix in (".json", ".jsonl", ".ndjson") or (suffix not in (".csv", ".tsv") and start.startswith(("{", "["))):
        return read_json(text, name, start, one_a_line=suffix in (".jsonl", ".ndjson"))
    return read_table(text, name, key_columns, tabs=suffix == ".tsv", whole=whole)
