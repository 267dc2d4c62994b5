"""Finds what a run or an export has learnt beside its weights, and the method that uses it."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxreflect import files
from jaxreflect.errors import UserError
from jaxreflect.methods import entries
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.registry import METHODS
from jaxreflect.model import hub
from jaxreflect.model.remote import is_remote
from jaxreflect.options import former_defaults
from jaxreflect.run.storage import method_state
from jaxreflect.run.storage.addresses import Address, find_run
from jaxreflect.run.storage.checkpoint_files import INDEX

METHOD_FILE = "jaxreflect.json"  # Beside the memory in an export.
USES_MEMORY = "uses_memory"  # The key in config.json, which says so without the method's code.


class Remembered(NamedTuple):
    """
    Attributes:
      method: its name and options, as they were stored.
      initial_model: the name of the model that the run began from.
      is_used: whether the method answers with it, under those options.
    """

    method: Mapping[str, Any]
    initial_model: str
    memory: list[Entry]
    is_used: bool = True

    def as_files(self) -> dict[str, bytes]:
        record = {"format_version": 1, "method": self.method, "initial_model": self.initial_model}
        return {entries.FILE: entries.encoded(self.memory), METHOD_FILE: json.dumps(record, indent=2).encode()}


def of_checkpoint(address: Address) -> Remembered | None:
    """None if the run's method keeps no memory, or it has no checkpoint."""
    run, stored, checkpoints = address.run, address.stored, address.run.checkpoint_files
    kind, is_used = METHODS.get(stored["method"]["name"]), bool(stored.get(USES_MEMORY))
    if not (is_used or (kind and kind().uses_memory)):
        return None
    step = run.read(lambda: checkpoints.intact(address.step) if address.step else checkpoints.newest_intact())
    if step is None:
        return None
    folder, method = checkpoints.folder(step), (former_defaults(kind) if kind else {}) | stored["method"]
    memory: list[Entry] = []
    if (content := run.read(lambda: files.read(folder / entries.FILE))) is not None:
        memory = entries.decoded(content, str(folder / entries.FILE))
    elif kind:  # The first release kept it only in the method's state.
        index = json.loads(run.read((folder / INDEX).read_bytes))
        memory = list(kind().memory_of(method_state.decode(index["method"])) or ())
    return Remembered(method, stored["model"]["name"], memory, is_used)


def of_model(name: str) -> Remembered | None:
    """That of a run, one of its checkpoints, or an export."""
    if is_remote(name) or hub.is_built_in(name):
        return None
    if address := find_run(name):
        return of_checkpoint(address)
    with hub.fetch(name, (METHOD_FILE, entries.FILE)) as folder:
        if (content := files.read(folder / METHOD_FILE)) is None:
            return None
        try:
            record = json.loads(content)
            method, initial_model = {"name": record["method"]["name"], **record["method"]}, record["initial_model"]
        except (ValueError, LookupError, TypeError):
            raise UserError(f"The {METHOD_FILE} of {name} is damaged. Export the run again.") from None
        return Remembered(method, str(initial_model), entries.load(str(folder / entries.FILE)))
