"""Bounds on what is read, so that a wrong or hostile file is refused before it fills the memory."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import Any

from jaxreflect.errors import UserError

MIB = 2**20
FILE_BYTES = 4096 * MIB  # After unpacking.
ROWS = 20_000_000  # Also the lines of a text file.
ROW_SIZE = 16 * MIB  # Characters in a text file, bytes in Parquet.
DEPTH = 64
# Text packs about 3 to 30 times. A small file may pack as well as it likes.
PACKING_RATIO = 200
PACKING_FLOOR = 32 * MIB
PARQUET_FLOOR = 256 * MIB  # Higher, since Parquet stores a repeated value once.


def check_file(name: str, size: int, rows: int = 0) -> None:
    if size > FILE_BYTES:
        raise UserError(f"{name} holds more than {FILE_BYTES // MIB:,} MiB, which is the limit. Use a part of it.")
    if rows > ROWS:
        raise UserError(f"{name} has more than {ROWS:,} lines or rows, which is the limit. Use a part of it.")


def check_packing(name: str, packed: int, unpacked: int, floor: int = PACKING_FLOOR) -> None:
    if unpacked > max(floor, PACKING_RATIO * packed):
        raise UserError(
            f"{name} unpacks to more than {PACKING_RATIO} times its size, which is the limit. "
            "If you trust it, save it as JSON lines, unpacked."
        )


def row_too_long(where: str) -> UserError:
    return UserError(f"{where}: the row is over the limit of {ROW_SIZE // MIB} MiB. Shorten it, or remove it.")


def too_deep(where: str) -> UserError:
    return UserError(f"{where}: lists and objects are nested more than {DEPTH} deep, which is the limit. Flatten them.")


def check_depth(where: str, value: Any) -> None:
    level = [value]
    for _ in range(DEPTH):
        children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
        level = [child for child in children if isinstance(child, dict | list | tuple)]
        if not level:
            return
    raise too_deep(where)


@contextlib.contextmanager
def temporary_space() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot keep a copy of the rows in {tempfile.gettempdir()}: {error.strerror or error}. Free some space, "
            "or set TMPDIR to a folder with room for the data."
        ) from None
