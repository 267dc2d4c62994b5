"""Language models that learn from their own attempts."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxreflect.errors import UserError

if TYPE_CHECKING:
    from jaxreflect.run.config import default_config, load_config
    from jaxreflect.run.export import export
    from jaxreflect.run.loop import train

__all__ = ["UserError", "default_config", "export", "load_config", "train"]

# Imported on first use, so that `jaxreflect.tasks` and `--help` do not wait for JAX.
_HOMES = {"default_config": "run.config", "load_config": "run.config", "train": "run.loop", "export": "run.export"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"jaxreflect.{_HOMES[name]}"), name)
    if name in ("environments", "lab", "losses", "methods"):
        return importlib.import_module(f"jaxreflect.{name}")
    raise AttributeError(f"module 'jaxreflect' has no attribute {name!r}")
