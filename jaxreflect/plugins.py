"""Loads a user's own Python: configs, rewards, methods, environments and annotators."""

import ast
import hashlib
import importlib
import importlib.machinery
import importlib.util
import logging
import re
import sys
import sysconfig
import traceback
import types
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from jaxreflect.errors import UserError, unknown

logger = logging.getLogger(__name__)

PREFIX = "jaxreflect_plugin_"  # Begins the name of each module that no other process could import by name.

_IN_A_MODULE = re.compile(r"[^\W\d]\w*(\.\w+)*:[^\W\d][\w.]*")
_LIBRARIES = (f"{sysconfig.get_path('stdlib')}/", f"{Path(__file__).parent}/", "<frozen")
_INSTALLED = re.compile(r"/(site|dist)-packages/")  # There may be several, as after `pip install --user`.


def is_plugin(spec: str) -> bool:
    """Whether `spec` has the form `file.py:name` or `package.module:name`, or is a file and lacks only the name."""
    return ".py:" in spec or spec.endswith(".py") or bool(_IN_A_MODULE.fullmatch(spec))


def qualified_name(kind: type) -> str:
    """A class's module and name. A loaded file's module is renamed by every edit, so the file's name stands in."""
    module = sys.modules.get(kind.__module__) if kind.__module__.startswith(PREFIX) else None
    return f"{Path(module.__file__).stem if module and module.__file__ else kind.__module__}.{kind.__qualname__}"


def is_library(filename: str) -> bool:
    """Whether a file belongs to Python, to an installed package or to jaxreflect."""
    return filename.startswith(_LIBRARIES) or bool(_INSTALLED.search(filename))


@contextmanager
def blame(path: str | Path) -> Iterator[None]:
    """Turns an exception in a user's file or module into a message with the last of their lines that ran."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        file, where = str(Path(path).resolve()), str(path)
        for frame in traceback.extract_tb(error.__traceback__):
            if frame.filename == file:
                where = f"{path}, line {frame.lineno}"
            elif not is_library(frame.filename) and not frame.filename.startswith("<"):
                where = f"{frame.filename}, line {frame.lineno}"
        raise UserError(f"{where}: {type(error).__name__}: {error}") from error


def blame_plugin(spec: str) -> AbstractContextManager[None]:
    """`blame` for the file of `file.py:name`. A fault in a built-in part keeps its traceback."""
    return blame(spec.rpartition(":")[0]) if is_plugin(spec) else nullcontext()


def load_module(path: str | Path) -> types.ModuleType:
    """Runs a Python file as a module. It may import from its folder, its package and the working directory."""
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise UserError(f"There is no file {str(path)!r}.")
    with blame(path):
        source = file.read_bytes()
        is_new = _module_name(file, source) not in sys.modules
        module = run_source(file, source)
    if is_new:
        _warn_of_namesakes(file, source)
    return module


def _module_name(file: Path, source: bytes) -> str:
    """One module for each version of a file: its classes stay the same, and an edit is picked up."""
    return PREFIX + _digest(bytes(file) + source)


def run_source(file: Path, source: bytes) -> types.ModuleType:
    """The module that `source` makes, as the content of `file`."""
    name = _module_name(file, source)
    if name not in sys.modules:
        module = types.ModuleType(name)
        module.__package__ = _package(file, ast.parse(source, str(file)))
        if not is_library(str(file)):
            _search_last(Path.cwd())
        _execute(module, file, source)
    return sys.modules[name]


def _warn_of_namesakes(file: Path, source: bytes) -> None:
    """A process has one module of a name, so the second of two files with a `utils.py` beside it gets the first's."""
    nodes = list(ast.walk(ast.parse(source)))
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names |= {node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    for name in sorted(names):
        beside, taken = file.with_name(f"{name}.py"), getattr(sys.modules.get(name), "__file__", None)
        if taken and beside.is_file() and not is_library(taken) and Path(taken).resolve() != beside.resolve():
            text = "%s imports %s and gets %s, not the file beside it. For that one, write: from . import %s"
            logger.warning(text, file, name, taken, name)


def _execute(module: types.ModuleType, file: Path, source: bytes) -> None:
    module.__file__, sys.modules[module.__name__] = str(file), module
    try:
        exec(compile(source, str(file), "exec"), vars(module))
    except BaseException:
        del sys.modules[module.__name__]
        raise


def _package(file: Path, tree: ast.Module) -> str:
    """Makes the file's neighbours importable, and names the package that its relative imports start from."""
    dots = max((node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)), default=0)
    top = file.parents[min(max(dots, 1), len(file.parents)) - 1]  # A package needs no __init__.py.
    while top != top.parent and (top.parent / "__init__.py").is_file():
        top = top.parent
    _search(file.parent)
    if dots or (top / "__init__.py").is_file():
        _search_last(top.parent)
    return ".".join([_importable_name(top), *file.parent.relative_to(top).parts]) if dots else ""


def _importable_name(folder: Path) -> str:
    """The folder's name, or a private one where Python would find another package, as for a folder `code`."""
    found = importlib.util.find_spec(folder.name) if folder.name.isidentifier() else None
    if found and [Path(place).resolve() for place in found.submodule_search_locations or ()][:1] == [folder]:
        return folder.name
    name, init = PREFIX + _digest(bytes(folder)), folder / "__init__.py"
    if name not in sys.modules:
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        package = sys.modules[name] = importlib.util.module_from_spec(spec)
        if init.is_file():
            _execute(package, init, init.read_bytes())
    return name


class _LastResort(str):
    """An entry of `sys.path` that must not hide the neighbours of a file that is loaded later."""


def _search(folder: Path) -> None:
    """After the libraries, so that a user's file hides none."""
    if not any(entry == str(folder) and not isinstance(entry, _LastResort) for entry in sys.path):
        sys.path.append(str(folder))
        sys.path.sort(key=lambda entry: isinstance(entry, _LastResort))


def _search_last(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(_LastResort(folder))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def load_place(place: str) -> types.ModuleType:
    """What stands before the colon: a file, or a module that is installed or lies in the working directory."""
    if place.endswith(".py"):
        return load_module(place)
    _search_last(Path.cwd())
    with blame(place):
        try:
            return importlib.import_module(place)
        except ModuleNotFoundError as error:
            if not f"{place}.".startswith(f"{error.name}."):  # It was found, and lacks something itself.
                raise
    raise UserError(f"There is no module {place!r}, installed or in the working directory. A file's name ends in .py.")


def member(module: types.ModuleType, name: str) -> Any:
    """A name in a module, or a dotted one such as `scorer.score`. None if there is none."""
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def load_object(spec: str) -> Any:
    """The function or class that `file.py:name` or `package.module:name` names."""
    if spec.endswith(".py"):
        raise UserError(f"Say what to take from {spec}, as in {spec}:my_function.")
    place, _, name = spec.rpartition(":")
    module = load_place(place)
    if not callable(found := member(module, name)):
        raise unknown(f"name in {place}:", name, [key for key, value in vars(module).items() if callable(value)])
    return found
