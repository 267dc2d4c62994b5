"""The copy of a run's newest memory at the top of its directory, which is there to be read and edited."""

import itertools
import logging

from jaxreflect import files
from jaxreflect.methods.entries import FILE
from jaxreflect.run.storage.directory import RunDirectory

logger = logging.getLogger(__name__)


def is_edited(run: RunDirectory) -> bool:
    """Whether it is there, and is that of no checkpoint."""
    content, checkpoints = files.read(run.path / FILE), run.checkpoint_files
    stored = (files.read(checkpoints.folder(step) / FILE) for step in reversed(checkpoints.steps()))
    return content is not None and content not in stored


def warn_if_edited(run: RunDirectory, remedy: str) -> None:
    if run.read(lambda: is_edited(run)):
        logger.warning("%s is edited, and the checkpoint's is used. For yours, %s", run.path / FILE, remedy)


def renew(run: RunDirectory, content: bytes) -> None:
    """Before older checkpoints are deleted. An edited copy is set aside."""
    if is_edited(run):
        taken = files.names(run.path)
        name = next(name for number in itertools.count(1) if (name := f"memory.edited-{number}.jsonl") not in taken)
        files.write(run.path / name, files.read(run.path / FILE) or b"")
        logger.warning(
            "%s was edited, but a run goes on from its checkpoint. The edits are kept in %s. To train from them, "
            "start a new run with that file as method.memory_from",
            *(run.path / FILE, name),
        )
    files.write(run.path / FILE, content)
