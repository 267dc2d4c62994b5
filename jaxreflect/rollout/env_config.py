"""The keys under `env.`, in which the class, a tool or an option may be a Python object. A run stores only its name."""

import copy
import dataclasses
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxreflect import plugins
from jaxreflect.errors import UserError
from jaxreflect.options import option
from jaxreflect.tasks.environments import Environment, serving
from jaxreflect.tasks.problem import strings_in
from jaxreflect.tasks.verifiers.functions import qualified_name

_STORABLE = (str, int, float, type(None), os.PathLike, np.ndarray, np.generic)
_STANDS_FOR_OBJECT = re.compile(r"<Python object .*>|<.* at 0x[0-9a-f]+>")


@dataclasses.dataclass(frozen=True)
class EnvConfig:
    name: Any = option(
        None, "A built-in environment, file.py:ClassName or a Python class; None for single-turn training."
    )
    options: dict[str, Any] = option({}, "Keyword arguments for the environment's class.")
    rules: str | None = option(None, "Text that replaces the environment's instructions in the prompt.")
    timeout: float = option(
        30.0, "Seconds allowed for one action. A timeout ends the episode without a reward.", low=0.01
    )
    workers: int | None = option(
        None, "Worker processes. None means one per core up to 8, or up to 72 if the actions mostly wait.", low=1
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", _checked(self.name))
        if not self.name and (self.options or self.rules is not None):
            raise UserError("env.options and env.rules need an environment. Set env.name.")

    def objects(self) -> dict[str, list[Any]]:
        """What was given as objects, by its key. Those among the other options count with the environment."""
        given = {"env.name": [self.name], "env.options.functions": _tools(self.options)}
        found: dict[str, list[Any]] = {key: list(filter(callable, values)) for key, values in given.items()}
        tools = set(map(id, found["env.options.functions"]))
        if others := [item for item in _objects_in(self.options) if id(item) not in tools]:
            found["env.name"].append(others)  # As one list, so that their libraries do not count as the user's code.
        return {key: objects for key, objects in found.items() if objects}

    def as_dict(self) -> dict[str, Any]:
        """A copy of the keys, but not of an object: it may be a large index or a client, or the method of one."""
        return copy.deepcopy(vars(self), {id(item): item for item in _objects_in(self.options)})

    def record(self) -> dict[str, Any]:
        """The section as it is stored."""
        values = self.as_dict()
        values["name"] = name_of(self.name)
        if "env.options.functions" in self.objects():
            values["options"]["functions"] = [_label(tool) if callable(tool) else tool for tool in _tools(self.options)]
        return values | {"options": _with_names(values["options"])}


class _ObjectName(str):
    """What is stored of an object in an option. It also equals what the first release stored in its place."""

    _former: str | None = None

    def __eq__(self, other: object) -> bool:
        return str(other) in (str(self), self._former) if isinstance(other, str) else other is self._former

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def _objects_in(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _objects_in(item)
    elif not isinstance(value, _STORABLE):
        yield value


def _with_names(value: Any) -> Any:
    if isinstance(value, _STORABLE):
        return value
    if isinstance(value, Mapping):
        return {key: _with_names(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_names(item) for item in value]
    name = _ObjectName(f"<Python object {qualified_name(value)}>")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):  # The first release stored its fields.
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {**_with_names(fields), "__class__": name}
    name._former = str(value)
    return name


def require_objects(options: Mapping[str, Any], function: str) -> None:
    """Refuses stored options in which the name of an object has not been replaced by the object."""
    for key, value in options.items():
        if name := next(filter(_STANDS_FOR_OBJECT.fullmatch, strings_in(value)), None):
            raise UserError(
                f"This run's env.options.{key} was given in Python ({name}), and only its name is stored. Give it "
                f"again with jaxreflect.{function}(..., overrides={{'env.options.{key}': ...}})."
            )


def name_of(environment: Any) -> str | None:
    """A value of `env.name` as it is stored."""
    environment = _checked(environment)
    return _label(environment) if isinstance(environment, type) else environment


def stored_objects(stored: Mapping[str, Any]) -> dict[str, str]:
    """The keys of a stored section that held objects, with the names of those. No name can load them again."""
    name, tools = stored.get("name"), stored.get("options", {}).get("functions")
    names = {
        "env.name": [name] if name and name not in serving.BUILT_IN else [],
        "env.options.functions": [tool for tool in tools if tool != "python"]
        if name == "tools" and isinstance(tools, list)
        else [],
    }
    lost = {key: [name for name in found if not plugins.is_plugin(name)] for key, found in names.items()}
    return {key: ", ".join(found) for key, found in lost.items() if found}


def _label(given: Any) -> str:
    return plugins.qualified_name(given if hasattr(given, "__qualname__") else type(given))


def _tools(options: Mapping[str, Any]) -> list[Any]:
    tools = options.get("functions", [])
    return list(tools) if isinstance(tools, list | tuple) else [tools]


def _checked(name: Any) -> Any:
    if isinstance(name, Environment):
        raise UserError(f"Give the class {type(name).__name__} as env.name, and its arguments in env.options.")
    if isinstance(name, type):
        kind = serving.find_environment(name)
        return next((key for key, built_in in serving.BUILT_IN.items() if built_in is kind), kind)
    if not isinstance(name, str | os.PathLike | None):
        raise UserError(f"env.name must be a name, file.py:ClassName or a subclass of Environment, not {name!r:.80}.")
    return None if name is None or name in ("None", "none", "null") else os.fspath(name)
