"""Config files and their overrides, as ml-collections ConfigDicts."""

import dataclasses
import inspect
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxreflect import plugins
from jaxreflect.errors import UserError, unknown
from jaxreflect.methods.base import Method
from jaxreflect.methods.reflection_method import CombinationOptions
from jaxreflect.methods.registry import find_method, method_name
from jaxreflect.run.recipes.notices import say_once
from jaxreflect.run.recipes.reading import is_recipe_file, read_fields
from jaxreflect.run.recipes.translation import PREFIX, translate
from jaxreflect.run.settings import DEFAULT_METHOD, resolve

logger = logging.getLogger(__name__)

_SHIPPED = Path(__file__).parents[1] / "configs"


class _MethodSection(ConfigDict):
    """Setting `name` replaces the options with that method's, so that the old method's defaults do not remain."""

    def __setitem__(self, key: str, value: Any) -> None:
        if key != "name" or self.get("name", value) == value:
            super().__setitem__(key, value)
            self.assigned().add(key)
            return
        options = resolve({"method": _switch(self.to_dict(), value)}).as_dict()["method"]
        for old in list(self.keys()):
            del self[old]
        self.update(options)
        self.assigned().clear()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # It makes a copy by setting every key.
        self.__dict__["_assigned"] = set(state.get("_assigned", ()))

    def assigned(self) -> set[str]:
        """The options that have been set since the config was made."""
        names: set[str] = self.__dict__.setdefault("_assigned", set())
        return names


class _Config(ConfigDict):
    """`epochs` decides `steps`, so setting `steps` unsets it."""

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "steps" and self.get("epochs") is not None:
            super().__setitem__("epochs", None)
        super().__setitem__(key, value)


def _config_dict(config: Any) -> ConfigDict:
    values = resolve(config).as_dict()
    # `resolve` checks types more flexibly than ConfigDict: `data.eval` may be one name or several, for example.
    result = _Config(values | {"epochs": None}, type_safe=False)
    result.epochs = values["epochs"]
    result.method = _MethodSection(values["method"], type_safe=False)
    result.method.assigned().clear()
    return result


def assigned_keys(config: Any) -> set[str]:
    """The method's keys that the caller has set, on a ConfigDict of ours or through `load_config`."""
    section = config.get("method") if isinstance(config, ConfigDict) else None
    return {f"method.{name}" for name in section.assigned()} if isinstance(section, _MethodSection) else set()


def default_config(method: str | type[Method] = DEFAULT_METHOD) -> ConfigDict:
    """Every key at its default, with the options of `method`, which is a name or a class."""
    return _config_dict({"method": method})


def load_config(spec: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Loads a config, with all its keys filled in.

    Args:
      spec: a Python file with `get_config`, a TRL recipe in YAML, or the name of a shipped config. `NAME:METHOD` picks
        the method.
      overrides: values by dotted key, such as `{"rollout.prompts": 4}`. They may be text. `trl.FIELD` sets a field of
        a recipe.
    """
    overrides = dict(overrides or {})
    name, _, suffix = spec.partition(":")
    method = overrides.pop("method.name", overrides.pop("method", suffix))
    if is_recipe_file(name):
        values = with_overrides({}, translate(read_fields(name), overrides))
        values["method"] = _switch(values["method"], method or DEFAULT_METHOD)
        if method not in ("", DEFAULT_METHOD) and len(values["method"]) > 1:
            kept = ", ".join(f"method.{key}={value}" for key, value in values["method"].items() if key != "name")
            say_once(f"The recipe gives {method_name(method)} these options: {kept}", logging.INFO)
        overrides = {key: value for key, value in overrides.items() if not key.startswith(PREFIX)}
    else:
        values = _run_file(_locate(name), method, suffix)
    config = _config_dict(with_overrides(values, overrides))
    config.method.assigned().update(key.removeprefix("method.") for key in overrides if key.startswith("method."))
    return config


def from_trl(*recipes: Any, **fields: Any) -> ConfigDict:
    """The config that trains as TRL's `GRPOTrainer` does, with TRL's defaults for the fields that are left out.

    Args:
      *recipes: a `GRPOConfig`, a `ModelConfig`, a dict of their fields or a YAML file's path. Later ones win.
      **fields: further such fields, and the trainer's `model`, `reward_funcs`, `args`, `train_dataset`,
        `eval_dataset` and `peft_config`. `num_processes` is the number of GPUs that the batch sizes are meant for.

    Raises:
      UserError: for a field that is unknown, or that changes the result and has no counterpart.
    """
    sources = (source for source in (*recipes, fields.pop("args", None), fields) if source is not None)
    merged = {name: value for source in sources for name, value in read_fields(source).items()}
    return _config_dict(with_overrides({}, translate(merged, {})))


def with_overrides(values: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Sets dotted keys in nested dicts. `epochs` decides `steps`, so setting `steps` unsets it."""
    if "steps" in overrides and overrides.get("epochs") not in (None, "None"):
        raise UserError("steps and epochs both give the run's length. Set one of them.")
    if "steps" in overrides and values.get("epochs") is not None:
        values["epochs"] = None
    for key, value in overrides.items():
        if key.startswith(PREFIX):
            raise UserError(f"{key} changes a field of a recipe. Give the recipe too (--config), or use our own key.")
        *sections, last = key.split(".")
        node = values
        for section in sections:
            node = node.setdefault(section, {})
            if not isinstance(node, dict):
                raise UserError(f"Unknown config key {key!r}: {section} is a single value.")
        node[last] = value
    return values


def shipped_configs() -> dict[str, Path]:
    return {file.relative_to(_SHIPPED).with_suffix("").as_posix(): file for file in sorted(_SHIPPED.rglob("[!_]*.py"))}


def _locate(name: str) -> Path:
    if name.endswith(".py"):
        return Path(name)
    if name not in (shipped := shipped_configs()):
        raise unknown("config", name, shipped, "Or give a Python file that defines get_config, or a TRL recipe.yaml.")
    return shipped[name]


def _run_file(path: Path, method: str | type[Method], suffix: str) -> dict[str, Any]:
    """The `suffix` of a shipped config may be one of its `TASKS`, and is then no method."""
    module = plugins.load_module(path)
    task = suffix if path.is_relative_to(_SHIPPED) and suffix in getattr(module, "TASKS", ()) else ""
    get_config = getattr(module, "get_config", None)
    if not callable(get_config):
        raise UserError(f"{path} must define a function get_config.")
    takes_method = bool(inspect.signature(get_config).parameters)
    with plugins.blame(path):
        config = get_config(task or method) if method and takes_method else get_config()
    if not isinstance(config, ConfigDict | Mapping):
        raise UserError(f"get_config in {path} must return a ConfigDict, not {type(config).__name__}.")
    values = ConfigDict(config).to_dict()
    if not isinstance(values.setdefault("method", {}), dict):
        values["method"] = {"name": values["method"]}
    if method and method != task:
        values["method"] = _switch(values["method"], method)
    return values


def _switch(options: dict[str, Any], method: str | type[Method]) -> dict[str, Any]:
    """The options for another method: its defaults, overridden by the options that the file set and it also has."""
    if options.get("name", DEFAULT_METHOD) == method:
        return options
    old = resolve({"method": options}).method
    defaults = dataclasses.asdict(type(old)())
    changed = {key: value for key, value in dataclasses.asdict(old).items() if value != defaults[key]}
    new = find_method(method)
    label = method if isinstance(method, str) else method.__name__
    known = {field.name for field in dataclasses.fields(new)}
    for key in changed.keys() - known:
        logger.warning("Leaving out method.%s, which %s does not have.", key, label)
    if issubclass(new, CombinationOptions) and not isinstance(old, CombinationOptions):
        # Around several stages these keys act differently, so they have to be asked for.
        for key in changed.keys() & {field.name for field in dataclasses.fields(CombinationOptions)}:
            logger.warning("Leaving out method.%s, which %s takes only if it is set for it.", key, label)
            known.remove(key)
    return {"name": method} | {key: value for key, value in changed.items() if key in known}
