"""Writes rows into the current folder, and reads them as problems."""

import csv
import json
from pathlib import Path

import pyarrow
import pyarrow.parquet

from jaxreflect.tasks.data import Columns, load_problems
from tests.helpers import write_jsonl


def saved(*rows, form="jsonl"):
    """In a table, lists are written as JSON, or as pandas writes them."""
    path = Path(f"d.{form}")
    if form == "jsonl":
        write_jsonl(path, rows)
    elif form == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    else:
        as_text = json.dumps if form == "csv" else str
        cells = [[as_text(cell) if isinstance(cell, list | dict) else cell for cell in row.values()] for row in rows]
        with path.open("w", newline="") as file:
            csv.writer(file, delimiter="," if form == "csv" else "\t").writerows([rows[0], *cells])
    return str(path)


def read(*rows, form="jsonl", **columns):
    return load_problems(saved(*rows, form=form), columns=Columns(**columns))


def typed(name, text, **columns):
    Path(name).write_text(text)
    return load_problems(name, columns=Columns(**columns))


def warnings(caplog):
    return "\n".join(record.getMessage() for record in caplog.records if record.levelname == "WARNING")
