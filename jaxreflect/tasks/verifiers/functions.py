"""A user's reward function: finding it, taking it to a worker, calling it, and reading what it returns."""

import asyncio
import contextlib
import dataclasses
import functools
import inspect
import math
import os
import pickle
import reprlib
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from jaxreflect import plugins
from jaxreflect.errors import UserError
from jaxreflect.tasks.problem import Mark, Verdict
from jaxreflect.tasks.verifiers.failures import Failure, Outcome

Function = Callable[..., Any]

VERL_NAME = "compute_score"
_PLUGIN_PREFIX = "jaxreflect_plugin_"


@dataclasses.dataclass(frozen=True)
class UserFunction:
    """What the main process knows about a reward function.

    Attributes:
      name: what messages call it.
      listed: the keywords in its signature.
      required: those without a default.
      takes_any: whether it has `**kwargs`.
      load: gives the function itself, in a worker.
    """

    name: str
    listed: frozenset[str]
    required: frozenset[str]
    takes_any: bool
    load: Callable[[], Function]

    def select(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in arguments.items() if self.takes_any or name in self.listed}


def find(spec: str) -> Function:
    """The function that `file.py:function` names. A file alone stands for its `compute_score`."""
    path, name = _split(spec)
    try:
        with _output_to_stderr():
            function = vars(plugins.load_module(path)).get(name)
    except SystemExit:
        raise UserError(f"{path} exits when it is imported. Put that code under if __name__ == '__main__':") from None
    return function if callable(function) else plugins.load_object(spec)  # Says what there is to choose from.


def _split(spec: str) -> tuple[str, str]:
    path, _, name = (f"{spec}:{VERL_NAME}" if spec.endswith(".py") else spec).rpartition(":")
    return path, name


def from_file(spec: str) -> UserFunction:
    function, (path, name) = find(spec), _split(spec)
    # The source travels, so that a worker that starts after the file was edited still runs the same reward.
    file = Path(path).expanduser().resolve()
    return _inspect(f"{path}:{name}", function, functools.partial(_run_source, file, file.read_bytes(), name))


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


def _run_source(file: Path, source: bytes, name: str) -> Function:
    module = sys.modules[_PLUGIN_PREFIX] = types.ModuleType(_PLUGIN_PREFIX)
    module.__file__ = str(file)
    exec(compile(source, str(file), "exec"), vars(module))
    return vars(module)[name]


def from_callable(function: Function) -> UserFunction:
    name = qualified_name(function)
    for key, module in list(sys.modules.items()):
        if key.startswith(_PLUGIN_PREFIX):  # Such as a config file, which a worker could not import by name.
            cloudpickle.register_pickle_by_value(module)
    try:
        pickled = cloudpickle.dumps(function)
    except Exception as error:
        raise UserError(
            f"{name} cannot be sent to a worker process: {error}. Put it in a file and give file.py:function."
        ) from None
    return _inspect(name, function, functools.partial(pickle.loads, pickled))


def qualified_name(function: Function) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    named = function if hasattr(function, "__qualname__") else type(function)
    module = getattr(named, "__module__", None) or _PLUGIN_PREFIX
    # The name of a plugin's module changes with every edit of its file.
    return named.__qualname__ if module.startswith(_PLUGIN_PREFIX) else f"{module}.{named.__qualname__}"


def _inspect(name: str, function: Function, load: Callable[[], Function]) -> UserFunction:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise UserError(f"{name} has no signature to read. Wrap it in a function of your own.") from None
    if any(own.kind is own.POSITIONAL_ONLY and own.default is own.empty for own in parameters):
        raise UserError(f"{name} has positional-only arguments, but a reward function is called by keyword.")
    keywords = [own for own in parameters if own.kind in (own.POSITIONAL_OR_KEYWORD, own.KEYWORD_ONLY)]
    return UserFunction(
        name,
        listed=frozenset(own.name for own in keywords),
        required=frozenset(own.name for own in keywords if own.default is own.empty),
        takes_any=any(own.kind is own.VAR_KEYWORD for own in parameters),
        load=load,
    )


def start(function: UserFunction) -> Callable[[Mapping[str, Any]], Any]:
    """Loads the function in a worker. The result takes its keyword arguments, and waits for it if it is async."""
    loaded = function.load()
    loop = asyncio.new_event_loop()  # One for all calls, since a client or a semaphore stays bound to its first.

    def call(arguments: Mapping[str, Any]) -> Any:
        result = loaded(**arguments)
        return loop.run_until_complete(result) if inspect.isawaitable(result) else result

    return call


def read_result(value: Any) -> Outcome:
    """One row's result: a number, None or NaN, or a dict with `score` and perhaps `feedback`, `marks` and `pred`."""
    fields = value if isinstance(value, Mapping) else {"score": value}
    try:
        score = _number(fields["score"])
    except (KeyError, TypeError, ValueError, OverflowError):
        wanted = "a finite number, None or a dict with 'score'"
        return Failure(f"A score must be {wanted}, not {reprlib.repr(value)}.", raised=True)
    try:
        marks = tuple(Mark(int(start), int(end), str(label)) for start, end, label in fields.get("marks") or ())
    except (TypeError, ValueError, OverflowError):
        return Failure(
            f"Marks must be a list of (start, end, label), not {reprlib.repr(fields['marks'])}.", raised=True
        )
    feedback, answer = fields.get("feedback"), fields.get("pred")
    return Verdict(
        score, "" if feedback is None else str(feedback), None if answer is None else str(answer), marks=marks
    )


def _number(value: Any) -> float | None:
    value = value.item() if hasattr(value, "item") else value  # From an array or tensor with one entry.
    if isinstance(value, str | bytes) or (value is not None and math.isinf(value)):
        raise ValueError(value)
    return None if value is None or math.isnan(value) else float(value)
