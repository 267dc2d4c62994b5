"""CSV and TSV, with any usual separator and with titles above the header."""

import csv
import itertools
import logging
from collections.abc import Collection, Iterator
from typing import IO

from jaxreflect.errors import UserError
from jaxreflect.tasks.data import limits
from jaxreflect.tasks.data.headers import Header, find_header
from jaxreflect.tasks.data.records import Record, bounded_lines, listing

logger = logging.getLogger(__name__)

HEADER_LINES = 50
_QUOTING = "Put a cell that holds a separator, a quote or a line break in double quotes, and double the quotes in it."


def read_table(text: IO[str], name: str, key_columns: Collection[str], *, tabs: bool, whole: bool) -> Iterator[Record]:
    """The rows below the header, which is found by the names in `key_columns`. Every cell stays text."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_SIZE))
    lines = bounded_lines(text, name)
    top = list(itertools.islice(lines, HEADER_LINES))
    if not "".join(top).strip() and len(top) < HEADER_LINES:
        return
    header = find_header(top, name, key_columns, "\t,;|" if tabs else ",;\t|", whole=whole)
    if title := "".join(top[: header.line - 1]).strip():
        logger.warning("%s: the header is on line %d. Skipping what is above it: %.60r", name, header.line, title)
    names = column_names(header, name)
    body = itertools.chain(top[header.line :], lines)
    reader = csv.reader(body, delimiter=header.separator, skipinitialspace=header.padded, strict=True)
    while True:
        where = f"{name}, line {header.line + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            if "field limit" in str(error):
                raise limits.row_too_long(where) from None
            raise UserError(f"{where}: a quote is not closed where its cell ends ({error}). {_QUOTING}") from None
        if cells is None:
            return
        if not "".join(cells).strip():
            continue
        if not len(names) <= len(cells) <= len(header.names) or "".join(cells[len(names) :]).strip():
            raise UserError(f"{where}: the row has {len(cells)} cells, but the header names {len(names)}. {_QUOTING}")
        if cells == header.names:
            raise UserError(f"{where}: the header occurs again, as when files are joined. Remove this line.")
        yield Record(where, dict(zip(names, cells, strict=False)), from_table=True, separator=header.separator)


def column_names(header: Header, name: str) -> list[str]:
    names = [cell.strip() for cell in header.names]
    while not names[-1]:  # Spreadsheets leave separators at the end of each row.
        names.pop()
    names = [cell or f"column {index}" for index, cell in enumerate(names, 1)]
    if len(set(names)) < len(names):
        raise UserError(f"{name}, line {header.line}: a column name occurs twice in {listing(names)}. Rename one.")
    return names
