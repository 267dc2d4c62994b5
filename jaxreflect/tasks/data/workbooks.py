"""Excel and OpenDocument workbooks, through python-calamine. A sheet is read as its export to CSV would be."""

import contextlib
import csv
import datetime
import io
import logging
import zipfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxreflect.errors import UserError, unknown
from jaxreflect.tasks.data import limits
from jaxreflect.tasks.data.headers import Header, find_header
from jaxreflect.tasks.data.records import Record, listing
from jaxreflect.tasks.data.splits import held_out_split, split_in
from jaxreflect.tasks.data.tables import HEADER_LINES, column_names

logger = logging.getLogger(__name__)

MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_DIGITS = 15  # A spreadsheet shows no more, so that 0.1 + 0.2 is 0.3.


def read_workbook(
    path: Path, name: str, key_columns: Collection[str], *, whole: bool, sheet: str | None, split: str
) -> Iterator[Record]:
    """The rows of `sheet`. By default, that is the sheet named for `split`, or the only one with a prompt column."""
    with _opened(path, name) as book:
        if sheet is None:
            sheet = _default_sheet(book, name, key_columns, whole, split)
        elif sheet not in book.sheet_names:
            raise unknown(f"sheet of {name}:", sheet, book.sheet_names)
        rows = _cells(book, sheet)
    return _records(rows, f"{name}:{sheet}", key_columns, whole)


def held_out(path: Path, name: str) -> str | None:
    with _opened(path, name) as book:
        sheets = _by_split(_visible(book))
    split = held_out_split(sheets)
    return split and sheets[split]


@contextlib.contextmanager
def _opened(path: Path, name: str) -> Iterator[Any]:
    import python_calamine

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                limits.check_file(name, size := sum(member.file_size for member in archive.infolist()))
            limits.check_packing(name, path.stat().st_size, size)
        with path.open("rb") as file:  # Given a path, the library would trust its suffix.
            yield python_calamine.CalamineWorkbook.from_filelike(file)
    except (python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise UserError(
            f"{name} cannot be read as an Excel workbook ({error}). Save it again without a password, or unpack it "
            "if it is a zip archive."
        ) from None


def _cells(book: Any, sheet: str, rows: int | None = None) -> list[list[Any]]:
    return book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(skip_empty_area=False, nrows=rows)


def _visible(book: Any) -> list[str]:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    return [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == shown]


def _by_split(sheets: Sequence[str]) -> dict[str, str]:
    """The sheet of each split that has exactly one."""
    splits = [split_in(sheet) for sheet in sheets]
    return {split: sheet for sheet, split in zip(sheets, splits, strict=True) if split and splits.count(split) == 1}


def _default_sheet(book: Any, name: str, key_columns: Collection[str], whole: bool, split: str) -> str:
    tops = {sheet: _cells(book, sheet, HEADER_LINES) for sheet in _visible(book)}
    filled = [sheet for sheet, rows in tops.items() if any(cell != "" for row in rows for cell in row)]
    if not filled:
        raise UserError(f"{name} holds no problems.")
    tables = []
    for sheet in filled:
        with contextlib.suppress(UserError):
            _header(tops[sheet], sheet, key_columns, whole)
            tables.append(sheet)
    if len(tables) < 2:
        return (tables or filled)[0]
    splits = _by_split(tables)
    if chosen := splits.get(split) or (split == "test" and splits.get("validation")):
        return chosen
    raise UserError(f"{name} has problems on the sheets {listing(tables)}. Name one, as in {name}:{tables[0]}.")


def _header(rows: Sequence[Sequence[Any]], name: str, key_columns: Collection[str], whole: bool) -> Header:
    lines = io.StringIO()
    csv.writer(lines, delimiter="\t").writerows([" ".join(_text(cell).split()) for cell in row] for row in rows)
    return find_header(lines.getvalue().splitlines(keepends=True), name, key_columns, "\t", whole=whole)


def _records(rows: list[list[Any]], name: str, key_columns: Collection[str], whole: bool) -> Iterator[Record]:
    # A table need not begin in column A.
    margin = next((index for index, cells in enumerate(zip(*rows, strict=True)) if set(cells) != {""}), None)
    if margin is None:
        return
    header = _header([row[margin:] for row in rows[:HEADER_LINES]], name, key_columns, whole)
    if title := " ".join(_text(cell) for row in rows[: header.line - 1] for cell in row).strip():
        logger.warning("%s: the header is in row %d. Skipping what is above it: %.60r", name, header.line, title)
    names, dated = column_names(header, name), set()
    for number, row in enumerate(rows[header.line :], header.line + 1):
        where, cells = f"{name}, row {number}", [_text(cell) for cell in row[margin:]]
        if not "".join(cells).strip():
            continue
        if stray := "".join(cells[len(names) :]).strip():
            raise UserError(f"{where}: {stray!r:.60} is in a column without a name. Name it in row {header.line}.")
        if cells == header.names:
            raise UserError(f"{where}: the header occurs again, as when sheets are joined. Remove this row.")
        for column, cell in zip(names, row[margin:], strict=False):
            if isinstance(cell, datetime.date | datetime.time) and column not in dated:
                dated.add(column)
                text = "%s: %r is a date or time, read as %s. If it was typed as 1/2 or 3:4, format the column as text."
                logger.warning(text, where, column, _text(cell))
        yield Record(where, dict(zip(names, cells, strict=False)), from_table=True, separator="\t")


def _text(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):  # Every number is stored as one, so 42 must not become 42.0.
        return np.format_float_positional(cell, _DIGITS, fractional=False, trim="-")
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell).replace("\r\n", "\n")
