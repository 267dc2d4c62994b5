"""Finds a table's header, which may have titles above it."""

import csv
import itertools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from jaxreflect.errors import UserError
from jaxreflect.tasks.data.records import ANSWERS, no_prompt
from jaxreflect.tasks.problem import fold

_COMMON_NAMES = ("id", "text", "label", "input", "output", "target", "category", "score")


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]
    padded: bool  # Whether a space follows each separator.

    def count(self, folded_names: Collection[str]) -> int:
        return len({fold(name) for name in self.names}.intersection(folded_names))


def find_header(
    lines: Sequence[str], name: str, key_columns: Collection[str], separators: str, *, whole: bool
) -> Header:
    """Goes by the column names, since counting separators is fooled by prose that is full of commas.

    With `whole`, a line that is a row of a table that began above it is never taken.
    """
    keys = {fold(column) for column in key_columns}
    known = keys.union(*ANSWERS, ["solution"])
    readings = [
        Header(number, separator, _cells(line, separator), f"{separator} " in line)
        for (number, line), separator in itertools.product(enumerate(lines, 1), separators)
    ]
    candidates = [header for header in readings if header.count(keys)]
    if not candidates:
        number, line = next(((n, line) for n, line in enumerate(lines, 1) if line.strip()), (1, ""))
        raise no_prompt(f"{name}, line {number}", _cells(line, max(separators, key=line.count)))
    # A row with two known names beats one with a single name, which may be a title such as "Problem".
    best = min(candidates, key=lambda header: (header.count(known) < 2, header.line, -len(header.names)))
    for above in readings if whole else ():
        if above.line < best.line and not _is_title(lines, above, best, known) and _reaches(lines, above, best.line):
            if above.count(keys):
                return above
            refusal = no_prompt(f"{name}, line {above.line}", above.names)
            raise UserError(f"{refusal} If the header is on line {best.line}, remove what is above it.")
    return best


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _is_title(lines: Sequence[str], above: Header, header: Header, known: set[str]) -> bool:
    """Whether the line `above` reads more like a title of `header` than like a header itself."""
    names = [name.strip() for name in above.names]
    while names and not names[-1] and not header.names[-1].strip():  # Separators at the end of each row.
        names.pop()
    if names and not names[0]:  # pandas gives its index no name.
        names.pop(0)
    if not (names and all(names)) or len(names) == 1 < len(header.names):
        return True
    if all(re.fullmatch(r"[a-z_][a-z\d_.]*", name) or fold(name) in (*known, *_COMMON_NAMES) for name in names):
        return False
    stands_apart = not lines[above.line].replace(above.separator, "").strip()
    is_prose = above.padded and not header.padded
    return len(names) == 1 or stands_apart or is_prose or header.count(known) > 1


def _reaches(lines: Sequence[str], header: Header, line: int) -> bool:
    """Whether the rows under `header` have its width, down to the one on `line`."""
    reader = csv.reader(lines[header.line :], delimiter=header.separator, skipinitialspace=True)
    for cells in reader:
        if "".join(cells).strip() and len(cells) != len(header.names):
            return False
        if header.line + reader.line_num >= line:
            break
    return True
