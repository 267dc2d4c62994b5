"""Finds a model's files, in a folder or on the Hugging Face hub."""

import re
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors, utils

from jaxreflect.errors import UserError

_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")


def fetch(name: str, patterns: Sequence[str]) -> Path:
    """The folder of model `name`, which holds those of its files that match `patterns`."""
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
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
