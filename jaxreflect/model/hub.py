"""Finds a model's files, in a folder, in a bucket or on the Hugging Face hub."""

import contextlib
import fnmatch
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors, utils

from jaxreflect import files
from jaxreflect.errors import UserError

BUILT_IN = ("tiny", "lab", "lab-teacher", "lab-agent")  # A folder of such a name is given as ./NAME.
# Programs could name their own folders so before these were shipped, and such a folder therefore comes first.
BUILT_IN_UNLESS_THERE = ("puzzles", "puzzles-teacher", "tiny-vision", "lab-vision")
SHIPPED = Path(__file__).with_name("shipped")
_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")


@contextlib.contextmanager
def fetch(name: str, patterns: Sequence[str]) -> Iterator[Path]:
    """A local folder that holds those files of model `name` that match `patterns`, until the block ends."""
    if name.lower().endswith(".gguf") and not Path(name).expanduser().is_dir():
        raise UserError(f"{name!r} is in the GGUF format, which is not supported. Use its release in safetensors.")
    if not files.in_bucket(name):
        yield _folder(name, patterns)
        return
    source = files.locate(name)
    with tempfile.TemporaryDirectory(prefix="jaxreflect-model-") as copy:
        with files.explained("download", source):
            for file in files.names(source):
                if any(fnmatch.fnmatch(file, pattern) for pattern in patterns):
                    files.download(source / file, Path(copy, file))
        yield Path(copy)


def is_built_in(name: str) -> bool:
    return name in BUILT_IN or (name in BUILT_IN_UNLESS_THERE and not Path(name, "config.json").exists())


def is_folder(name: str) -> bool:
    """Whether the model name stands for a folder of the user's on this machine."""
    return not is_built_in(name) and Path(name).expanduser().is_dir()


def _folder(name: str, patterns: Sequence[str]) -> Path:
    if is_built_in(name):
        return SHIPPED / name
    if is_folder(name):
        return Path(name).expanduser()
    if Path(name).expanduser().exists():
        raise UserError(f"The model {name!r} names a file. Give the folder that holds its config.json and weights.")
    missing = UserError(
        f"Unknown model {name!r}: it is not a folder, and the Hugging Face hub has no such model open to you. "
        "Check the name; for a private or gated model, set HF_TOKEN."
    )
    if not _HUB_ID.fullmatch(name):
        raise UserError(f"Unknown model {name!r}: there is no such folder, and it is not a hub id (owner/name).")
    try:
        with utils.disable_progress_bars():
            return Path(huggingface_hub.snapshot_download(name, allow_patterns=list(patterns)))
    except errors.HFValidationError:
        raise missing from None
    except Exception as error:  # The hub client passes on whatever its HTTP library raises.
        responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
        if any(getattr(response, "status_code", None) in (401, 403, 404) for response in responses):
            raise missing from None
        reason = error.__cause__ or error
        raise UserError(
            f"Cannot download {name!r}: no network connection to the Hugging Face hub, or the download failed "
            f"({type(reason).__name__}: {str(reason).partition(chr(10))[0][:120]}). Connect and try again, or "
            "give a model folder. `jaxreflect train --config smoke --workdir runs/smoke` needs no network."
        ) from None
