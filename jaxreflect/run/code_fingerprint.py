"""A fingerprint of the user's own code in a run: its rewards, method, environment and annotator.

It follows what that code refers to, and not whole files, so that a comment, or a config in the same file, may change.
"""

import argparse
import ast
import collections
import dis
import enum
import functools
import hashlib
import importlib.util
import inspect
import numbers
import os
import re
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxreflect import plugins
from jaxreflect.run.directory import flatten
from jaxreflect.run.settings import Resolved
from jaxreflect.tasks.verifiers import user_functions

_PLAIN = (type(None), numbers.Number, str, bytes, range, enum.Enum, np.generic, np.ufunc)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_CODE_KEYS = ("method.name", "method.annotator", "method.similarity", "env.name", "env.options.functions")


def code_fingerprints(config: Resolved) -> dict[str, str]:
    """By config key, for each that names code of the user's."""
    code = {"verifier": user_functions(config.settings.verifier) if config.settings.verifier else []}
    for key, value in flatten(config.record()).items():
        if key in _CODE_KEYS and value:
            specs = re.split(r"(?<=\w),\s*(?=[^:]*:)", value) if isinstance(value, str) else value
            code[key] = [plugins.load_object(spec) for spec in specs if plugins.is_plugin(spec)]
    return {key: fingerprint(objects) for key, objects in code.items() if objects}


def fingerprint(objects: list[Any]) -> str:
    packages = {_package(getattr(each, "__module__", None) or "") for each in objects}
    return hashlib.sha256(repr(_Walk(packages).describe(objects)).encode()).hexdigest()[:16]


def _package(module: str) -> str:
    return module.partition(".")[0]


def _instructions(code: types.CodeType) -> Iterator[tuple[str, Any]]:
    """With those of the functions inside it, and without line numbers."""
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, types.CodeType):
            yield from _instructions(instruction.argval)
        elif instruction.opname != "NOP":
            yield instruction.opname, instruction.argval


def _names(node: ast.AST, context: type[ast.expr_context] = ast.expr_context) -> list[str]:
    return [name.id for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, context)]


class _Walk:
    """Describes objects in terms that are the same in every process."""

    def __init__(self, packages: set[str]) -> None:
        self._packages = packages  # These are the user's even if they are installed.
        self._seen: dict[int, tuple[int, Any]] = {}  # Holds each object, so that its id is not used again.
        self._followed: set[tuple[int, str]] = set()

    def _is_users(self, module: str, file: str | None) -> bool:
        if _package(module) in ("jaxreflect", *sys.stdlib_module_names) and module != "__main__":
            return False
        installed = (file or "").startswith(sysconfig.get_path("stdlib")) or "-packages" in (file or "")
        return _package(module) in self._packages or not installed

    def _owns(self, module: str | None) -> bool:
        return self._is_users(module or "", getattr(sys.modules.get(module or ""), "__file__", None))

    def describe(self, value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        if isinstance(value, set | frozenset):
            return sorted(repr(_Walk(self._packages).describe(item)) for item in value)
        if isinstance(value, tuple):  # Python may or may not share equal ones.
            return [self.describe(item) for item in value]
        if id(value) in self._seen:
            return "seen", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return self._contents(value)

    def _contents(self, value: Any) -> Any:
        if isinstance(value, list | collections.deque):
            return [self.describe(item) for item in value]
        if isinstance(value, dict):
            return [self.describe(item) for item in value.items()]
        if isinstance(value, np.ndarray):
            return self.describe(value.tolist() if value.dtype.hasobject else hashlib.sha256(value.tobytes()).digest())
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, functools.partial):
            return self.describe((value.func, value.args, value.keywords))
        if isinstance(value, types.MethodType):
            return self.describe((value.__func__, value.__self__))
        if isinstance(value, property):
            return self.describe(value.fget)
        if isinstance(value, functools.cached_property):
            return self.describe(value.func)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, types.BuiltinFunctionType | types.ModuleType):
            return value.__name__
        if self._owns(type(value).__module__) or isinstance(value, types.SimpleNamespace):
            return self.describe((type(value), object.__getstate__(value)))
        # A library's object, such as a model or a client, counts by its type and by what it wraps.
        wrapped = value.__func__ if isinstance(value, staticmethod | classmethod) else None
        return type(value).__qualname__, self.describe(wrapped or inspect.getattr_static(value, "__wrapped__", None))

    def _class(self, kind: type) -> Any:
        if not self._owns(kind.__module__):
            return kind.__qualname__
        # A dataclass's defaults are config keys, and Python's own notes on a class are no behaviour.
        skipped = {*getattr(kind, "__dataclass_fields__", ()), "_abc_impl"}
        members = {
            name: member
            for name, member in sorted(vars(kind).items())
            if name not in skipped and (inspect.isfunction(member) or not name.startswith("__"))
        }
        return self.describe((kind.__bases__, members))

    def _function(self, function: types.FunctionType) -> Any:
        instructions = list(_instructions(function.__code__))
        words = list(dict.fromkeys(word for _, word in instructions if isinstance(word, str)))
        cells = (cell for cell in function.__closure__ or () if cell != types.CellType())
        closure = [self._used_part(cell.cell_contents, words) for cell in cells]
        scope = function.__globals__
        if not self._is_users(scope.get("__name__", ""), scope.get("__file__")):
            return function.__name__, closure
        used = dict.fromkeys(word for operation, word in instructions if operation in ("LOAD_GLOBAL", "LOAD_NAME"))
        return (
            [(operation, self.describe(argument)) for operation, argument in instructions],
            self.describe((function.__defaults__, function.__kwdefaults__)),
            closure,
            [self._global(scope, name, words) for name in used],
            [self._imported(word) for operation, word in instructions if operation == "IMPORT_NAME"],
        )

    def _used_part(self, value: Any, words: list[str]) -> Any:
        """A script's flags and its config also hold what may change on a resume, such as the number of steps."""
        if not isinstance(value, argparse.Namespace | ConfigDict):
            return self.describe(value)
        return [self._used_part(getattr(value, word), words) for word in words if word.isidentifier() and word in value]

    def _global(self, scope: Mapping[str, Any], name: str, words: list[str]) -> Any:
        """`words` are the names in the code that uses it, and so any that it takes from a module."""
        value = scope.get(name)
        if isinstance(value, types.ModuleType) and self._owns(value.__name__):
            members = [word for word in words if word in vars(value) and (id(value), word) not in self._followed]
            self._followed.update((id(value), word) for word in members)
            return [self._global(vars(value), word, words) for word in members]
        if name.startswith("__") or name not in scope:
            return None
        statements = [] if callable(value) else self._statements(scope, name)
        if not statements:
            return self._used_part(value, words)
        # By its source, since its value may be a clock's, a path or a cache, which differ between launches.
        if (id(scope), name) in self._followed:
            return name
        self._followed.add((id(scope), name))
        nodes = [node for statement in statements for node in ast.walk(statement)]
        attributes = [node.attr for node in nodes if isinstance(node, ast.Attribute)]
        used = [self._global(scope, word, attributes) for statement in statements for word in _names(statement)]
        return [ast.unparse(statement) for statement in statements], used

    def _statements(self, scope: Mapping[str, Any], name: str) -> list[ast.stmt]:
        """Those that build a variable of an imported file. A script's or a notebook's variables count by value."""
        file = Path(scope.get("__file__") or "")
        if scope.get("__name__") == "__main__" or file.suffix != ".py" or not file.is_file():
            return []
        body = [statement for statement in _parsed(file.read_bytes()).body if not isinstance(statement, _DEFINITIONS)]
        assigned = any(name in _names(statement, ast.Store) for statement in body)
        return [statement for statement in body if assigned and name in _names(statement)]

    def _imported(self, module: str) -> str | None:
        """A module that a function imports for itself has not been loaded, so its whole file counts."""
        spec = importlib.util.find_spec(_package(module)) if module else None
        if not (spec and spec.origin and spec.origin.endswith(".py") and self._is_users(module, spec.origin)):
            return None
        spec = importlib.util.find_spec(module)
        return ast.unparse(_parsed(Path(spec.origin).read_bytes())) if spec and spec.origin else None


@functools.lru_cache(maxsize=16)
def _parsed(source: bytes) -> ast.Module:
    return ast.parse(source)
