"""CSV and TSV, with any usual separator and with titles above the header."""

import csv
import itertools
import logging
from collections.abc import Collection, Iterator
from typing import IO, NamedTuple

from jaxreflect.errors import UserError
from jaxreflect.tasks.data import limits
from jaxreflect.tasks.data.records import ANSWERS, Record, bounded_lines, fold, listing, no_prompt

logger = logging.getLogger(__name__)

_HEADER_LINES = 50
_QUOTING = "Put a cell that holds a separator, a quote or a line break in double quotes, and double the quotes in it."


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]
    padded: bool  # Whether a space follows each separator.


def read_table(text: IO[str], name: str, key_columns: Collection[str], *, tabs: bool) -> Iterator[Record]:
    """The rows below the header, which is found by the names in `key_columns`. Every cell stays text."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_SIZE))
    lines = bounded_lines(text, name)
    top = list(itertools.islice(lines, _HEADER_LINES))
    if not "".join(top).strip() and len(top) < _HEADER_LINES:
        return
    header = _find_header(top, name, key_columns, "\t,;|" if tabs else ",;\t|")
    if title := "".join(top[: header.line - 1]).strip():
        logger.warning("%s: the header is on line %d. Skipping what is above it: %.60r", name, header.line, title)
    names = _column_names(header, name)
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
        yield Record(where, dict(zip(names, cells, strict=False)), from_table=True)


def _find_header(lines: list[str], name: str, key_columns: Collection[str], separators: str) -> _Header:
    """Goes by the column names, since counting separators is fooled by prose that is full of commas."""
    keys = {fold(column) for column in key_columns}
    known = keys.union(*ANSWERS, ["solution"])
    candidates = []
    for (number, line), separator in itertools.product(enumerate(lines, 1), separators):
        names = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        folded = set(map(fold, names))
        if folded & keys:
            # A row with two known names beats one with a single name, which may be a title such as "Problem".
            rank = (len(folded & known) < 2, number, -len(names))
            candidates.append((rank, _Header(number, separator, names, f"{separator} " in line)))
    if candidates:
        return min(candidates, key=lambda candidate: candidate[0])[1]
    number, line = next(((n, line) for n, line in enumerate(lines, 1) if line.strip()), (1, ""))
    raise no_prompt(f"{name}, line {number}", next(csv.reader([line], delimiter=max(separators, key=line.count)), []))


def _column_names(header: _Header, name: str) -> list[str]:
    names = [cell.strip() for cell in header.names]
    while not names[-1]:  # Spreadsheets leave separators at the end of each row.
        names.pop()
    names = [cell or f"column {index}" for index, cell in enumerate(names, 1)]
    if len(set(names)) < len(names):
        raise UserError(f"{name}, line {header.line}: a column name occurs twice in {listing(names)}. Rename one.")
    return names
