"""Loads a user's own Python: configs, rewards, methods, environments and annotators."""

import ast
import hashlib
import importlib
import importlib.machinery
import importlib.util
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

PREFIX = "jaxreflect_plugin_"  # Begins the name of each module that no other process could import by name.

_IN_A_MODULE = re.compile(r"[^\W\d]\w*(\.\w+)*:[^\W\d][\w.]*")
_LIBRARIES = (
    *(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "purelib", "platlib")),
    f"{Path(__file__).parent}/",
    "<frozen",
)


def is_plugin(spec: str) -> bool:
    """Whether `spec` has the form `file.py:name` or `package.module:name`, or is a file and lacks only the name."""
    return ".py:" in spec or spec.endswith(".py") or bool(_IN_A_MODULE.fullmatch(spec))


def is_library(filename: str) -> bool:
    """Whether a file belongs to Python, to an installed package or to jaxreflect."""
    return filename.startswith(_LIBRARIES)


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
    """Runs a Python file as a module. It may import the files beside it, and those of its package."""
    given = Path(path).expanduser()
    file = given.resolve()
    if not file.is_file():
        raise UserError(f"There is no file {str(path)!r}.")
    if not given.is_absolute():
        _search(Path.cwd())
    with blame(path):
        return run_source(file, file.read_bytes())


def run_source(file: Path, source: bytes) -> types.ModuleType:
    """The module that `source` makes, as the content of `file`."""
    # One module for each version of a file: its classes stay the same, and an edit is picked up.
    name = PREFIX + _digest(bytes(file) + source)
    if name not in sys.modules:
        tree = ast.parse(source, str(file))
        module = types.ModuleType(name)
        module.__file__, module.__package__ = str(file), _package(file, tree)
        sys.modules[name] = module
        try:
            exec(compile(tree, str(file), "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _package(file: Path, tree: ast.Module) -> str:
    """Makes the file's neighbours importable, and names the package that its relative imports start from."""
    dots = max((node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)), default=0)
    top = file.parents[min(max(dots, 1), len(file.parents)) - 1]  # A package needs no __init__.py.
    while top != top.parent and (top.parent / "__init__.py").is_file():
        top = top.parent
    _search(file.parent)
    if dots or (top / "__init__.py").is_file():
        _search(top.parent)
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
            package.__file__ = str(init)
            exec(compile(init.read_bytes(), str(init), "exec"), vars(package))
    return name


def _search(folder: Path) -> None:
    """Last on the path, so that a user's file hides no library."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def load_place(place: str) -> types.ModuleType:
    """What stands before the colon: a file, or a module that is installed or lies in the working directory."""
    if place.endswith(".py"):
        return load_module(place)
    _search(Path.cwd())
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
