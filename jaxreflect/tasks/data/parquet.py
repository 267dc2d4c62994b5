"""Parquet files, through pyarrow."""

from collections.abc import Iterator
from typing import IO, Any

from jaxreflect.errors import UserError
from jaxreflect.tasks.data import limits
from jaxreflect.tasks.data.class_labels import warn_of_class_labels
from jaxreflect.tasks.data.records import Record, listing

# Small, since one long value can stand for every row of a batch, and sizes are checked between batches.
_BATCH_ROWS = 64
# What Python needs at the least to hold a row and a value, which may take no room at all in the file.
_ROW_BYTES, _VALUE_BYTES = 256, 16


def read_parquet(stream: IO[bytes], name: str, file_bytes: int) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    count = size = 0
    try:
        file = pyarrow.parquet.ParquetFile(stream)
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        encoded = sum(group.total_byte_size for group in groups)
        limits.check_file(name, encoded, file.metadata.num_rows)
        cells = sum(group.column(index).num_values for group in groups for index in range(group.num_columns))
        overhead = _ROW_BYTES * file.metadata.num_rows + _VALUE_BYTES * cells
        limits.check_packing(name, file_bytes, overhead + encoded, limits.PARQUET_FLOOR)
        # In a file that packs very well, each row may be as large as all its distinct values together.
        batch_rows = min(_BATCH_ROWS, max(limits.PARQUET_FLOOR, limits.PACKING_RATIO * file_bytes) // max(encoded, 1))
        names = file.schema_arrow.names
        if len(set(names)) < len(names):
            raise UserError(f"{name}: a column name occurs twice in {listing(names)}. Rename one.")
        warn_of_class_labels(file.schema_arrow)
        may_be_deep = any(column.path.count(".") >= limits.DEPTH for column in file.schema)
        for batch in file.iter_batches(batch_rows, use_threads=False):
            size += (batch_bytes := batch.nbytes)
            limits.check_file(name, size)
            limits.check_packing(name, file_bytes, overhead + size, limits.PARQUET_FLOOR)
            for index in range(len(batch) if batch_bytes > limits.ROW_SIZE else 0):
                if batch.slice(index, 1).nbytes > limits.ROW_SIZE:
                    raise limits.row_too_long(f"{name}, row {count + index + 1}")
            for values in zip(*map(column_values, batch.columns), strict=True):
                count += 1
                record = Record(f"{name}, row {count}", dict(zip(names, values, strict=True)), from_parquet=True)
                if may_be_deep:
                    limits.check_depth(record.where, record.fields)
                yield record
    except (UserError, MemoryError):
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        where = f"{name}, after row {count}" if count else name
        raise UserError(f"{where}: not valid Parquet ({str(error).strip()}). Write or download it again.") from None


def column_values(column: Any) -> list[Any]:
    if column.type == "float32":  # By way of text, so that 0.1 does not become 0.10000000149.
        column = column.cast("string").cast("float64")
    return column.to_pylist()
