"""Names of checkpoints: `RUN` is a run's newest, `RUN@STEP` that of a step, and `RUN@best` the best by evaluation.

Each stands for the policy. With `:NAME` after it, it stands for another of the run's trained models.
"""

import dataclasses
import logging
import os
from collections.abc import Mapping
from typing import Any

from jaxreflect import files
from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import UserError, unknown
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
    model: str = POLICY

    @property
    def scalar_heads(self) -> dict[str, bool]:
        """For each of the run's trained models, whether it gives numbers and not text."""
        return {POLICY: False} | {name: it["scalar_head"] for name, it in self.stored.get("trained_models", {}).items()}

    @property
    def gives_scores(self) -> bool:
        return self.scalar_heads[self.model]


def find_run(name: str | os.PathLike[str]) -> Address | None:
    """The checkpoint that `name` stands for, or None if it names no run. A folder's own name may hold `@` or `:`."""
    checkpoint, _, model = os.fspath(name).rpartition(":")
    if (address := _find_checkpoint(os.fspath(name))) or not (checkpoint and model.isidentifier()):
        return address
    if (address := _find_checkpoint(checkpoint)) and model not in address.scalar_heads:
        raise unknown(f"model of the run in {address.run.path}:", model, address.scalar_heads)
    return address and dataclasses.replace(address, model=model)


def adopt_images_of(memory: str) -> None:
    """Makes known the images that a memory may show, if it is that of a run or a file in a run's directory."""
    if address := find_run(memory) or find_run(files.locate(memory).parent):
        address.run.adopt_images()


def _find_checkpoint(name: str) -> Address | None:
    if name in BUILT_IN:
        return None
    if (stored := (run := RunDirectory(name)).stored()) is not None:
        return Address(run, stored, None)
    path, _, label = name.rpartition("@")
    if not path or ":" in label or (stored := (run := RunDirectory(path)).stored()) is None:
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
