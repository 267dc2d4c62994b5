"""What a data spec names: files, rows in memory, a built-in task, `hf:NAME`, `gym:NAME`, `tfds:NAME`, or several."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from jaxreflect.errors import UserError, unknown
from jaxreflect.tasks.data import generated, gym, hub, large, levels, shards, tfds, workbooks
from jaxreflect.tasks.data.conversations import as_messages
from jaxreflect.tasks.data.files import expanded, is_there, read_file
from jaxreflect.tasks.data.layouts import Layouts
from jaxreflect.tasks.data.mixtures import Mixture, with_each
from jaxreflect.tasks.data.pictures import Pictures
from jaxreflect.tasks.data.records import Columns, Record
from jaxreflect.tasks.data.rows import ROWS_NAME, Rows
from jaxreflect.tasks.data.specs import Source, Sources, as_spec
from jaxreflect.tasks.data.splits import split_in
from jaxreflect.tasks.data.whole import WholeLayouts
from jaxreflect.tasks.lab import problems as lab
from jaxreflect.tasks.problem import Problem, Response
from jaxreflect.tasks.puzzles import problems as puzzles
from jaxreflect.tasks.puzzles import vault

T = TypeVar("T")

BUILT_IN = {
    "requests": generated.requests,
    "digits": generated.digits,
    "countdown": gym.countdown,
    "lookups": levels.lookups,
}
WITH_OPTIONS: dict[str, Any] = {"gym": gym, "lab": lab, "levels": levels, "puzzles": puzzles, "vault": vault}
WITH_OPTIONS |= generated.VISUAL
_LIBRARIES = {"hf": hub, "tfds": tfds}


def is_generated(kind: str) -> bool:
    """Programs could name their own data `puzzles` or `vault` before those were built in, and it comes first."""
    is_shadowed = kind in ("puzzles", "vault", *generated.VISUAL) and is_there(kind)
    return kind in (*BUILT_IN, *WITH_OPTIONS) and not is_shadowed


def load_problems(spec: Any, split: str = "train", columns: Columns = Columns()) -> list[Problem]:  # noqa: B008
    """The problems of `spec`, which is anything that `data.train` takes. Of several sources, each problem comes once.

    `split` applies where the source has splits and the spec names none.
    """
    return list(open_problems(spec, split, columns, on_demand=False))


def open_problems(spec: Any, split: str, columns: Columns, *, on_demand: bool = True) -> Sequence[Problem]:
    """As `load_problems`, but several sources keep their weights, and a large set's rows are read `on_demand`."""
    spec = as_spec(spec, columns)
    if isinstance(spec, Sources):
        parts = [_from_source(source, split, columns, on_demand) for source in spec.sources]
        is_weighted = len(parts) > 1 and any(source.weight for source in spec.sources)
        return Mixture(parts, [source.weight or 1.0 for source in spec.sources] if is_weighted else None)
    kind, _, rest = spec.partition(":")
    if kind in BUILT_IN:
        if (rest or split) not in gym.SPLITS:
            raise unknown(f"split of {kind}:", rest or split, gym.SPLITS)
        return BUILT_IN[kind](rest or split)
    if is_generated(kind):
        return WITH_OPTIONS[kind].problems(rest, split)
    layouts = WholeLayouts(spec, columns) if columns.whole else Layouts(spec, columns)
    records = _records(spec, split, layouts.key_columns(), columns)
    return _some(lambda: large.read(records, layouts) if on_demand else layouts.problems(records), spec)


def first_problem(spec: str, columns: Columns) -> Problem:
    """The first training problem of a source that has rows, without reading the others."""
    layouts = Layouts(spec, columns)
    records = itertools.islice(_records(spec, "train", layouts.key_columns(), columns, whole=False), 1)
    return _some(lambda: layouts.problems(records), spec)[0]


def _from_source(source: Source, split: str, columns: Columns, on_demand: bool) -> Sequence[Problem]:
    origin = source.origin

    def marked(problem: Problem) -> Problem:
        # Methods remember problems by id, and two sources, such as one task with other options, may use the same ids.
        names_it = problem.id.startswith((f"{source.name},", f"{source.name}/", f"{source.name}:"))
        return dataclasses.replace(
            problem, id=problem.id if names_it else f"{source.name}: {problem.id}", origin=origin
        )

    return with_each(open_problems(source.source, split, source.columns_over(columns), on_demand=on_demand), marked)


def load_responses(spec: str, columns: Columns = Columns(), response: str = "response") -> list[Response]:  # noqa: B008
    """Each row's column `response`, with the problem that the rest of the row gives. A prompt is optional."""
    if is_generated(spec.partition(":")[0]):
        raise UserError(f"{spec} has no responses. Give a file whose rows have a {response!r} column.")
    layouts = WholeLayouts(spec, columns, response) if columns.whole else Layouts(spec, columns)
    records = _records(spec, "test", {response, *layouts.key_columns()}, columns)
    return list(_some(lambda: layouts.responses(records, response), spec))


def test_split_of(spec: str, columns: Columns = Columns()) -> str | None:  # noqa: B008
    """The spec of the held-out split that goes with `spec`, if its source has one."""
    kind, _, rest = spec.partition(":")
    if kind in BUILT_IN:
        return f"{kind}:test"
    if is_generated(kind):
        return WITH_OPTIONS[kind].held_out(rest)
    if kind in _LIBRARIES:
        return _LIBRARIES[kind].held_out(rest)
    name, part = _name_and_part(spec)
    if ROWS_NAME.fullmatch(spec) or not is_there(name):
        return None
    if (path := expanded(name)).is_dir():
        held = shards.held_out(path, name, part)
    elif path.suffix.lower() in workbooks.SUFFIXES:
        layouts = WholeLayouts(spec, columns) if columns.whole else Layouts(spec, columns)
        held = workbooks.held_out(path, name, layouts.key_columns(), whole=columns.whole)
    else:
        return None
    return f"{name}:{held}" if held and split_in(held) != split_in(part or "") else None


def problem_record(problem: Problem) -> dict[str, Any]:
    """A problem as plain JSON values."""
    prompt = problem.prompt if isinstance(problem.prompt, str) else _plain(problem.prompt)
    if problem.started:
        prompt = [*as_messages(prompt), {"role": "assistant", "content": problem.started}]
    optional = {"solution": problem.solution, "tools": _plain(problem.tools), "verifier": problem.verifier}
    present = {key: value for key, value in optional.items() if value}
    return {"id": problem.id, "prompt": prompt, "answer": problem.answer, **present}


def _plain(value: Any) -> Any:
    """Parquet can put dates and bytes inside messages and tools."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)


def _records(
    spec: str, split: str, key_columns: Collection[str], columns: Columns, whole: bool = True
) -> Iterator[Record]:
    pictures, whole = Pictures(columns), whole and columns.whole

    def read(name: str, sheet: str | None = None) -> Iterator[Record]:
        path = existing_file(name)
        return pictures.shown(read_file(path, name, key_columns, whole=whole, sheet=sheet, split=split), path.parent)

    kind, _, rest = spec.partition(":")
    if kind in _LIBRARIES:
        folder = rest.partition(":")[0]
        return pictures.shown(_LIBRARIES[kind].records(rest, split), expanded(folder) if is_there(folder) else Path())
    if isinstance(spec, Rows):
        return pictures.shown(spec.records(), Path())
    if ROWS_NAME.fullmatch(spec):
        raise UserError(
            f"{spec} stands for rows that are stored with a run. Resume or fork that run, or give the rows."
        )
    name, part = _name_and_part(spec)
    if is_there(name) and expanded(name).is_dir():
        return shards.joined(shards.in_folder(expanded(name), name, part, split), read)
    if is_there(name) or not re.search(r"[*?[]", spec):
        return read(name, part)
    if not (names := shards.matching(spec)):
        if (sliced := re.fullmatch(r"(.+?)(:\w+)?\[[-\d%]*:[-\d%]*\]", spec)) and is_there(sliced[1]):
            raise UserError(f"{spec} has a slice, which only hf: and tfds: take, as in hf:FOLDER:train[:500].")
        raise UserError(f"No file matches {spec!r}. Check the pattern and the working directory.{_if_prompt(spec)}")
    return shards.joined(names, read)


def _if_prompt(spec: str) -> str:
    """A list of texts is a list of sources, though it may be meant as one of prompts."""
    return ' If this is a prompt, give it as a row: {"prompt": ...}.' if " " in spec or spec.endswith("?") else ""


def _name_and_part(spec: str) -> tuple[str, str | None]:
    """Divides `FOLDER:SPLIT` and `WORKBOOK:SHEET`. A path that has a colon in it stays whole."""
    name, _, part = spec.rpartition(":")
    return (name, part) if part and is_there(name) and not is_there(spec) else (spec, None)


def existing_file(spec: str) -> Path:
    try:
        path = Path(spec).expanduser()
        is_file, exists = path.is_file(), path.exists()
    except (OSError, RuntimeError) as error:  # RuntimeError: the ~ of a user who does not exist.
        raise UserError(f"{spec} cannot be read: {error}") from None
    if is_file:
        return path
    if exists:
        raise UserError(f"{spec} is a folder or a pipe. Give the path of one file.")
    raise UserError(
        f"{spec!r} is not a file, a folder, a built-in task (lab, levels, {', '.join(BUILT_IN)}), hf:NAME, gym:NAME "
        f"or tfds:NAME.{_if_prompt(spec)}"
    )


def _some(read: Callable[[], Sequence[T]], spec: str) -> Sequence[T]:
    try:
        rows = read()
    except MemoryError:
        raise UserError(f"{spec} does not fit in memory. Use a part of it.") from None
    if not rows:
        raise UserError(f"{spec} holds no problems.")
    return rows
