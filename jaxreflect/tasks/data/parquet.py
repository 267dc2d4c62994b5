"""Parquet files, through pyarrow."""

from collections.abc import Iterator
from typing import IO, Any

from jaxreflect.errors import UserError
from jaxreflect.tasks.data import limits
from jaxreflect.tasks.data.records import Record, listing

# Small, since one long value can stand for every row of a batch, and sizes are checked between batches.
_BATCH_ROWS = 64


def read_parquet(stream: IO[bytes], name: str) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    count = size = 0
    try:
        file = pyarrow.parquet.ParquetFile(stream)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        limits.check_file(name, sum(group.total_byte_size for group in groups), file.metadata.num_rows)
        names = file.schema_arrow.names
        if len(set(names)) < len(names):
            raise UserError(f"{name}: a column name occurs twice in {listing(names)}. Rename one.")
        may_be_deep = any(column.path.count(".") >= limits.DEPTH for column in file.schema)
        for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
            size += batch.nbytes
            limits.check_file(name, size)
            for index in range(len(batch) if batch.nbytes > limits.ROW_SIZE else 0):
                if batch.slice(index, 1).nbytes > limits.ROW_SIZE:
                    raise limits.row_too_long(f"{name}, row {count + index + 1}")
            for values in zip(*map(_values, batch.columns), strict=True):
                count += 1
                record = Record(f"{name}, row {count}", dict(zip(names, values, strict=True)), from_parquet=True)
                if may_be_deep:
                    limits.check_depth(record.where, record.fields)
                yield record
    except UserError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        where = f"{name}, after row {count}" if count else name
        raise UserError(f"{where}: not valid Parquet ({str(error).strip()}). Write or download it again.") from None


def _values(column: Any) -> list[Any]:
    if column.type == "float32":  # By way of text, so that 0.1 does not become 0.10000000149.
        column = column.cast("string").cast("float64")
    return column.to_pylist()
