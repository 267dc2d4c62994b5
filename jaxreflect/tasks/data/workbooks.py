"""Excel and OpenDocument workbooks, through python-calamine. A sheet is read as its export to CSV would be."""

import contextlib
import csv
import datetime
import io
import logging
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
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
# A cell with a formula and no value. The type "str" marks a result that is empty text.
_NO_RESULT = re.compile(rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f\b[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>')

Merged = Sequence[tuple[tuple[int, int], tuple[int, int]]]  # The first and the last cell of each range, from 0.


def read_workbook(
    path: Path, name: str, key_columns: Collection[str], *, whole: bool, sheet: str | None, split: str
) -> Iterator[Record]:
    """The rows of `sheet`. By default, that is the sheet named for `split`, or the only one with a prompt column."""
    with _opened(path, name) as book:
        if sheet is None:
            sheet = _default_sheet(book, name, key_columns, whole, split)
        elif sheet not in book.sheet_names:
            raise unknown(f"sheet of {name}:", sheet, book.sheet_names)
        rows, merged = _whole_sheet(book, sheet)
        _warn_of_formulas(path, name)
    return _records(rows, merged, f"{name}:{sheet}", key_columns, whole)


def held_out(path: Path, name: str, key_columns: Collection[str], *, whole: bool) -> str | None:
    with _opened(path, name) as book:
        sheets = _by_split(_tables(_tops(book), key_columns, whole))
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


def _whole_sheet(book: Any, name: str) -> tuple[list[list[Any]], Merged]:
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # OpenDocument
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), ()
    return sheet.to_python(skip_empty_area=False, preserve_errors=True), merged


def _warn_of_formulas(path: Path, name: str) -> None:
    """The library gives such a cell as an empty one, so only the file itself can tell."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        sheets = (archive.read(member) for member in archive.namelist() if member.startswith("xl/worksheets/"))
        if found := next(filter(None, map(_NO_RESULT.search, sheets)), None):
            logger.warning(
                "%s has formulas without a saved result, as in cell %s of a sheet. They are read as empty. Open the "
                "file in a spreadsheet program and save it.",
                *(name, found[1].decode()),
            )


def _tops(book: Any) -> dict[str, list[list[Any]]]:
    """The first rows of each visible sheet."""
    sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in _visible(book))
    return {sheet.name: sheet.to_python(skip_empty_area=False, nrows=HEADER_LINES) for sheet in sheets}


def _tables(tops: Mapping[str, list[list[Any]]], key_columns: Collection[str], whole: bool) -> list[str]:
    """The sheets that have a prompt column."""
    tables = []
    for sheet, rows in tops.items():
        with contextlib.suppress(UserError):
            _header(rows, sheet, key_columns, whole)
            tables.append(sheet)
    return tables


def _visible(book: Any) -> list[str]:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    return [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == shown]


def _by_split(sheets: Sequence[str]) -> dict[str, str]:
    """The sheet of each split that has exactly one."""
    splits = [split_in(sheet) for sheet in sheets]
    return {split: sheet for sheet, split in zip(sheets, splits, strict=True) if split and splits.count(split) == 1}


def _default_sheet(book: Any, name: str, key_columns: Collection[str], whole: bool, split: str) -> str:
    tops = _tops(book)
    filled = [sheet for sheet, rows in tops.items() if any(cell != "" for row in rows for cell in row)]
    if not filled:
        raise UserError(f"{name} holds no problems.")
    tables = _tables(tops, key_columns, whole)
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


def _records(
    rows: list[list[Any]], merged: Merged, name: str, key_columns: Collection[str], whole: bool
) -> Iterator[Record]:
    errors = _without_errors(rows)
    # A table need not begin in column A.
    margin = next((index for index, cells in enumerate(zip(*rows, strict=True)) if set(cells) != {""}), None)
    if margin is None:
        return
    header = _header([row[margin:] for row in rows[:HEADER_LINES]], name, key_columns, whole)
    if title := " ".join(_text(cell) for row in rows[: header.line - 1] for cell in row).strip():
        logger.warning("%s: the header is in row %d. Skipping what is above it: %.60r", name, header.line, title)
    names, dated = column_names(header, name), set()
    for place, (number, error) in errors.items():
        if 0 <= place - margin < len(names):
            text = "%s, row %d: %r holds the error %s, which is read as an empty cell. Mend its formula."
            logger.warning(text, name, number, names[place - margin], error)
    _fill_down(rows, [cells for cells in merged if cells[0][0] >= header.line])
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


def _without_errors(rows: list[list[Any]]) -> dict[int, tuple[int, str]]:
    """Empties cells such as #N/A. Returns the row number and the text of the first in each column."""
    from python_calamine import CellError

    firsts: dict[int, tuple[int, str]] = {}
    for number, row in enumerate(rows, 1):
        for place, cell in enumerate(row):
            if type(cell) is CellError:
                firsts.setdefault(place, (number, cell.value))
                row[place] = ""
    return firsts


def _fill_down(rows: list[list[Any]], merged: Merged) -> None:
    """A cell that is merged over rows belongs to each. A row with nothing of its own only makes the first taller."""
    for (top, column), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            if column < len(row) and any(cell != "" for cell in row):
                row[column] = rows[top][column]


def _text(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):  # Every number is stored as one, so 42 must not become 42.0.
        return np.format_float_positional(cell, _DIGITS, fractional=False, trim="-")
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell).replace("\r\n", "\n")
