"""A fingerprint of the user's code in a run: its reward functions, method, environment and annotator.

It follows what that code refers to, and not whole files, so that a comment, or a config in the same file, may change.
Stored runs hold these fingerprints, so a change in how they are taken needs a migration.
"""

import argparse
import ast
import collections
import contextlib
import dataclasses
import dis
import enum
import functools
import hashlib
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

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxreflect import plugins
from jaxreflect.methods.base import Method
from jaxreflect.run.settings import Resolved
from jaxreflect.run.storage import code_sources
from jaxreflect.run.storage.directory import flatten
from jaxreflect.tasks.data.specs import own_verifiers
from jaxreflect.tasks.verifiers import user_functions

_PLAIN = (type(None), numbers.Number, str, bytes, range, enum.Enum, np.generic, np.ufunc)
_CODE_KEYS = (
    *("method.name", "method.annotator", "method.similarity", "method.helper_function"),
    *("env.name", "env.options.functions", "optimizer.name"),
)
_READING_ALL = frozenset(["vars", "__dict__", "asdict", "astuple", "to_dict"])
_GENERATED = ("__init__", "__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__", "__replace__")
_DEEPEST = 40  # Deeper objects are deferred, to stay within Python's recursion limit.

# Maps the fingerprint of code that has mutated its state in this process to the fingerprint that it had at launch.
_LAUNCHED_AS: dict[str, str] = {}


def code_fingerprints(config: Resolved) -> dict[str, str]:
    """A fingerprint for each config key that names user code."""
    return {key: fingerprint(objects) for key, objects in _code(config).items()}


@contextlib.contextmanager
def running(config: Resolved) -> Iterator[dict[str, str]]:
    """Yields the fingerprints at launch. If the code then mutates its state, such as a cache, that is no change."""
    files: dict[Path, bytes] = {}  # Read once, since an edit meanwhile is a change.
    code = _code(config)
    launched = {key: fingerprint(objects, files) for key, objects in code.items()}
    try:
        yield launched
    finally:
        _LAUNCHED_AS.update({_digest(objects, files): launched[key] for key, objects in code.items()})


def _code(config: Resolved) -> dict[str, list[Any]]:
    code = {"verifier": user_functions(config.settings.verifier) if config.settings.verifier else []}
    code["data.train"] = [found for spec in own_verifiers(config.settings.data.train) for found in user_functions(spec)]
    for key, value in flatten(config.record()).items():
        if key in _CODE_KEYS and value:
            specs = re.split(r"(?<=\w),\s*(?=[^:]*:)", value) if isinstance(value, str) else value
            code[key] = [plugins.load_object(spec) for spec in specs if plugins.is_plugin(spec)]
    for key, objects in config.settings.env.objects().items():
        code[key] += objects
    if config.has_method_object:
        code["method.name"] = [type(config.method)]
    return {key: objects for key, objects in code.items() if objects}


def fingerprint(objects: list[Any], files: dict[Path, bytes] | None = None) -> str:
    digest = _digest(objects, {} if files is None else files)
    return _LAUNCHED_AS.get(digest, digest)


def _digest(objects: list[Any], files: dict[Path, bytes]) -> str:
    packages = {_package(getattr(item, "__module__", None) or "") for item in objects}
    return hashlib.sha256(repr(_Walk(packages, files).whole(objects)).encode()).hexdigest()[:16]


def _package(module: str) -> str:
    return module.partition(".")[0]


def _instructions(code: types.CodeType) -> Iterator[tuple[str, Any]]:
    """The bytecode of a function and of the functions inside it, without line numbers."""
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, types.CodeType):
            yield from _instructions(instruction.argval)
        elif instruction.opname not in ("NOP", "EXTENDED_ARG"):
            yield instruction.opname, instruction.argval


def _is_settings(value: Any) -> bool:
    """Whether this is a script's flags or config, which also hold values that may change on a resume, like steps."""
    is_record = dataclasses.is_dataclass(value) and not callable(value)
    return is_record or isinstance(value, argparse.Namespace | ConfigDict | types.SimpleNamespace)


def _entries(settings: Any) -> dict[str, Any]:
    if isinstance(settings, ConfigDict):
        return dict(settings.items())
    fields = dataclasses.fields(settings) if dataclasses.is_dataclass(settings) else ()
    return {field.name: getattr(settings, field.name, None) for field in fields} | getattr(settings, "__dict__", {})


def _held_code(value: Any) -> list[Any]:
    """The functions and classes in a registry, which decorators may have filled."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [item for item in items if isinstance(item, types.FunctionType | type)]


class _Walk:
    """Describes objects in terms that are the same in every process."""

    def __init__(self, packages: set[str], files: dict[Path, bytes]) -> None:
        self._files = files
        self._packages = packages  # These are the user's even if they are installed.
        self._seen: dict[int, tuple[int, Any]] = {}  # Holds each object, so that its id is not used again.
        self._followed: set[tuple[int, str]] = set()
        self._modules: set[str] = set()  # Those whose whole file has been described.
        self._words: set[str] = set()  # Every name and text in the code so far.
        self._unread: list[tuple[str, Any]] = []  # Entries of settings, which count once some code names them.
        self._deferred: collections.deque[Any] = collections.deque()
        self._depth = 0

    def whole(self, value: Any) -> list[Any]:
        described = [self.describe(value)]
        while self._deferred or self._read_settings():
            described.append(self.describe(self._deferred.popleft()))
        return described

    def _read_settings(self) -> bool:
        entries, self._unread = self._unread, []
        for name, value in entries:
            if name in self._words or self._words & _READING_ALL:
                self._deferred.append((name, self._used_part(value)))
            else:
                self._unread.append((name, value))
        return bool(self._deferred)

    def _source(self, file: str | Path | None) -> bytes:
        if (path := Path(file or "")) not in self._files:
            self._files[path] = path.read_bytes() if path.suffix == ".py" and path.is_file() else b""
        return self._files[path]

    def _tree(self, file: str | None) -> ast.Module:
        return code_sources.parsed(self._source(file))

    def _without_volatile(self, members: Mapping[str, Any], kind: type) -> dict[str, Any]:
        """Drops the members that the class sets from the clock, or from something else that varies by launch."""
        modules = (sys.modules.get(base.__module__) for base in kind.__mro__ if self._is_user_module(base.__module__))
        volatile = [code_sources.volatile_names(self._tree(getattr(module, "__file__", None))) for module in modules]
        return {name: member for name, member in members.items() if not any(name in names for names in volatile)}

    def _is_users(self, module: str, file: str | None) -> bool:
        if _package(module) in ("jaxreflect", *sys.stdlib_module_names) and module != "__main__":
            return False
        installed = (file or "").startswith(sysconfig.get_path("stdlib")) or "-packages" in (file or "")
        return _package(module) in self._packages or not installed

    def _is_user_module(self, module: str | None) -> bool:
        return self._is_users(module or "", getattr(sys.modules.get(module or ""), "__file__", None))

    def describe(self, value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        if isinstance(value, set | frozenset):
            return sorted(repr(_Walk(self._packages, self._files).whole(item)) for item in value)
        if self._depth == _DEEPEST:
            self._deferred.append(value)
            return None
        self._depth += 1
        described = self._once(value)
        self._depth -= 1
        return described

    def _once(self, value: Any) -> Any:
        if isinstance(value, tuple):  # Python may or may not share equal ones.
            return [self.describe(item) for item in value]
        if id(value) in self._seen:
            return "seen", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return self._contents(value)

    def _contents(self, value: Any) -> Any:
        if isinstance(value, list | collections.deque):
            return [self.describe(item) for item in value]
        if isinstance(value, dict | types.MappingProxyType):
            return [self.describe(item) for item in value.items()]
        if isinstance(value, jax.Array) and not value.is_deleted() and value.is_fully_addressable:
            is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
            value = np.asarray(jax.random.key_data(value) if is_key else value)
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
        if isinstance(value, types.ModuleType):
            return self._imported([value.__name__]) if self._is_user_module(value.__name__) else value.__name__
        if isinstance(value, types.BuiltinFunctionType):  # Such as a pattern's `search`.
            return value.__name__, self.describe(value.__self__)
        if self._is_user_module(type(value).__module__) or isinstance(value, types.SimpleNamespace):
            state = object.__getstate__(value)
            return self.describe(
                (type(value), self._without_volatile(state, type(value)) if isinstance(state, dict) else state)
            )
        # A library's object, such as a model or a client, counts by its type and by what it wraps.
        wrapped = value.__func__ if isinstance(value, staticmethod | classmethod) else None
        return type(value).__qualname__, self.describe(wrapped or inspect.getattr_static(value, "__wrapped__", None))

    def _class(self, kind: type, *, with_defaults: bool = True) -> Any:
        if not self._is_user_module(kind.__module__):
            return kind.__qualname__
        # A dataclass's defaults are in its __init__, and the attributes that Python adds are not behaviour.
        skipped = {*getattr(kind, "__dataclass_fields__", ()), "_abc_impl"}
        skipped.update(() if with_defaults else _GENERATED)
        if issubclass(kind, Method):  # Its generated code lists our options too, and a later version may have more.
            skipped = {*_GENERATED, "_abc_impl"}
        members = {
            name: member
            for name, member in sorted(vars(kind).items())
            if name not in skipped and (inspect.isfunction(member) or not name.startswith("__"))
        }
        return self.describe((kind.__bases__, self._without_volatile(members, kind)))

    def _function(self, function: types.FunctionType) -> Any:
        instructions = list(_instructions(function.__code__))
        words = list(dict.fromkeys(word for _, word in instructions if isinstance(word, str)))
        cells = (cell for cell in function.__closure__ or () if cell != types.CellType())
        closure = [self._used_part(cell.cell_contents) for cell in cells]
        scope = function.__globals__
        if not self._is_users(scope.get("__name__", ""), scope.get("__file__")):
            return function.__name__, closure
        self._words.update(words)
        used = dict.fromkeys(word for operation, word in instructions if operation in ("LOAD_GLOBAL", "LOAD_NAME"))
        return (
            [(operation, self.describe(argument)) for operation, argument in instructions],
            self.describe((function.__defaults__, function.__kwdefaults__, tuple(vars(function).items()))),
            closure,
            [self._global(scope, name, words) for name in used],
            self._imported(list(_imports(instructions, scope.get("__package__") or ""))),
            self._on_disk(function),
        )

    def _on_disk(self, function: types.FunctionType) -> list[str]:
        """Workers import a module afresh, so they run an edit that this process has not loaded."""
        module = function.__globals__.get("__name__", "")
        if module == "__main__" or (module.startswith(plugins.PREFIX) and "." not in module):
            return []
        return code_sources.definition(self._tree(function.__code__.co_filename), function.__code__.co_qualname)

    def _used_part(self, value: Any) -> Any:
        if not _is_settings(value) or id(value) in self._seen:
            return self.describe(value)
        self._seen[id(value)] = len(self._seen), value
        self._unread += sorted(self._without_volatile(_entries(value), type(value)).items())
        return self._class(type(value), with_defaults=False)

    def _global(self, scope: Mapping[str, Any], name: str, words: list[str]) -> Any:
        """Describes a global. `words` are the names in the code that uses it, including those taken from a module."""
        value = scope.get(name)
        if isinstance(value, types.ModuleType) and self._is_user_module(value.__name__):
            if "getattr" in words:
                return self.describe(value)
            members = [word for word in words if word in vars(value) and (id(value), word) not in self._followed]
            self._followed.update((id(value), word) for word in members)
            return [self._global(vars(value), word, words) for word in members]
        if name.startswith("__") or name not in scope:
            return None
        tree, is_script = self._tree(scope.get("__file__")), scope.get("__name__") == "__main__"
        if (origin := code_sources.origin(tree, name, scope.get("__package__") or "")) and self._is_user_module(
            origin[0]
        ):
            home = getattr(sys.modules.get(origin[0]), "__dict__", {})
            if origin[1] in code_sources.volatile_names(self._tree(home.get("__file__"))):
                return self._global(home, origin[1], words)
        # A script's variables count by value, as they may come from its flags.
        by_value = callable(value) or (is_script and name not in code_sources.volatile_names(tree))
        if by_value or not (statements := code_sources.building(tree, name, is_script=is_script)):
            return self._used_part(value)
        # Described by its source, since its value may be a clock's, a path or a cache, which differ between launches.
        if (id(scope), name) in self._followed:
            return name
        self._followed.add((id(scope), name))
        nodes = [node for statement in statements for node in ast.walk(statement)]
        words = [*words, *(node.attr for node in nodes if isinstance(node, ast.Attribute))]
        self._words.update(words, (str(node.value) for node in nodes if isinstance(node, ast.Constant)))
        used = [self._global(scope, node.id, words) for node in nodes if isinstance(node, ast.Name)]
        held = value if code_sources.is_setting(tree, name) else tuple(_held_code(value))
        return [ast.unparse(statement) for statement in statements], used, self.describe(held)

    def _imported(self, modules: list[str]) -> list[str]:
        """Modules that may not have been loaded count by their whole files, with the user's files that they import."""
        texts = []
        for module in modules:  # The loop appends to this list.
            if module in self._modules or not self._is_users(module, None):
                continue
            self._modules.add(module)
            if (file := code_sources.file_of(module)) and self._is_users(module, str(file)):
                package = module if file.name == "__init__.py" else module.rpartition(".")[0]
                text, imported = code_sources.whole_file(self._source(file), package)
                texts.append(text)
                modules += imported
        return texts


def _imports(instructions: list[tuple[str, Any]], package: str) -> Iterator[str]:
    """The modules that a function imports for itself. The level and the members are pushed before each."""
    for place, (operation, module) in enumerate(instructions):
        if operation == "IMPORT_NAME":
            (_, level), (_, members) = instructions[place - 2 : place]
            yield from code_sources.imported_names(module, level, members or (), package)
