"""Turns a run's `config.json` back into a config, for a resume or a fork that names none."""

import contextlib
import copy
import dataclasses
import functools
import logging
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxreflect import plugins
from jaxreflect.errors import UserError
from jaxreflect.rollout import env_config
from jaxreflect.run.config import with_overrides
from jaxreflect.run.settings import Settings
from jaxreflect.run.storage import given_rows
from jaxreflect.run.storage.directory import RunDirectory, flatten
from jaxreflect.run.storage.history import History

logger = logging.getLogger(__name__)

_KEYS = {"method", *(field.name for field in dataclasses.fields(Settings))}
_MAY_BE_OBJECTS = ("verifier", "method.name", "env.name", "env.options.functions")
_IN_A_SOURCE = "in the list of sources, or define it under that name"
_OBJECT = re.compile(r"[^\W\d]\w*(\.[\w<>]+)+")  # The stored name of a Python object: its module, then its own.


def stored_config(stored: Mapping[str, Any], overrides: Mapping[str, Any], run: RunDirectory) -> dict[str, Any]:
    """The run's config, with `overrides` by dotted key."""
    values = copy.deepcopy({key: value for key, value in stored.items() if key in _KEYS})
    flat = flatten(values)
    objects = {key: _with_objects(key, flat[key]) for key in _MAY_BE_OBJECTS if flat.get(key) and key not in overrides}
    values = with_overrides(values, {**objects, **overrides})
    if isinstance(options := values.get("env", {}).get("options"), Mapping):
        env_config.require_objects(options, "train")
    return given_rows.restored(values, run, functools.partial(_with_objects, "verifier", given_as=_IN_A_SOURCE))


def _with_objects(key: str, described: Any, given_as: str = "") -> Any:
    entries = described if isinstance(described, list) else str(described).split(",")
    if not any(map(_is_object, entries)):
        return described
    found = [_find_object(key, entry, given_as) if _is_object(entry) else entry for entry in entries]
    return found if len(found) > 1 or isinstance(described, list) else found[0]


def _is_object(name: Any) -> bool:
    return isinstance(name, str) and bool(_OBJECT.fullmatch(name)) and not plugins.is_plugin(name)


def _find_object(key: str, name: str, given_as: str) -> Any:
    """An object that this process has defined or imported, as in a notebook. Its fingerprint still has to match."""
    parts = name.split(".")
    for split in range(len(parts) - 1, 0, -1):
        if (module := sys.modules.get(".".join(parts[:split]))) is not None:
            with contextlib.suppress(AttributeError):
                return functools.reduce(getattr, parts[split:], module)
    how = (
        given_as
        or f"in the config or recipe that the run began with, or in jaxreflect.train(overrides={{{key!r}: ...}})"
    )
    raise UserError(f"This run's {key} has the Python object {name}, which is not defined here. Give it again, {how}.")


def _paths(value: Any) -> list[Path]:
    """The relative paths that a config's value may name, as in `a.py:f,b.py:g`."""
    if isinstance(value, Mapping | list | tuple):
        return [path for item in (value.values() if isinstance(value, Mapping) else value) for path in _paths(item)]
    words = [value, *re.split(r'[:,"]', value)] if isinstance(value, str) else []
    words += [re.sub(r"[^/]*[*?[].*", "", word) for word in words]  # The folder of a glob.
    return [Path(word) for word in words if re.fullmatch(r"[^/\0\n][^\0\n]{0,200}", word)]


@contextlib.contextmanager
def in_its_folder(stored: Mapping[str, Any], overrides: Mapping[str, Any]) -> Iterator[None]:
    """Works in the folder of the run's last launch, if the config names files that are there and not here."""
    folder = History.of(stored).folder
    kept = [value for key, value in flatten(stored).items() if key.partition(".")[0] in _KEYS and key not in overrides]
    missing = [path for path in _paths(kept) if folder and (folder / path).exists() and not path.exists()]
    if not (folder and missing):
        yield
        return
    for path in (path for path in _paths([*overrides.values()]) if path.exists()):
        raise UserError(
            f"The run finds {missing[0]} in {folder}, and {path} is in this folder. Give its absolute path."
        )
    logger.info("Working in %s, where the run finds %s", folder, missing[0])
    with contextlib.chdir(folder):
        yield
