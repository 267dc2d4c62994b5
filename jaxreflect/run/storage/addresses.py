"""Names of checkpoints: `RUN` is a run's newest, `RUN@STEP` that of a step, and `RUN@best` the best by evaluation."""

import dataclasses
import os
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.model.hub import BUILT_IN
from jaxreflect.run.storage.directory import RunDirectory


@dataclasses.dataclass(frozen=True)
class Address:
    """A run, its stored config, and the step of one of its checkpoints. None stands for the newest that is intact."""

    run: RunDirectory
    stored: dict[str, Any]
    step: int | None


def find_run(name: str | os.PathLike[str]) -> Address | None:
    """The checkpoint that `name` stands for, or None if it names no run. A folder's own name may hold an `@`."""
    name = os.fspath(name)
    if name in BUILT_IN:
        return None
    if (stored := (run := RunDirectory(name)).stored()) is not None:
        return Address(run, stored, None)
    path, _, label = name.rpartition("@")
    if not path or (stored := (run := RunDirectory(path)).stored()) is None:
        return None
    return Address(run, stored, _step(run, label))


def _step(run: RunDirectory, label: str) -> int:
    steps = run.read(run.checkpoint_files.steps)
    if not steps:
        raise UserError(f"The run in {run.path} has no checkpoint yet.")
    if label.isdecimal() and int(label) in steps:
        return int(label)
    raise UserError(f"The run in {run.path} has no checkpoint {label!r}. It has steps {', '.join(map(str, steps))}.")
