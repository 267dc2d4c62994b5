"""What a data spec names: a file, a built-in task, `gym:NAME` or `tfds:NAME`."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, TypeVar

from jaxreflect.errors import UserError, unknown
from jaxreflect.tasks.data import generated, gym, levels, tfds
from jaxreflect.tasks.data.conversations import as_messages
from jaxreflect.tasks.data.files import read_file
from jaxreflect.tasks.data.layouts import Layouts
from jaxreflect.tasks.data.records import Columns, Record
from jaxreflect.tasks.data.whole import WholeLayouts
from jaxreflect.tasks.lab import problems as lab
from jaxreflect.tasks.problem import Problem, Response

T = TypeVar("T")

BUILT_IN = {
    "requests": generated.requests,
    "digits": generated.digits,
    "countdown": gym.countdown,
    "lookups": levels.lookups,
}
WITH_OPTIONS = {"gym": gym, "lab": lab, "levels": levels}


def load_problems(spec: str, split: str = "train", columns: Columns = Columns()) -> list[Problem]:  # noqa: B008
    """The problems of `spec`. `split` applies where the source has splits and the spec names none."""
    kind, _, rest = spec.partition(":")
    if kind in BUILT_IN:
        if (rest or split) not in gym.SPLITS:
            raise unknown(f"split of {kind}:", rest or split, gym.SPLITS)
        return BUILT_IN[kind](rest or split)
    if kind in WITH_OPTIONS:
        return WITH_OPTIONS[kind].problems(rest, split)
    layouts = WholeLayouts(spec, columns) if columns.whole else Layouts(spec, columns)
    return _some(lambda: layouts.problems(_records(spec, split, layouts.key_columns(), columns.whole)), spec)


def load_responses(spec: str, columns: Columns = Columns(), response: str = "response") -> list[Response]:  # noqa: B008
    """Each row's column `response`, with the problem that the rest of the row gives. A prompt is optional."""
    if spec.partition(":")[0] in (*BUILT_IN, *WITH_OPTIONS):
        raise UserError(f"{spec} has no responses. Give a file whose rows have a {response!r} column.")
    layouts = WholeLayouts(spec, columns, response) if columns.whole else Layouts(spec, columns)
    records = _records(spec, "test", {response, *layouts.key_columns()}, columns.whole)
    return _some(lambda: layouts.responses(records, response), spec)


def test_split_of(spec: str) -> str | None:
    """The spec of the held-out split that goes with `spec`, if its source has one."""
    kind, _, rest = spec.partition(":")
    if kind in BUILT_IN:
        return f"{kind}:test"
    if kind in WITH_OPTIONS:
        return WITH_OPTIONS[kind].held_out(rest)
    return tfds.held_out(rest) if kind == "tfds" else None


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


def _records(spec: str, split: str, key_columns: Collection[str], whole: bool) -> Iterator[Record]:
    kind, _, rest = spec.partition(":")
    if kind == "tfds":
        return tfds.records(rest, split)
    return read_file(existing_file(spec), spec, key_columns, whole=whole)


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
        f"{spec!r} is not a file, a built-in task (lab, levels, {', '.join(BUILT_IN)}), gym:NAME or tfds:NAME."
    )


def _some(read: Callable[[], list[T]], spec: str) -> list[T]:
    try:
        rows = read()
    except MemoryError:
        raise UserError(f"{spec} does not fit in memory. Use a part of it.") from None
    if not rows:
        raise UserError(f"{spec} holds no problems.")
    return rows
