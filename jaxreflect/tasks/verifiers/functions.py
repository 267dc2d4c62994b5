"""A user's reward function: finding it, taking it to a worker, and calling it."""

import asyncio
import contextlib
import dataclasses
import functools
import importlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from jaxreflect import plugins
from jaxreflect.errors import UserError
from jaxreflect.tasks.verifiers.sources import Sources

Function = Callable[..., Any]

VERL_NAME = "compute_score"


@dataclasses.dataclass(frozen=True)
class UserFunction:
    """What the main process knows about a reward function.

    Attributes:
      name: what messages call it.
      listed: the keywords in its signature, in order.
      required: those without a default.
      takes_any: whether it has `**kwargs`.
      load: gives the function itself, in a worker.
      sources: the user's modules that `load` may import.
      options: keyword arguments for every call.
    """

    name: str
    listed: tuple[str, ...]
    required: frozenset[str]
    takes_any: bool
    load: Callable[[], Function]
    sources: Sources
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def select(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in arguments.items() if self.takes_any or name in self.listed}

    def given(self, options: Mapping[str, Any]) -> "UserFunction":
        """The function with those of the options that it takes."""
        return dataclasses.replace(self, required=self.required.difference(options), options=self.select(options))


def find(spec: str) -> Function:
    """The function that `file.py:function` or `module:function` names. A file alone stands for its `compute_score`."""
    place, name = _split(spec)
    try:
        with _output_to_stderr():
            function = plugins.member(plugins.load_place(place), name)
    except SystemExit:
        raise UserError(f"{place} exits when it is imported. Put that code under if __name__ == '__main__':") from None
    return function if callable(function) else plugins.load_object(spec)  # Says what there is to choose from.


def _split(spec: str) -> tuple[str, str]:
    place, _, name = (f"{spec}:{VERL_NAME}" if spec.endswith(".py") else spec).rpartition(":")
    return place, name


def from_spec(spec: str) -> UserFunction:
    function, (place, name) = find(spec), _split(spec)
    if place.endswith(".py"):
        # The source travels, so that a worker that starts after the file was edited still runs the same reward.
        file = Path(place).expanduser().resolve()
        module = functools.partial(plugins.run_source, file, file.read_bytes())
    else:
        module = functools.partial(importlib.import_module, place)
    return _inspect(f"{place}:{name}", function, lambda: plugins.member(module(), name))


@contextlib.contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Keeps what a file prints on import, or has a child process print, out of our results."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def pickled(function: Function, name: str, fix: str) -> bytes:
    """For a worker, with the code itself wherever that could not be imported."""
    for key, module in list(sys.modules.items()):
        if key.startswith(plugins.PREFIX):  # Such as a config file, which a worker could not import by name.
            cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(function)
    except Exception as error:
        raise UserError(f"{name} cannot be sent to a worker process: {error}. {fix}") from None


def from_callable(function: Function) -> UserFunction:
    name = qualified_name(function)
    code = pickled(function, name, "Put it in a file and give file.py:function.")
    return _inspect(name, function, functools.partial(pickle.loads, code))


def qualified_name(function: Function) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    named = function if hasattr(function, "__qualname__") else type(function)
    module = getattr(named, "__module__", None) or plugins.PREFIX
    # The name of a plugin's module changes with every edit of its file.
    return named.__qualname__ if module.startswith(plugins.PREFIX) else f"{module}.{named.__qualname__}"


def _inspect(name: str, function: Function, load: Callable[[], Function]) -> UserFunction:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise UserError(f"{name} has no signature to read. Wrap it in a function of your own.") from None
    if any(each.kind is each.POSITIONAL_ONLY and each.default is each.empty for each in parameters):
        raise UserError(f"{name} has positional-only arguments, but a reward function is called by keyword.")
    keywords = [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    return UserFunction(
        name,
        listed=tuple(keyword.name for keyword in keywords),
        required=frozenset(keyword.name for keyword in keywords if keyword.default is keyword.empty),
        takes_any=any(each.kind is each.VAR_KEYWORD for each in parameters),
        load=load,
        sources=Sources.imported(),
    )


def start(function: UserFunction) -> Callable[[Mapping[str, Any]], Any]:
    """Loads the function in a worker. The result takes its keyword arguments, and waits for it if it is async."""
    sys.meta_path.insert(0, function.sources)
    loaded = function.load()
    loop = asyncio.new_event_loop()  # One for all calls, since a client or a semaphore stays bound to its first.

    def call(arguments: Mapping[str, Any]) -> Any:
        result = loaded(**{**arguments, **function.options})
        return loop.run_until_complete(result) if inspect.isawaitable(result) else result

    return call
