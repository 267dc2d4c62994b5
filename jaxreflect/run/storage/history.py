"""What a run inherits from its earlier launches, or as a fork from its origin, beside the checkpoint."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from jaxreflect.run.storage.directory import RunDirectory


@dataclasses.dataclass(frozen=True)
class History:
    """The section `history` of `config.json`.

    Attributes:
      folder: the working directory of the last launch, from which the config's relative paths start.
      held_out: the most rows that are held out from training: `eval.problems` as the run began, or 0.
      train_fingerprint: a hash of the training problems alone. The first release kept none.
      data_offset: added to the position in the data. A fork that changes the batch size or the data needs one.
      evaluated_since: the first step whose evaluation has today's settings, and so can be compared with later ones.
      former_bests: the best checkpoints by earlier settings, which are never deleted.
    """

    folder: str | None = None
    held_out: int = 0
    train_fingerprint: str | None = None
    data_offset: int = 0
    evaluated_since: int = 0
    former_bests: Sequence[int] = ()

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "History":
        if "history" in stored:
            return cls(**stored["history"])
        return cls(held_out=0 if not stored or stored["data"]["eval"] else stored["eval"]["problems"])


@dataclasses.dataclass(frozen=True)
class Past:
    """The run that a launch goes on from: its own directory, or that of its origin."""

    run: RunDirectory
    stored: Mapping[str, Any]
    fork_step: int | None = None  # None for a resume.

    @property
    def history(self) -> History:
        return History.of(self.stored)
