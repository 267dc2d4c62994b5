"""The keys `data.*`."""

import dataclasses
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.options import build, option
from jaxreflect.tasks.data import Columns, specs
from jaxreflect.tasks.data.rows import Rows


@dataclasses.dataclass(frozen=True)
class DataConfig:
    """Once it is built, `train` is a spec and `eval` a tuple of specs, whatever was given. A spec is text."""

    train: Any = option(
        "",
        "The training dataset: a file, a folder, a glob, a built-in task such as lab, hf:NAME, gym:NAME, tfds:NAME, a "
        "list of dicts, a Hugging Face Dataset, or a list of sources with weights.",
    )
    eval: Any = option(
        (), "One or more evaluation datasets. Default: the task's test split, or rows held out from training."
    )
    system: str | None = option(None, "A system prompt for the problems that have none.")
    columns: Columns = dataclasses.field(default_factory=Columns)

    def __post_init__(self) -> None:
        object.__setattr__(self, "train", specs.as_spec(self.train, self.columns, "data.train"))
        object.__setattr__(self, "eval", _evaluation_specs(self.eval, self.columns))

    def record(self) -> dict[str, Any]:
        """As it is stored, or sent to other hosts: the specs as mere text, without the rows or functions they hold."""
        return dataclasses.asdict(self) | {"train": str(self.train), "eval": tuple(map(str, self.eval))}


@dataclasses.dataclass(frozen=True)
class _Names:
    eval: tuple[str, ...]


def _evaluation_specs(value: Any, columns: Columns) -> tuple[str, ...]:
    """One spec for each evaluation set. Each of several sources is a set of its own."""
    if not isinstance(value, Rows | specs.Sources):
        value = specs.parsed(value, "data.eval")
        if isinstance(value, str):
            value = build(_Names, {"eval": value}, "data.").eval
    is_several = isinstance(value, list | tuple) and specs.lists_sources(value, columns)
    found: list[str] = []
    for spec in (specs.as_spec(item, columns, "data.eval") for item in (value if is_several else [value])):
        found += [specs.Sources.of([source]) for source in spec.sources] if isinstance(spec, specs.Sources) else [spec]
    sources = [specs.sources_in(spec)[0] for spec in dict.fromkeys(found)]
    specs.require_distinct([source.name for source in sources], "data.eval")
    if any(source.weight for source in sources):
        raise UserError("A source in data.eval has a weight, but each is evaluated by itself. Remove the weight.")
    return tuple(found)
