"""Arrow files and tables, in which the library `datasets` keeps its rows."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.tasks.data.class_labels import warn_of_class_labels
from jaxreflect.tasks.data.parquet import column_values
from jaxreflect.tasks.data.records import Record

STREAM_MAGIC, FILE_MAGIC = b"\xff\xff\xff\xff", b"ARROW1\0\0"
BATCH_ROWS = 1024


def read_arrow(path: Path, name: str) -> Iterator[Record]:
    return table_records(file_batches(path, name), name)


def file_batches(path: Path, name: str) -> Iterator[Any]:
    import pyarrow

    try:
        with pyarrow.OSFile(str(path)) as file:
            is_stream = file.read(len(FILE_MAGIC)) != FILE_MAGIC
            file.seek(0)
            reader = pyarrow.ipc.open_stream(file) if is_stream else pyarrow.ipc.open_file(file)
            for batch in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
                batch.validate(full=True)  # Unlike Parquet, Arrow is used as it lies, so damage could crash Python.
                yield batch
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{name} is not a valid Arrow file ({str(error).strip()}). Save it again.") from None


def table_records(tables: Iterable[Any], name: str) -> Iterator[Record]:
    """The rows of Arrow tables or record batches, numbered throughout."""
    count = 0
    for table in tables:
        names = table.schema.names
        if not count:
            warn_of_class_labels(table.schema)
        for start in range(0, len(table), BATCH_ROWS):
            for values in zip(*map(_values, table.slice(start, BATCH_ROWS).columns), strict=True):
                count += 1
                yield Record(f"{name}, row {count}", dict(zip(names, values, strict=True)), from_parquet=True)


def _values(column: Any) -> list[Any]:
    values = column_values(column)
    return [_decoded(value, column.type) for value in values] if "arrow.json" in str(column.type) else values


def _decoded(value: Any, kind: Any) -> Any:
    """`datasets` keeps values of mixed types, such as the arguments of tool calls, as JSON text."""
    if isinstance(value, str) and getattr(kind, "extension_name", "") == "arrow.json":
        return json.loads(value)
    if isinstance(value, dict):
        return {key: _decoded(item, kind.field(key).type) for key, item in value.items()}
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_decoded(item, kind.value_type) for item in value]
    return value
