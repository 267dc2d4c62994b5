"""The folder of checkpoints: which are complete, which are intact, and which are kept. Only one host works on it.

Buckets cannot rename folders, so a checkpoint is written in place. A marker file `STEP.unfinished` exists while it is
being written or deleted. A folder without a marker was once complete, so if it differs from its manifest it is damaged.
"""

import logging
import time
from collections.abc import Container

from jaxreflect import files
from jaxreflect.errors import UserError
from jaxreflect.run.storage import manifests

logger = logging.getLogger(__name__)

ARRAYS, INDEX = "arrays", "index.json"  # In a checkpoint. One of a method without a loss has no arrays.
_MARKER, _HISTORY = ".unfinished", ".keep"


class CheckpointFiles:
    def __init__(self, path: files.Location) -> None:
        self.path = path

    def folder(self, step: int) -> files.Location:
        return self.path / str(step)

    def _marker(self, step: int) -> files.Location:
        return self.path / f"{step}{_MARKER}"

    def steps(self) -> list[int]:
        """The steps whose save was completed, oldest first."""
        names = files.names(self.path)
        return sorted(int(name) for name in names if name.isdecimal() and name + _MARKER not in names)

    def record_use(self, used: bool) -> None:
        """Records whether a save was ever completed, to tell deleted checkpoints from an early kill."""
        files.write(self.path / _HISTORY, b"used\n" if used else b"")

    def is_new(self) -> bool:
        return files.read(self.path / _HISTORY) == b""

    def start(self, step: int) -> None:
        files.write(self._marker(step), b"")
        files.remove(self.folder(step))

    def finish(self, step: int) -> None:
        manifests.seal(self.folder(step))
        files.remove(self._marker(step))

    def abandon(self, step: int) -> None:
        """Deletes a failed save. Its marker stays, because some of its writes may still be in flight."""
        if step not in self.steps():
            files.remove(self.folder(step))

    def clear_unfinished(self) -> None:
        for name in files.names(self.path):
            if name.endswith(_MARKER) and name.removesuffix(_MARKER).isdecimal():
                files.remove(self.path / name.removesuffix(_MARKER))
                files.remove(self.path / name)

    def prune(self, keep: int, keep_every: int, spared: Container[int] = ()) -> None:
        for step in self.steps()[:-keep]:
            if step not in spared and (not keep_every or step % keep_every):
                self.start(step)
                files.remove(self._marker(step))

    def intact(self, step: int) -> int:
        """`step`, if its checkpoint matches its manifest."""
        if damage := manifests.damage(self.folder(step)):
            raise UserError(f"The checkpoint {self.folder(step)} is damaged: {damage}. Choose another step.")
        return step

    def newest_intact(self) -> int | None:
        """The newest step that matches its manifest. It is None only if no save was ever completed."""
        damaged: dict[int, str] = {}
        # Listed afresh each time, because a live run may replace a checkpoint while a reader checks it.
        while untried := [step for step in self.steps() if step not in damaged]:
            step = untried[-1]
            if (damage := manifests.damage(self.folder(step))) is None:
                for newer, cause in damaged.items():
                    logger.warning("The checkpoint %s is damaged: %s. Using step %d", self.folder(newer), cause, step)
                return step
            if step in self.steps():
                damaged[step] = damage
        if damaged:
            causes = "; ".join(f"at step {step}, {cause}" for step, cause in damaged.items())
            raise UserError(
                f"Every checkpoint in {self.path} is damaged: {causes}. Nothing was changed. "
                "Put back a good copy, or train again in another workdir."
            )
        return None

    def set_aside_after(self, step: int) -> None:
        """Moves damaged later checkpoints away, so that they can be saved again and `prune` does not count them."""
        for newer in self.steps():
            if newer > step:
                target = self.path / "damaged" / f"{newer}-{time.time():.0f}"
                files.move(self.folder(newer), target)
                logger.info("Moved the damaged checkpoint to %s", target)
