"""JSON lines and JSON arrays. Both are read a record at a time, so that each record has a line number."""

import json
import re
import sys
from collections.abc import Iterator
from typing import IO, Any

from jaxreflect.errors import UserError
from jaxreflect.tasks.data import limits
from jaxreflect.tasks.data.records import Record, bounded_lines

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SPACE = re.compile(r"\s*")


class _RepeatedKey(ValueError):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {sys.intern(key): value for key, value in pairs}  # All rows then share one copy of each key.
    if len(fields) < len(pairs):
        raise _RepeatedKey(next(key for key, _ in pairs if fields.pop(key, pairs) is pairs))
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def read_json(text: IO[str], name: str, start: str, *, one_a_line: bool) -> Iterator[Record]:
    """The records of a file whose text, white space aside, begins with `start`."""
    if start.startswith("["):
        return _read_array(_Window(text, name))
    return _read_lines(text, name) if one_a_line else _read_sequence(_Window(text, name))


def _read_lines(text: IO[str], name: str) -> Iterator[Record]:
    for number, line in enumerate(bounded_lines(text, name), 1):
        if not line.isspace():
            yield line_record(line, f"{name}, line {number}")


def line_record(line: str, where: str) -> Record:
    try:
        value = _DECODER.decode(line.rstrip())
    except (ValueError, RecursionError) as error:
        raise _explain(error, where, " Each line must hold one whole object.") from None
    return _record(value, line, where)


def _read_array(window: "_Window") -> Iterator[Record]:
    window.take("[")
    count = 0
    while not window.take("]"):
        if count and not window.take(","):
            raise UserError(f"{window.where}: not valid JSON (expecting ',' or ']'). The file may be cut short.")
        count += 1
        yield window.record(f", item {count}")
    if window.peek():
        raise UserError(f"{window.where}: not valid JSON (text after the array). Keep one array, or use JSON lines.")


def _read_sequence(window: "_Window") -> Iterator[Record]:
    """Objects one after another: JSON lines in a .json file, or the same indented."""
    while window.peek():
        yield window.record()


class _Window:
    """A place in a text, with at least the longest row allowed in memory ahead of it."""

    def __init__(self, text: IO[str], name: str) -> None:
        self._text, self._name = text, name
        self._buffer, self._at, self._line, self._ended = "", 0, 1, False

    @property
    def where(self) -> str:
        return f"{self._name}, line {self._line}"

    def peek(self) -> str:
        """Skips white space and gives the next character, or nothing at the end."""
        while True:
            self._advance(_SPACE.match(self._buffer, self._at).end())  # type: ignore[union-attr]
            if self._ended or len(self._buffer) - self._at > limits.ROW_SIZE:
                return self._buffer[self._at : self._at + 1]
            more = self._text.read(limits.ROW_SIZE)
            self._buffer, self._at, self._ended = self._buffer[self._at :] + more, 0, not more

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def record(self, item: str = "") -> Record:
        self.peek()
        where, start = self.where + item, self._at
        try:
            value, end = _DECODER.raw_decode(self._buffer, start)
        except json.JSONDecodeError as error:
            ran_out = not self._ended and error.msg.startswith("Unterminated")
            if ran_out or error.pos - start > limits.ROW_SIZE:
                raise limits.row_too_long(where) from None
            self._advance(error.pos)
            raise _explain(error, self.where + item) from None
        except (ValueError, RecursionError) as error:
            raise _explain(error, where) from None
        if end - start > limits.ROW_SIZE:
            raise limits.row_too_long(where)
        self._advance(end)
        return _record(value, self._buffer[start:end], where)

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        self._at = to


def _explain(error: Exception, where: str, hint: str = "") -> UserError:
    if isinstance(error, RecursionError):
        return limits.too_deep(where)
    if isinstance(error, _RepeatedKey):
        return UserError(f"{where}: the key {str(error)!r} occurs twice in one object. Keep one.")
    if isinstance(error, json.JSONDecodeError):
        if error.msg.startswith("Invalid \\"):
            hint = " JSON takes a single backslash for an escape. Double each one, as in \\\\sqrt."
        return UserError(f"{where}: not valid JSON ({error.msg}, column {error.colno}).{hint}")
    return UserError(f"{where}: a number has more than {sys.get_int_max_str_digits():,} digits. Put it in quotes.")


def _record(value: Any, source: str, where: str) -> Record:
    if not isinstance(value, dict):
        raise UserError(f'{where}: expected a JSON object, as in {{"prompt": "2+2?", "answer": "4"}}.')
    if source.count("[") + source.count("{") > limits.DEPTH:
        limits.check_depth(where, value)
    if _SURROGATE.search(source):
        try:
            json.dumps(value, ensure_ascii=False).encode()
        except UnicodeEncodeError as error:
            half = ord(error.object[error.start])
            raise UserError(f"{where}: \\u{half:x} is a lone surrogate, half of a character. Remove it.") from None
    return Record(where, value, json_text=source)
