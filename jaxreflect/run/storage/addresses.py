"""Names of checkpoints: `RUN` is a run's newest, `RUN@STEP` that of a step, and `RUN@best` the best by evaluation."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.model.hub import BUILT_IN
from jaxreflect.run import best
from jaxreflect.run.storage.directory import RunDirectory
from jaxreflect.run.storage.history import History

logger = logging.getLogger(__name__)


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
    return Address(run, stored, _step(run, stored, label))


def _step(run: RunDirectory, stored: Mapping[str, Any], label: str) -> int:
    steps = run.read(run.checkpoint_files.steps)
    if not steps:
        raise UserError(f"The run in {run.path} has no checkpoint yet.")
    if label.isdecimal() and int(label) in steps:
        return int(label)
    choice = f"Give one of its steps: {', '.join(map(str, steps))}."
    if label != "best":
        raise UserError(
            f"The run in {run.path} has no checkpoint {label!r}. {choice} "
            "A run keeps more with checkpoint.keep, keep_every and keep_best."
        )
    metric = stored["checkpoint"].get("keep_best") or best.DEFAULT_METRIC
    lines = best.evaluations(run.metrics(), History.of(stored).evaluated_since)
    if (step := best.best_step(lines, metric, steps)) is None:
        raise UserError(f"No checkpoint of {run.path} has been evaluated by {metric}, so none is the best. {choice}")
    name = metric.removeprefix("-")
    values, overall = {line["step"]: line.get(name) for line in lines}, best.best_step(lines, metric)
    if values[overall] != values[step]:
        logger.warning("Of the checkpoints of %s, step %d is the best. Step %d was better", run.path, step, overall)
    return step
