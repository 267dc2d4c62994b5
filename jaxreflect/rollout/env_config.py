"""The keys under `env.`, in which a class or a tool may be a Python object. A run stores only such an object's name."""

import copy
import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from jaxreflect import plugins
from jaxreflect.errors import UserError
from jaxreflect.options import option
from jaxreflect.tasks.environments import Environment, serving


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
        """The class and the tools that were given as objects, by their key."""
        given = {"env.name": [self.name], "env.options.functions": _tools(self.options)}
        return {key: objects for key, values in given.items() if (objects := list(filter(callable, values)))}

    def as_dict(self) -> dict[str, Any]:
        """A copy of the keys, but not of a tool: it may be the method of a large index or of a client."""
        return copy.deepcopy(vars(self), {id(tool): tool for tool in _tools(self.options) if callable(tool)})

    def record(self) -> dict[str, Any]:
        """The section as it is stored."""
        values = self.as_dict()
        values["name"] = name_of(self.name)
        if "env.options.functions" in self.objects():
            values["options"]["functions"] = [_label(tool) if callable(tool) else tool for tool in _tools(self.options)]
        return values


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
