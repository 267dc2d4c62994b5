"""Loads a user's own Python: configs, rewards, methods and annotators."""

import hashlib
import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from jaxreflect.errors import UserError, unknown


def is_plugin(spec: str) -> bool:
    """Whether `spec` has the form `file.py:name`, or lacks only the name."""
    return ".py:" in spec or spec.endswith(".py")


@contextmanager
def blame(path: str | Path) -> Iterator[None]:
    """Turns an exception in a user's file into a message with that file's line."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(Path(path).resolve())]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise UserError(f"{where}: {type(error).__name__}: {error}") from error


def blame_plugin(spec: str) -> AbstractContextManager[None]:
    """`blame` for the file of `file.py:name`. A fault in a built-in part keeps its traceback."""
    return blame(spec.rpartition(":")[0]) if is_plugin(spec) else nullcontext()


def load_module(path: str | Path) -> types.ModuleType:
    """Runs a Python file as a module. It may import the files beside it, as a script may."""
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise UserError(f"There is no file {str(path)!r}.")
    source = file.read_bytes()
    # One module for each version of a file: its classes stay the same, and an edit is picked up.
    name = "jaxreflect_plugin_" + hashlib.sha256(bytes(file) + source).hexdigest()[:16]
    if name not in sys.modules:
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = str(file)
        if str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))
        try:
            with blame(path):
                exec(compile(source, str(file), "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def load_object(spec: str) -> Any:
    """The function or class that `file.py:name` names."""
    if spec.endswith(".py"):
        raise UserError(f"Say what to take from {spec}, as in {spec}:my_function.")
    path, _, name = spec.rpartition(":")
    members = {key: value for key, value in vars(load_module(path)).items() if callable(value)}
    if name not in members:
        raise unknown(f"name in {path}:", name, members)
    return members[name]
