"""The keys `data.*`."""

import dataclasses

from jaxreflect.options import option
from jaxreflect.tasks.data import Columns


@dataclasses.dataclass(frozen=True)
class DataConfig:
    train: str = option("", "The training dataset: a file, a built-in task such as lab, gym:NAME or tfds:NAME.")
    eval: tuple[str, ...] = option(
        (), "One or more evaluation datasets. Default: the task's test split, or rows held out from training."
    )
    system: str | None = option(None, "A system prompt for the problems that have none.")
    columns: Columns = dataclasses.field(default_factory=Columns)
