"""Finds a method by its name, which is that of its file in a family's folder."""

import dataclasses
import importlib
import inspect
import pkgutil
from collections.abc import Iterator
from pathlib import Path

from jaxreflect import plugins
from jaxreflect.errors import UserError, unknown
from jaxreflect.methods.base import Method
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.sft import SFT


def _papers() -> Iterator[tuple[str, type[Method]]]:
    """The method that each file defines, in every folder here but `parts`."""
    here = Path(__file__).parent
    for family in (found.name for found in pkgutil.iter_modules([str(here)]) if found.ispkg and found.name != "parts"):
        for file in pkgutil.iter_modules([str(here / family)]):
            module = importlib.import_module(f"{__package__}.{family}.{file.name}")
            classes = (kind for _, kind in inspect.getmembers(module, inspect.isclass) if issubclass(kind, Method))
            methods = [kind for kind in classes if kind.__module__ == module.__name__]
            if len(methods) != 1:
                raise TypeError(f"{module.__name__} must define one method. Shared code belongs in methods/parts.")
            yield file.name, methods[0]


METHODS: dict[str, type[Method]] = {"grpo": GRPO, "sft": SFT, **dict(_papers())}


def method_name(method: str | type[Method]) -> str:
    """The name under which a run stores its method."""
    if isinstance(method, Method):
        raise UserError(f"Give the class {type(method).__name__} as method.name, and its options as method's keys.")
    if not isinstance(method, type):
        return str(method)
    built_in = next((name for name, kind in METHODS.items() if kind is method), None)
    return built_in or plugins.qualified_name(method)


def find_method(method: str | type[Method]) -> type[Method]:
    """A built-in method, the class `file.py:Name`, or a class that is given as it is."""
    name = method_name(method)
    if not (isinstance(method, type) or plugins.is_plugin(name)):
        if name not in METHODS:
            raise unknown("method", name, METHODS, "Or give your own as file.py:ClassName.")
        return METHODS[name]
    if name in METHODS and METHODS[name] is method:
        return METHODS[name]
    found = method if isinstance(method, type) else plugins.load_object(name)
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise UserError(f"{name} must be a subclass of jaxreflect.methods.Method.")
    if inspect.isabstract(found):
        raise UserError(f"{name} must define {' and '.join(sorted(found.__abstractmethods__))}.")
    fields = {field.name for field in dataclasses.fields(found)} | {
        "paper",
        "uses_verdicts",
        "needs_environment",
        "prompts",
        "shares_state",
    }
    if set(inspect.get_annotations(found)) - fields and "__dataclass_fields__" not in vars(found):
        raise UserError(f"{name} has options, so it needs the decorator @dataclasses.dataclass(frozen=True).")
    for field in dataclasses.fields(found):
        if field.default is field.default_factory:  # Both are MISSING.
            raise UserError(f"The option {field.name} of {name} needs a default.")
    return found
