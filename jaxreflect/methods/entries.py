"""An entry of a method's memory, and the file in which people read and edit them."""

import copy
import hashlib
import json
import math
import tempfile
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, cast

from jaxreflect import files
from jaxreflect.errors import UserError, unknown
from jaxreflect.tasks.data.files import read_file
from jaxreflect.tasks.data.records import Record

FILE = "memory.jsonl"
RUN, LOADED = "run", "file"  # The sources of entries.


class Entry(TypedDict):
    """A lesson, an instruction or anything else that a method remembers. It is replaced, and never changed in place.

    Attributes:
      text: what a prompt is shown.
      key: the text by which it is found, such as the task that it came from.
      shelf: which of the method's stores it is in. Most have only "".
      score: its worth, in the method's own terms, if that is known.
      uses: the scored attempts that were shown it in training.
      successes: those of them that were right.
      step: the step that wrote it, from 1.
      problem: the id of the problem whose attempt led to it.
      episode: a transcript of that attempt.
      source: who made it. The loop sets this, and no text can.
      details: further JSON values of the method's own.
      id: a name for it, by which others refer to it.
    """

    text: str
    key: str
    shelf: str
    score: float | None
    uses: int
    successes: int
    step: int
    problem: str
    episode: str
    source: str
    details: Mapping[str, Any]
    id: str


_BLANK: dict[str, Any] = {"text": "", "key": "", "shelf": "", "score": None, "uses": 0, "successes": 0, "step": 0}
_BLANK |= {"problem": "", "episode": "", "source": RUN, "details": {}, "id": ""}


def new_entry(text: str, **fields: Any) -> Entry:
    """Without a key, it is found by its text."""
    entry = {**_BLANK, "text": text, "key": text, **fields}
    digest = hashlib.sha256(json.dumps(entry, sort_keys=True).encode()).hexdigest()
    return cast(Entry, entry | {"id": entry["id"] or digest[:12]})


def changed(entry: Entry, **fields: Any) -> Entry:
    return cast(Entry, {**entry, **fields})


def read_only(memory: Iterable[Entry]) -> tuple[Entry, ...]:
    """A copy that refuses writes."""
    views = (changed(entry, details=types.MappingProxyType(copy.deepcopy(dict(entry["details"])))) for entry in memory)
    return tuple(cast(Entry, types.MappingProxyType(view)) for view in views)


def encoded(memory: Iterable[Entry]) -> bytes:
    lines = (json.dumps({**entry, "details": dict(entry["details"])}, ensure_ascii=False) + "\n" for entry in memory)
    return "".join(lines).encode(errors="backslashreplace")


def load(name: str) -> list[Entry]:
    """The entries of a file, or of the one in a run directory or an export. Only `text` is needed of each."""
    place = files.locate(name)
    with files.explained("read", place):
        file = place / FILE if FILE in files.names(place) else place
        content = files.read(file)
    if content is None:
        earlier = " For one step of a run, export that first." * ("@" in name)
        raise UserError(f"{name} holds no memory. Give a file of entries, or a folder that has a {FILE}.{earlier}")
    return decoded(content, str(file))


def decoded(content: bytes, name: str) -> list[Entry]:
    if not content.strip():
        return []
    with tempfile.TemporaryDirectory() as folder:  # The readers of data files take only local ones.
        (copied := Path(folder, Path(name).name)).write_bytes(content)
        try:
            records = list(read_file(copied, name, ("text",)))
        except UserError as error:  # Its advice may be about prompts.
            form = 'A memory has a column called text, or lines such as {"text": "Check the units."}.'
            raise UserError(f"{form} As a data file: {error}") from None
    return list(_distinct([*map(_from_record, records)]))


def _distinct(memory: Sequence[Entry]) -> Iterator[Entry]:
    """A line that was copied and then edited still has the other's id."""
    seen = set[str]()
    for place, entry in enumerate(memory):
        yield changed(entry, id=f"{entry['id']}-{place}") if entry["id"] in seen else entry
        seen.add(entry["id"])


def _from_record(record: Record) -> Entry:
    given = {name.strip().lower(): value for name, value in record.fields.items() if value not in (None, "")}
    for name in sorted(given.keys() - _BLANK.keys()):
        raise unknown(f"field in {record.where}:", name, _BLANK)
    if not any(name.strip().lower() == "text" for name in record.fields):
        raise UserError(f"{record.where}: an entry needs the field text.")
    fields = {name: _checked(record, name, value) for name, value in given.items()}
    return new_entry(fields.pop("text", ""), **{"source": LOADED, **fields})


def _checked(record: Record, name: str, value: Any) -> Any:
    kind = float if name == "score" else type(_BLANK[name])
    try:
        parsed = json.loads(value) if isinstance(value, str) and kind is not str else value
        if kind is dict and isinstance(parsed, dict):
            return parsed
        if kind is str and isinstance(parsed, str | int | float):
            return str(parsed)
        if kind in (int, float) and math.isfinite(parsed) and kind(parsed) == parsed and (kind is float or parsed >= 0):
            return kind(parsed)
    except (ValueError, TypeError, OverflowError):
        pass
    expected = {str: "text", int: "a count", float: "a number", dict: "a JSON object"}[kind]
    raise UserError(f"{record.where}: {name} must be {expected}, not {value!r:.60}.")
