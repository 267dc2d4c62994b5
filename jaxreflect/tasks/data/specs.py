"""Turns whatever a user gives as data into a spec, which is text: so it can be stored, compared and typed."""

import dataclasses
import json
import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from jaxreflect.errors import UserError, unknown
from jaxreflect.options import build
from jaxreflect.tasks.data import rows
from jaxreflect.tasks.data.records import Columns
from jaxreflect.tasks.data.whole import WholeLayouts
from jaxreflect.tasks.problem import Origin, Problem, fold
from jaxreflect.tasks.verifiers import GradingConfig, describe_verifier

_KEYS = ("source", "name", "weight", "verifier", "grading", "columns")
# The keys of `grading` that are about one verifier's rewards, and so are not passed on to another.
OWN_GRADING = ("weights", "decided_by", "reward_kwargs")


@dataclasses.dataclass(frozen=True)
class Source:
    """One of several sources. `columns` and `grading` hold only the keys that it sets."""

    source: str
    name: str
    weight: float | None = None
    verifier: Any = None
    grading: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    columns: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def origin(self) -> Origin:
        return Origin(self.name, self.verifier, self.grading)

    def columns_over(self, shared: Columns) -> Columns:
        return dataclasses.replace(shared, **self.columns)

    def record(self) -> dict[str, Any]:
        values = {key: getattr(self, key) for key in _KEYS}
        values["name"] = self.name != self.source and self.name
        values["verifier"] = self.verifier and describe_verifier(self.verifier)
        return {key: value for key, value in values.items() if value}


class Sources(str):
    """Several sources as JSON text, which holds on to the rows and the reward functions that it names."""

    sources: tuple[Source, ...]

    @classmethod
    def of(cls, sources: Sequence[Source]) -> Self:
        spec = cls(json.dumps([source.record() for source in sources], ensure_ascii=False, default=str))
        spec.sources = tuple(sources)
        return spec

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def is_json(value: Any) -> bool:
    """Whether this is a list of sources or rows as the command line gives it, and not a path or a glob."""
    return isinstance(value, str) and "".join(value[:80].split()).startswith(("[{", '["', '{"', "{'"))


def parsed(value: Any, key: str) -> Any:
    """`value`, decoded if it is JSON text."""
    if not is_json(value):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError) as error:
        raise UserError(
            f'{key} is not valid JSON ({error}). Write it as \'[{{"source": "a.jsonl", "weight": 2}}, ...]\'.'
        ) from None


def as_spec(value: Any, columns: Columns, key: str = "the data") -> str:
    """Text that names the data. For rows in memory it is a `Rows`, and for several sources a `Sources`."""
    if isinstance(value, rows.Rows | Sources):
        return value
    value = parsed(value, key)
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if rows.is_dataset(value):
        return rows.from_dataset(value, key)
    if isinstance(value, Mapping) and "source" in value:
        value = [value]
    if any(isinstance(item, Problem) for item in (value if isinstance(value, list | tuple) else [value])):
        raise UserError(
            f"{key} takes rows, not Problem objects. Give the source that they were loaded from, or dicts such as "
            "{'prompt': problem.prompt, 'answer': problem.answer}."
        )
    if not isinstance(value, list | tuple):
        raise _not_data(value, key)
    if not value:
        raise UserError(f"{key} is an empty list. Give at least one row.")
    return _sources(value, columns, key) if lists_sources(value, columns) else rows.from_dicts(value, key)


def lists_sources(items: Sequence[Any], columns: Columns) -> bool:
    """Whether a list holds sources, and not rows.

    Many sets have a column called source, but a row also needs a prompt, and no source has one.
    """
    prompts = set(map(fold, WholeLayouts("", columns).key_columns()))
    dicts = (item for item in items if isinstance(item, Mapping))
    return all("source" in item and prompts.isdisjoint(fold(str(name)) for name in item) for item in dicts)


def sources_in(spec: str) -> tuple[Source, ...]:
    """A plain spec is its own only source."""
    return spec.sources if isinstance(spec, Sources) else (Source(spec, spec),)


def own_verifiers(*specs: str) -> list[Any]:
    """The verifiers that sources name for themselves."""
    return [source.verifier for spec in specs for source in sources_in(spec) if source.verifier]


def with_each_source(spec: str, change: Callable[[Source], Source]) -> str:
    changed = [change(source) for source in sources_in(spec)]
    return Sources.of(changed) if isinstance(spec, Sources) else changed[0].source


def _not_data(value: Any, key: str) -> UserError:
    if isinstance(value, Mapping) and value and all(map(rows.is_dataset, value.values())):
        return UserError(f"{key} has the splits {', '.join(value)}. Give one, as in dataset[{next(iter(value))!r}].")
    fixes = {
        "DataFrame": " Give frame.to_dict('records').",
        "IterableDataset": " A stream has no fixed order to resume in, so give list(stream.take(COUNT)).",
    }
    if isinstance(value, dict) and value and all(isinstance(column, list) for column in value.values()):
        fixes["dict"] = " For columns, give Dataset.from_dict(columns). For dataset[:N], give dataset.select(range(N))."
    kind = type(value).__name__
    return UserError(
        f"{key} must be text, a list of dicts, a Dataset or a list of sources, not {kind}.{fixes.get(kind, '')}"
    )


def _sources(items: Sequence[Any], columns: Columns, key: str) -> Sources:
    entries = [item if isinstance(item, Mapping) else {"source": item} for item in items]
    sources = [_source(entry, columns, f"{key}[{index}]") for index, entry in enumerate(entries)]
    require_distinct([source.name for source in sources], key)
    return Sources.of(sources)


def require_distinct(names: Sequence[str], key: str) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise UserError(f"{key} has two sources called {name!r}. Remove one, or give each a 'name'.")
        seen.add(name)


def _source(entry: Mapping[str, Any], shared: Columns, key: str) -> Source:
    for name in (name for name in entry if name not in _KEYS):
        raise unknown(f"key of {key}:", str(name), _KEYS, "If these are rows, set data.columns.prompt.")
    weight, verifier = entry.get("weight"), entry.get("verifier") or None
    is_number = isinstance(weight, numbers.Real) and not isinstance(weight, bool)
    if weight is not None and not (is_number and 0 < weight < math.inf):
        raise UserError(f"{key}.weight must be a number above 0, not {weight!r}. To leave a source out, remove it.")
    columns = _section(Columns, entry.get("columns"), f"{key}.columns")
    grading = _section(GradingConfig, entry.get("grading"), f"{key}.grading")
    for name in sorted(grading.keys() - {*OWN_GRADING, "success"}):
        raise unknown(f"key of {key}.grading:", name, [*OWN_GRADING, "success"], "Set the others for the whole run.")
    if grading and not verifier:
        raise UserError(f"{key}.grading is for a source's own verifier. Give it one, or set grading for the whole run.")
    spec = as_spec(entry["source"], dataclasses.replace(shared, **columns), f"{key}.source")
    if isinstance(spec, Sources):
        raise UserError(f"{key}.source is itself a list of sources. Put them all in one list.")
    return Source(spec, str(entry.get("name") or spec), weight and float(weight), verifier, grading, columns)


def _section(kind: type, values: Any, key: str) -> dict[str, Any]:
    """The keys that `values` sets, checked."""
    if not isinstance(values, Mapping | None):
        raise UserError(f"{key} must be a dict, not {values!r:.60}.")
    checked: Any = build(kind, values or {}, f"{key}.")
    return {name: getattr(checked, name) for name in sorted(values or {})}
