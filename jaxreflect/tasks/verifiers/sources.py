"""Takes the user's code to a worker as it was when the verifier was loaded, whatever has been edited since."""

import dataclasses
import importlib.machinery
import importlib.util
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxreflect import plugins


class _Loader(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_code(self, fullname: str) -> types.CodeType:
        return self.source_to_code(self._source, self.path)


@dataclasses.dataclass(frozen=True)
class Sources:
    """The path and content of each of the user's modules, by name. In `sys.meta_path`, it serves their imports."""

    modules: Mapping[str, tuple[str, bytes]]

    @classmethod
    def imported(cls) -> "Sources":
        modules = sys.modules.copy().items()  # A lazy module has a type of its own, and any look would load it.
        specs = {name: module.__spec__ for name, module in modules if type(module) is types.ModuleType}
        paths = {
            name: spec.loader.path
            for name, spec in specs.items()
            if spec and spec.name == name and type(spec.loader) is importlib.machinery.SourceFileLoader
        }
        theirs = {name: path for name, path in paths.items() if not plugins.is_library(path) and Path(path).is_file()}
        return cls({name: (path, Path(path).read_bytes()) for name, path in theirs.items()})

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name not in self.modules:
            return None
        file, source = self.modules[name]
        return importlib.util.spec_from_file_location(name, file, loader=_Loader(name, file, source))
