"""Language models that learn from their own attempts."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxreflect.errors import UserError

if TYPE_CHECKING:
    from jaxreflect.images import image
    from jaxreflect.run.commands.export import export
    from jaxreflect.run.config import default_config, from_trl, load_config
    from jaxreflect.run.evaluation.result import Evaluation
    from jaxreflect.run.inference.interface import LoadedModel, evaluate, generate, load_model
    from jaxreflect.run.launching import train
    from jaxreflect.run.monitoring.summary import Result
    from jaxreflect.tasks.data import load_problems
    from jaxreflect.tasks.problem import Response
    from jaxreflect.tasks.verifiers import GradingConfig, load_verifier

__all__ = [
    "Evaluation",
    "GradingConfig",
    "LoadedModel",
    "Response",
    "Result",
    "UserError",
    "default_config",
    "evaluate",
    "export",
    "from_trl",
    "generate",
    "image",
    "load_config",
    "load_model",
    "load_problems",
    "load_verifier",
    "train",
]

# Imported on first use, so that worker processes and `--help` do not wait for JAX.
_HOMES = {
    "Evaluation": "run.evaluation.result",
    "GradingConfig": "tasks.verifiers",
    "LoadedModel": "run.inference.interface",
    "Response": "tasks.problem",
    "Result": "run.monitoring.summary",
    "default_config": "run.config",
    "evaluate": "run.inference.interface",
    "export": "run.commands.export",
    "from_trl": "run.config",
    "generate": "run.inference.interface",
    "image": "images",
    "load_config": "run.config",
    "load_model": "run.inference.interface",
    "load_problems": "tasks.data",
    "load_verifier": "tasks.verifiers",
    "train": "run.launching",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"jaxreflect.{_HOMES[name]}"), name)
    if name in ("cli", "environments", "lab", "losses", "methods"):
        return importlib.import_module(f"jaxreflect.{name}")
    raise AttributeError(f"module 'jaxreflect' has no attribute {name!r}")
