"""Lets a stored run go on as it began, where a default has since been corrected. `option(formerly=...)` names those."""

import copy
from collections.abc import Collection, Mapping
from typing import Any

from jaxreflect.options import former_defaults
from jaxreflect.run.config import with_overrides
from jaxreflect.run.settings import Resolved, Settings, resolve
from jaxreflect.run.storage.directory import flatten
from jaxreflect.run.storage.logs import plain

_PREDATES = "predates"  # In config.json, the keys that the run began without, and that hold their former defaults.


def _of(config: Resolved) -> dict[str, Any]:
    return former_defaults(Settings) | former_defaults(type(config.method), "method.")


def _predated(config: Resolved, stored: Mapping[str, Any]) -> list[str]:
    """The corrected keys that did not exist when the `stored` run began. A resume has since written them down."""
    begun = flatten(stored)
    return [key for key in _of(config) if begun and (key not in begun or key in begun.get(_PREDATES, ()))]


def kept(config: Resolved, stored: Mapping[str, Any], asked: Collection[str] = ()) -> dict[str, Any]:
    """The former defaults that the `stored` run began with and `config` lacks, but for the keys that were `asked` for.

    Where the run is older than the key, the command that began it cannot have set it, so any value in `config` gives
    way. Where it was begun with the former value, only today's default does.
    """
    values, defaults, begun = flatten(config.record()), flatten(config.defaults()), flatten(stored)
    if begun.get("method.name") != config.method_name:
        return {}
    predated = _predated(config, stored)
    return {
        key: former
        for key, former in _of(config).items()
        if key not in asked and values[key] != former
        if key in predated or (begun[key] == plain(former) and values[key] == defaults[key])
    }


def as_begun(config: Resolved, stored: Mapping[str, Any], asked: Collection[str] = ()) -> Resolved:
    """`config`, with the values that are `kept`."""
    values = kept(config, stored, asked)
    return resolve(with_overrides(config.as_dict(), values)) if values else config


def defaults(config: Resolved) -> dict[str, Any]:
    """The value that each key had in a run that was stored without it."""
    return with_overrides(config.defaults(), _of(config))


def completed(stored: Mapping[str, Any], config: Resolved) -> dict[str, Any]:
    """A stored config, with the former default of each corrected key that it lacks."""
    begun = flatten(stored)
    missing = {key: plain(former) for key, former in _of(config).items() if key not in begun}
    return with_overrides(copy.deepcopy(dict(stored)), missing) | {_PREDATES: _predated(config, stored)}


def record(config: Resolved, stored: Mapping[str, Any]) -> dict[str, list[str]]:
    """What a launch that goes on from `stored` adds to config.json, so that the next one keeps the same values."""
    values, former = flatten(config.record()), _of(config)
    keys = [key for key in _predated(config, stored) if values[key] == former[key]]
    return {_PREDATES: keys} if keys else {}
