"""The script that runs inside the sandboxes. It imports only the standard library.

One copy runs the model's program and answers requests. Another runs the hidden tests, makes the requests and writes the
report. All that the program can do to the tests is to send them JSON, which is what returning a value does anyway: it
never holds their text, their expected values or the report's pipe.

Plain data crosses as a copy. Any other object stays with the program, and the tests get a `Remote` for it.
"""

import builtins
import collections
import contextlib
import decimal
import fractions
import json
import operator
import os
import random
import resource
import sys
import types
from collections.abc import Callable
from typing import Any, NoReturn

_FILE = "<program>"


def _by_name(*kinds: type) -> dict[str, Any]:
    return {kind.__name__: kind for kind in kinds}


_COLLECTIONS = _by_name(list, tuple, set, frozenset, collections.deque, bytes, bytearray)
_MAPPINGS = _by_name(collections.Counter, collections.OrderedDict, dict)
_NUMBERS = _by_name(complex, fractions.Fraction, decimal.Decimal)


def encode(value: Any, refer: Callable[[Any], int]) -> Any:
    """JSON that keeps the types. A subclass loses its methods, and so any `__eq__` of its own."""
    if value is None or isinstance(value, int | float | str):
        return value
    for name, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return [name, [encode(item, refer) for item in value]]
    for name, kind in _MAPPINGS.items():
        if isinstance(value, kind):
            return [name, [[encode(key, refer), encode(item, refer)] for key, item in value.items()]]
    for name, kind in _NUMBERS.items():
        if isinstance(value, kind):
            return [name, str(value)]
    if isinstance(value, range):
        return ["range", [value.start, value.stop, value.step]]
    return ["object", refer(value)]


def decode(data: Any, find: Callable[[int], Any]) -> Any:
    if not isinstance(data, list):
        return data
    name, content = data
    if name in _COLLECTIONS:
        return _COLLECTIONS[name](decode(item, find) for item in content)
    if name in _MAPPINGS:
        return _MAPPINGS[name]({decode(key, find): decode(item, find) for key, item in content})
    if name in _NUMBERS:
        return _NUMBERS[name](content)
    return range(*content) if name == "range" else find(content)


class Channel:
    """JSON lines on what were standard input and output, which then lead nowhere."""

    def __init__(self) -> None:
        self._incoming, self._outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        nowhere = os.open(os.devnull, os.O_RDWR)
        os.dup2(nowhere, 0)
        os.dup2(nowhere, 1)

    def send(self, message: Any) -> None:
        self._outgoing.write(json.dumps(message).encode() + b"\n")
        self._outgoing.flush()

    def receive(self) -> Any:
        if line := self._incoming.readline():
            return json.loads(line)
        raise EOFError("the program's side has ended")


def serve(channel: Channel) -> NoReturn:
    """The program's side."""
    os.dup2(2, 1)
    module = sys.modules["program"] = types.ModuleType("program")
    objects: dict[int, Any] = {}

    def refer(value: Any) -> int:
        objects[id(value)] = value
        return id(value)

    def load(sources: list[str], names: list[str]) -> dict[str, Any]:
        for source in sources:
            exec(compile(source, _FILE if source is sources[-1] else "<prefix>", "exec"), vars(module))
        return {name: vars(module)[name] for name in names if name in vars(module)}

    actions: dict[str, Callable[..., Any]] = {"load": load, "call": operator.call, "getitem": operator.getitem}
    actions |= {action.__name__: action for action in (getattr, setattr, bool, len, iter, next, str)}
    process = os.getpid()
    channel.send("started")
    while True:
        action, sent = channel.receive()
        try:
            arguments, keywords = decode(sent, objects.__getitem__)
            reply = {"value": encode(actions[action](*arguments, **keywords), refer)}
            if (changed := encode((arguments, keywords), refer)) != sent:
                reply["changed"] = changed
        except SystemExit:
            os._exit(0)
        except BaseException as error:
            reply = _describe(error)
        if os.getpid() != process:  # A forked child has returned here too.
            os._exit(0)
        channel.send(reply)


def _describe(error: BaseException) -> dict[str, Any]:
    line, trace = None, error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename == _FILE:
            line = trace.tb_lineno
        trace = trace.tb_next
    kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    return {"raised": kind.__name__, "message": str(error)[:200], "line": line}


class Tester:
    """The tests' side. It trusts nothing that it receives."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._remotes: dict[int, Remote] = {}
        if channel.receive() != "started":
            raise RuntimeError("the program's side did not start")
        self._report = os.dup(2)
        os.dup2(1, 2)
        os.write(self._report, b"ready\n")

    def finish(self, **report: Any) -> NoReturn:
        """Exits at once, so that no `except` in a test can turn a stopped program into a pass."""
        with os.fdopen(self._report, "w") as file:
            json.dump(report, file)
        os._exit(0)

    def ask(self, action: str, /, *arguments: Any, **keywords: Any) -> Any:
        request = [action, encode((arguments, keywords), self._refer)]
        try:
            self._channel.send(request)
            reply = self._channel.receive()
            if "raised" not in reply:
                if "changed" in reply:
                    _copy_changes((arguments, keywords), decode(reply["changed"], self._find))
                return decode(reply["value"], self._find)
            error = _rebuild(reply, action)
        except MemoryError:
            self.finish(stopped="memory")
        except Exception:
            self.finish(stopped="exit")
        if isinstance(error, MemoryError):
            self.finish(stopped="memory")
        raise error

    def _refer(self, value: Any) -> int:
        if not isinstance(value, Remote):
            self.finish(broken=f"a test passes a {type(value).__name__} to the program, and only plain data can cross")
        return value._number

    def _find(self, number: int) -> "Remote":
        return self._remotes.setdefault(number, Remote(self, number))

    def run(self, job: dict[str, Any]) -> NoReturn:
        scope: dict[str, Any] = {"__name__": "tests"}
        try:
            exec(job["preamble"], scope)
        except Exception as error:
            self.finish(broken=f"the code before the tests raised {error!r}")
        try:
            defined = self.ask("load", job["program"], job["names"])
            if missing := [name for name in job["names"] if name not in defined]:
                self.finish(missing=missing)
            scope |= {name: defined[name] for name in job["names"]}
        except Exception as error:
            # The program has seen no test yet, so its own words are safe to repeat.
            self.finish(failures=[{"test": 0, **_origin(error), "message": str(error)[:200]}])
        random.seed(0)
        failures = []
        for number, test in enumerate(job["tests"], 1):
            try:
                if number == 1:
                    exec(job["setup"], scope)
                exec(test, scope)
            except BaseException as error:
                if isinstance(error, ImportError) and not _origin(error):
                    self.finish(broken=f"a test raised {error!r}, and the sandbox has only the standard library")
                failures.append({"test": number, **_origin(error)})
        self.finish(failures=failures)


def _rebuild(reply: dict[str, Any], action: str) -> Exception:
    """The program's exception as its nearest built-in class, for tests that expect one."""
    kind = vars(builtins)[reply["raised"]]
    # A stray StopIteration would end a test's own loop early and in silence.
    if not issubclass(kind, Exception) or (issubclass(kind, StopIteration) and action != "next"):
        kind = RuntimeError
    error = kind.__new__(kind)
    error.args = (str(reply["message"]),)
    error.origin = {"raised": kind.__name__, "line": int(reply["line"] or 0) % 1_000_000}
    return error


def _origin(error: BaseException) -> dict[str, Any]:
    return getattr(error, "origin", {})


def _copy_changes(sent: tuple[Any, Any], changed: tuple[Any, Any]) -> None:
    """Lets a test see what a call did to its arguments, as in a sort in place."""
    pairs = [*zip(sent[0], changed[0], strict=True), *((sent[1][name], changed[1][name]) for name in sent[1])]
    for old, new in pairs:
        if isinstance(old, list | bytearray | collections.deque):
            old.clear()
            old.extend(new)
        elif isinstance(old, dict | set):
            old.clear()
            old.update(new)


def _forward(action: str) -> Callable[..., Any]:
    return lambda self, /, *arguments, **keywords: self._tester.ask(action, self, *arguments, **keywords)


class Remote:
    """An object of the program. It has no say in comparisons: it equals only itself."""

    _tester: Tester
    _number: int

    def __init__(self, tester: Tester, number: int) -> None:
        vars(self).update(_tester=tester, _number=number)

    __call__ = _forward("call")
    __getattr__ = _forward("getattr")
    __setattr__ = _forward("setattr")
    __getitem__ = _forward("getitem")
    __bool__ = _forward("bool")
    __len__ = _forward("len")
    __iter__ = _forward("iter")
    __next__ = _forward("next")
    __str__ = _forward("str")


def confine(settings: dict[str, Any]) -> None:
    """Gives up root, and sets limits that the process cannot raise again."""
    if user := settings["user"]:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    limits = {
        resource.RLIMIT_AS: settings["memory_mb"] << 20,
        resource.RLIMIT_NPROC: settings["processes"],
        resource.RLIMIT_FSIZE: settings["scratch_mb"] << 20,
        resource.RLIMIT_CPU: int(settings["seconds"]) + 2,  # in case nobody is left to enforce the deadline
        resource.RLIMIT_NOFILE: 64,
        resource.RLIMIT_CORE: 0,
    }
    for kind, limit in limits.items():
        if limit is not None:
            # This fails only where the limit is lower already, or where the system has no such limit.
            with contextlib.suppress(ValueError):
                resource.setrlimit(kind, (limit, limit))


def main() -> NoReturn:
    settings = json.loads(sys.argv.pop())
    confine(settings)
    sys.set_int_max_str_digits(0)
    if settings["job"] is None:
        with contextlib.suppress(EOFError):  # The tests are over. A traceback would pass for the program's output.
            serve(Channel())
        os._exit(0)
    with os.fdopen(settings["job"]) as file:
        job = json.load(file)
    Tester(Channel()).run(job)


if __name__ == "__main__":
    main()
