"""The tests' side. It trusts nothing that it receives."""

import builtins
import collections
import contextlib
import json
import os
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from jaxreflect.tasks.graders.harness.compare import (
    equal,
    guard_numpy,
    has_decimals,
    same_output,
    same_value,
    with_guarded_all,
)
from jaxreflect.tasks.graders.harness.limits import confine
from jaxreflect.tasks.graders.harness.wire import Channel, Decoder, Encoder, is_plain_class

_MODULE = "tests"


def main(settings: dict[str, Any]) -> NoReturn:
    confine(settings)
    with os.fdopen(settings["job"]) as file:
        job = json.load(file)
    Tester(Channel(), job).run()


class Tester:
    """Runs a job, whose keys `sandbox.run` describes."""

    def __init__(self, channel: Channel, job: dict[str, Any]) -> None:
        self._channel, self._job = channel, job
        self._remotes: dict[int, Remote] = {}
        self._requests = self._lines = 0
        self._has_acted = False  # Whether the program has returned, changed or raised anything.
        self._scope = vars(sys.modules.setdefault(_MODULE, type(sys)(_MODULE)))
        self._classes: dict[str, type] = {}
        self._positions: dict[int, tuple[types.CodeType, list[Any]]] = {}
        self._in_place = {(f"<test {number}>", *end) for number, *end in job.get("in_place", ())}
        # Before the clock starts: a long suite takes a while to compile, and NumPy to import.
        sources = [job["setup"], *job["tests"]]
        if "numpy" in (text := "\n".join([job["preamble"], *sources])):
            with contextlib.suppress(ImportError):
                guard_numpy(testing="testing" in text)
            sources = [with_guarded_all(source) if "all(" in source else source for source in sources]
            self._scope["__equal__"] = equal
        self._setup, *self._tests = (compile(code, f"<test {number}>", "exec") for number, code in enumerate(sources))
        if channel.receive() != "started":
            raise RuntimeError("the program's side did not start")
        self._report = os.dup(2)
        os.dup2(1, 2)
        os.write(self._report, b"ready\n")

    def run(self) -> NoReturn:
        if self._job.get("script"):
            self.finish(failures=self._first_failure(self._script_cases()))
        self._load()
        random.seed(0)
        failures = self._statements()
        if not failures and self._job.get("cases"):
            failures = self._first_failure(self._function_cases())
        if not failures and self._remotes and self._requests == 1:
            self.finish(broken="they never call the program")
        if not failures and self._remotes and not self._has_acted:
            self.finish(broken="they pass a program that returns nothing and changes nothing")
        self.finish(failures=failures)

    def finish(self, **report: Any) -> NoReturn:
        """Exits at once, so that no `except` in a test can turn a stopped program into a pass."""
        with os.fdopen(self._report, "w") as file:
            json.dump(report | ({"lines": self._lines} if self._job.get("counts_lines") else {}), file)
        os._exit(0)

    def _load(self) -> None:
        try:
            exec(self._job["preamble"], self._scope)
        except Exception as error:
            self.finish(broken=f"the code before the tests raised {error!r}")
        self._classes = {name: kind for name, kind in self._scope.items() if _is_defined_here(kind)}
        entry = self._job.get("entry")
        # A `from collections import *` gives the tests names that could not be known from their text.
        names = [name for name in self._job["names"] if name == entry or name not in self._scope]
        alternatives = ["Solution"] if self._job.get("cases") and not self._tests else []
        try:
            defined = self.ask("load", self._job["program"], [*names, *alternatives])
            missing = [name for name in names if name not in defined]
            if missing and not any(name in defined for name in alternatives):
                self.finish(missing=missing)
            self._scope |= {name: defined[name] for name in [*names, *alternatives] if name in defined}
        except Exception as error:
            # The program has seen no test yet, so what it says is safe to repeat.
            self.finish(failures=[{"test": 0, **_origin(error), "message": str(error)[:200]}])

    def _statements(self) -> list[dict[str, Any]]:
        failures = []
        for number, test in enumerate(self._tests, 1):
            try:
                if number == 1:
                    exec(self._setup, self._scope)
                exec(test, self._scope)
            except BaseException as error:
                if isinstance(error, ImportError) and not _origin(error):
                    self.finish(broken=f"a test raised {error!r}, and the sandbox has no package but NumPy")
                failures.append({"test": number, **_origin(error)})
        return failures

    def _first_failure(self, passes: Iterator[bool]) -> list[dict[str, Any]]:
        """Cases are many, so the first that fails ends them."""
        number = len(self._tests) + 1
        try:
            for passed in passes:
                if not passed:
                    return [{"test": number, "stops": True}]
                number += 1
        except Exception as error:
            return [{"test": number, "stops": True, **_origin(error)}]
        return []

    def _script_cases(self) -> Iterator[bool]:
        cases = self._job["cases"]
        decimals = has_decimals(expected for _, expected in cases)
        with self._stopping():
            self._channel.send([self._job["program"][-1], self._job["output_bytes"]])
        for given, expected in cases:
            reply = self._exchange(given, "run")
            if "printed" not in reply:
                self.finish(stopped="output" if "too_long" in reply else "exit")
            yield same_output(reply["printed"], expected, decimals)

    def _function_cases(self) -> Iterator[bool]:
        entry, method = self._job["entry"], self._job["method"]
        if entry not in self._scope:  # Published cases name a function, and take LeetCode's class in its place.
            entry, method = "Solution", entry
        reference = self._reference() if self._job["reference"] else None
        is_tested = False
        for given, written in self._job["cases"]:
            case = self._solved(reference, given) if reference else (self._arguments(given), json.loads(written))
            if case is None:  # The input is outside what the reference handles, so nothing is expected.
                yield True
                continue
            function, is_tested = getattr(self._scope[entry](), method) if method else self._scope[entry], True
            yield same_value(function(*case[0]), case[1], self._job["tolerance"])
        if not is_tested:
            self.finish(broken="the reference solution fails on every input")

    def _arguments(self, given: str) -> Any:
        return json.loads(given, object_hook=_number_keys if self._job["number_keys"] else None)

    def _solved(self, reference: Callable[..., Any], given: str) -> tuple[Any, Any] | None:
        """The arguments and the reference's result. JSON has no tuples, so they are tried where lists fail."""
        for restore in (list, _with_inner_tuples, _with_tuples):
            try:
                return restore(self._arguments(given)), reference(*restore(self._arguments(given)))
            except MemoryError:
                self.finish(broken="the reference solution ran out of memory")
            except Exception:
                continue
        return None

    def _reference(self) -> Any:
        scope: dict[str, Any] = {}
        try:
            exec(self._job["reference"], scope)
            function = scope[self._job["entry"]]
            return getattr(function(), self._job["method"]) if self._job["method"] else function
        except Exception as error:
            self.finish(broken=f"the reference solution raised {error!r}")

    def ask(self, action: str, /, *arguments: Any, **keywords: Any) -> Any:
        """Has the program's side do `action`. Only a test that looks for a change in place sees changed arguments."""
        caller = sys._getframe(2)  # The test, which called a method of `Remote`.
        in_place = action == "call" and self._is_in_place(caller)
        encoder = Encoder(self._refer, self._is_node)
        request = {"action": action, "arguments": encoder.value((arguments, keywords)), "nodes": encoder.table()}
        self._requests += 1
        had_acted, self._has_acted = self._has_acted, True  # It stays so if the program raises an exception.
        reply = self._exchange(request | {"classes": list(self._classes), "in_place": in_place}, action)
        with self._stopping():
            is_object = isinstance(reply["value"], list) and reply["value"][0] == "object"
            is_result = action != "load" and reply["value"] is not None and not (is_object and self._job.get("method"))
            self._has_acted = had_acted or in_place or is_result  # `Solution()` and its method are no results.
            # The test's nodes keep their identity, unless that would show it a change.
            is_unchanged = reply["nodes"][: len(encoder.nodes)] == request["nodes"]
            kept = encoder.nodes if in_place or is_unchanged else ()
            decoder = Decoder(self._find, self._classes, reply["nodes"], kept)
            if in_place and reply["arguments"] != request["arguments"]:
                _copy_changes((arguments, keywords), decoder.value(reply["arguments"]))
            return decoder.value(reply["value"])

    def _is_in_place(self, frame: types.FrameType) -> bool:
        """A line may hold several calls, so a call is known by where it ends."""
        code = frame.f_code
        if not (self._in_place and code.co_filename.startswith("<test ")):
            return False
        if id(code) not in self._positions:  # To hash the code would be to hash all of a suite's constants.
            self._positions[id(code)] = code, list(code.co_positions())
        _, line, _, column = self._positions[id(code)][1][frame.f_lasti // 2]
        return (code.co_filename, line, column) in self._in_place

    def _exchange(self, request: Any, action: str) -> dict[str, Any]:
        """The reply to a request. Raises the program's exception, if that is the reply."""
        with self._stopping():
            self._channel.send(request)
            reply = dict(self._channel.receive())
            self._lines += max(int(reply.get("lines", 0)), 0)
            if "raised" not in reply:
                return reply
            error = _rebuild(reply, action)
        if isinstance(error, MemoryError):
            self.finish(stopped="memory")
        raise error

    @contextlib.contextmanager
    def _stopping(self) -> Iterator[None]:
        """Whatever goes wrong with a message is the program's doing."""
        try:
            yield
        except MemoryError:
            self.finish(stopped="memory")
        except Exception:
            self.finish(stopped="exit")

    def _is_node(self, value: Any) -> bool:
        """The program's side has the classes of the preamble. Of one that a test defines, it gets no methods."""
        kind = type(value)
        if _is_defined_here(kind) and all(name.startswith("__") for name in dir(kind)) and not callable(value):
            self._classes[kind.__name__] = kind
        return self._classes.get(kind.__name__) is kind

    def _refer(self, value: Any) -> int:
        if not isinstance(value, Remote):
            self.finish(broken=f"a test passes a {type(value).__name__} to the program, and only data can cross")
        return value._number

    def _find(self, number: int) -> "Remote":
        return self._remotes.setdefault(number, Remote(self, number))


def _is_defined_here(kind: Any) -> bool:
    return is_plain_class(kind) and kind.__module__ == _MODULE


def _number_keys(mapping: dict[str, Any]) -> dict[Any, Any]:
    try:
        numbered = {int(key): value for key, value in mapping.items()}
    except ValueError:
        return mapping
    return numbered if list(map(str, numbered)) == list(mapping) else mapping


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _with_inner_tuples(arguments: list[Any]) -> list[Any]:
    return [list(_with_tuples(value)) if isinstance(value, list) else value for value in arguments]


def _rebuild(reply: dict[str, Any], action: str) -> Exception:
    """The program's exception as its nearest built-in class, for tests that expect one."""
    kind = vars(builtins)[reply["raised"]]
    # A stray StopIteration would end a test's loop early and in silence.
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
    numpy = sys.modules.get("numpy")
    for old, new in pairs:
        if isinstance(old, list | bytearray | collections.deque):
            old.clear()
            old.extend(new)
        elif isinstance(old, dict | set):
            old.clear()
            old.update(new)
        elif numpy and isinstance(old, numpy.ndarray) and old.flags.writeable:
            old[...] = new


def _forward(action: str) -> Callable[..., Any]:
    return lambda self, /, *arguments, **keywords: self._tester.ask(action, self, *arguments, **keywords)


class Remote:
    """An object of the program. It has no say in comparisons: it equals only itself."""

    _tester: Tester
    _number: int

    def __init__(self, tester: Tester, number: int) -> None:
        vars(self).update(_tester=tester, _number=number)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__array"):  # NumPy would read this side's memory, at an address of the program's choice.
            raise AttributeError(name)
        return self._tester.ask("getattr", self, name)

    __call__ = _forward("call")
    __setattr__ = _forward("setattr")
    __getitem__ = _forward("getitem")
    __bool__ = _forward("bool")
    __len__ = _forward("len")
    __iter__ = _forward("iter")
    __next__ = _forward("next")
    __str__ = _forward("str")
