"""A row as it was read, and how its columns are found."""

import ast
import dataclasses
import functools
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

from jaxreflect.errors import UserError
from jaxreflect.options import option
from jaxreflect.tasks.data import limits
from jaxreflect.tasks.problem import fold

# The usual names. An earlier group wins over a later one, and within a group the columns must agree.
PROMPTS = (("prompt",), ("question", "problem"), ("messages",))
ANSWERS = (("reward_model.ground_truth",), ("answer", "final_answer", "ground_truth"))
AUTO = "auto"


@dataclasses.dataclass(frozen=True)
class Columns:
    """How a row becomes a problem. A dotted name reaches into nested fields."""

    prompt: str | None = option(None, "The column of prompts, if it is not prompt, question, problem or messages.")
    answer: str | None = option(None, "The column of final answers. A dotted name reaches into nested fields.")
    solution: str | None = option(None, "The column of full reference replies, if it is not solution.")
    whole: bool = option(
        True,
        "Read a row's options, passage, system message and reply too. False takes only the columns above and images.",
        formerly=False,
    )
    images: str | None = option(
        AUTO,
        "The column of images, or several with commas. auto takes images, image, videos or video where they hold "
        "pictures. None reads the rows as text.",
        formerly=None,
    )


@functools.lru_cache(maxsize=256)
def _spellings(keys: tuple[str, ...]) -> Mapping[str, list[str]]:
    spellings: dict[str, list[str]] = {}
    for key in keys:
        spellings.setdefault(fold(key), []).append(key)
    return spellings


def listing(names: Iterable[str]) -> str:
    text = ", ".join(map(repr, names)) or "none"
    return text if len(text) < 300 else text[:300] + "..."


def no_prompt(where: str, names: Iterable[str]) -> UserError:
    return UserError(
        f"{where}: no prompt column among {listing(names)}. "
        "Call it prompt, question or problem, or give its name with --prompt-column (data.columns.prompt)."
    )


def bounded_lines(text: IO[str], name: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(limits.ROW_SIZE + 1), ""), 1):
        if len(line) > limits.ROW_SIZE:
            raise limits.row_too_long(f"{name}, line {number}")
        yield line


class Record:
    """One row of a source.

    Attributes:
      where: its place, for ids and messages.
      fields: its columns.
      json_text: the JSON that it came from, which knows how its numbers were typed.
      from_table: whether it came from CSV, where every value is text.
      separator: that of its table.
      from_parquet: whether it came from Parquet, where an object has the keys of all the others, as nulls.
      is_changed: whether `put` has made `fields` differ from `json_text`.
      names: the keys of `fields` by their folded form.
    """

    __slots__ = ("fields", "from_parquet", "from_table", "is_changed", "json_text", "names", "separator", "where")

    def __init__(
        self,
        where: str,
        fields: dict[str, Any],
        *,
        json_text: str = "",
        from_table: bool = False,
        from_parquet: bool = False,
        separator: str = "",
    ) -> None:
        self.where, self.fields, self.json_text, self.from_table = where, fields, json_text, from_table
        self.from_parquet, self.separator, self.names = from_parquet, separator, _spellings(tuple(fields))
        self.is_changed = False

    def error(self, cause: str) -> UserError:
        return UserError(f"{self.where}: {cause}")

    def has(self, name: str) -> bool:
        return self._path(name) is not None

    def get(self, name: str) -> Any:
        """The value in a column, or None if there is no such column."""
        if (keys := self.names.get(name)) and len(keys) == 1:  # Most of the time that a row takes is spent here.
            return self.fields[keys[0]]
        path = self._path(name)
        return None if path is None else _follow(self.fields, path)

    def put(self, name: str, value: Any) -> None:
        """Replaces the value in a column."""
        *outer, last = path = self._path(name) or [name]
        _follow(self.fields, outer)[last], self.is_changed = value, True
        if self.json_text:  # It keeps how the numbers were typed, and loses what may have been a whole file.
            typed = json.loads(self.json_text, parse_float=str, parse_constant=str)
            self.json_text = json.dumps(typed | {path[0]: self.fields[path[0]]}, ensure_ascii=False)

    def text(self, name: str) -> str | None:
        """A value as it was typed, or None where it is missing."""
        value = self.get(name)
        if value is None or isinstance(value, str):
            return value
        if isinstance(value, list | dict):
            raise self.error(f"{name!r} must be text or a number, not a list or an object.")
        if isinstance(value, bytes):
            try:
                return value.decode()
            except UnicodeDecodeError:
                raise self.error(f"{name!r} holds bytes that are not UTF-8 text.") from None
        if isinstance(value, bool):
            return json.dumps(value)
        if isinstance(value, float) and math.isnan(value):  # How pandas writes an empty cell.
            return None
        if self.json_text and isinstance(value, float):  # Read again: 1.50, not 1.5.
            return _follow(json.loads(self.json_text, parse_float=str, parse_constant=str), self._path(name) or ())
        return str(value)

    def structure(self, name: str) -> Any:
        """A column's value, unpacked if it is a list or an object written as text, as a CSV cell has to be."""
        return self.unpacked(self.get(name))

    def drop_padding(self, name: str) -> None:
        """Removes the nulls that Parquet added to a column's objects. In place, so that saved rows lack them too."""
        if self.from_parquet:
            _drop_nulls(self.get(name))

    def unpacked(self, value: Any) -> Any:
        if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
            return value
        for parse in (json.loads, ast.literal_eval):  # pandas writes Python's notation.
            try:
                parsed = parse(value.strip())
                limits.check_depth(self.where, parsed)
                json.dumps(parsed, ensure_ascii=False).encode()  # Fails on sets and lone surrogates.
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
            return parsed
        return value

    def choose(self, named: str | None, usual: Sequence[Sequence[str]], role: str) -> str | None:
        """The column to use as `role`: the one that the user named, or else one with a `usual` name, folded."""
        if named is not None:
            if not self.has(named):
                raise self.error(f"no column {named!r} to use as the {role}. The columns are {listing(self.fields)}.")
            return named
        for group in usual:
            found = [name for name in group if name in self.names or ("." in name and self.has(name))]
            if len(found) == 1:
                return found[0]
            if found:
                filled = [name for name in found if self.get(name) not in (None, "")]
                if any(self.get(name) != self.get(filled[0]) for name in filled[1:]):
                    raise self.error(
                        f"each of {listing(filled)} could be the {role}, and they differ. "
                        f"Choose with --{role}-column (data.columns.{role})."
                    )
                return (filled or found)[0]
        return None

    def _path(self, name: str) -> Sequence[str] | None:
        """The keys that lead to a column. Its name may differ in case and spaces."""
        if keys := self.names.get(fold(name)):
            if len(keys) > 1:
                raise self.error(f"the columns {listing(keys)} differ only in case or spaces. Rename one.")
            return keys
        if "." not in name:
            return None
        first, *inner = name.split(".")
        if (outer := self._path(first)) is None:
            return None
        value = self.fields[outer[0]]
        if isinstance(value, str) and isinstance(unpacked := self.structure(first), dict):
            # Stored, since a reward function will reach into it in the same way.
            value = self.fields[outer[0]] = unpacked
            self.json_text = ""
        for key in inner:
            if not isinstance(value, dict) or key not in value:
                return None
            value = value[key]
        return [*outer, *inner]


def _drop_nulls(value: Any) -> None:
    if isinstance(value, dict):
        for key in [key for key, item in value.items() if item is None]:
            del value[key]
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _drop_nulls(item)


def _follow(value: Any, path: Sequence[str]) -> Any:
    for key in path:
        value = value[key]
    return value
