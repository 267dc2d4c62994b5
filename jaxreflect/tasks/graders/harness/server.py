"""The program's side: it loads the program as a module and calls into it, or runs it as a script on each input."""

import ast
import atexit
import contextlib
import gc
import json
import operator
import os
import sys
import types
from collections.abc import Callable
from typing import Any, NoReturn

from jaxreflect.tasks.graders.harness.limits import confine
from jaxreflect.tasks.graders.harness.wire import Channel, Decoder, Encoder, is_plain_class

_FILE = "<program>"
_executed: list[int] = []  # If lines are being counted: the one number of those that have not been reported yet.


def main(settings: dict[str, Any]) -> NoReturn:
    confine(settings)
    channel = Channel()
    os.dup2(2, 1)
    if settings["counts_lines"]:
        _count_lines()
    channel.send("started")
    with contextlib.suppress(EOFError):  # The tests are over. A traceback would pass for the program's output.
        if settings["script"]:
            _serve_script(channel)
        else:
            Module().serve(channel)
    os._exit(0)


def _count_lines() -> None:
    import threading  # Only here, since it would slow the start of every other program.

    def on_event(frame: types.FrameType, event: str, argument: Any) -> Any:
        _executed[0] += event == "line"
        return on_event

    def on_call(frame: types.FrameType, event: str, argument: Any) -> Any:
        """Code that the program gives to `exec` counts too. Libraries and this harness do not."""
        is_library = frame.f_code.co_filename.startswith(("/", "<frozen"))
        return None if is_library or id(frame.f_globals) in harness else on_event

    def keep_counting(event: str, arguments: Any) -> None:
        if event == "sys.settrace" and sys.gettrace():  # A new thread has none yet, and is being given ours.
            raise RuntimeError("the count of lines cannot be switched off")

    harness = {id(vars(module)) for name, module in sys.modules.items() if name.startswith("jaxreflect")}
    _executed.append(0)
    threading.settrace(on_call)
    sys.settrace(on_call)
    sys.addaudithook(keep_counting)


def _new_lines() -> dict[str, int]:
    if not _executed:
        return {}
    count, _executed[0] = _executed[0], 0
    return {"lines": count}


class Module:
    def __init__(self) -> None:
        sys.modules["program"] = types.ModuleType("program")
        self._scope = vars(sys.modules["program"])
        self._objects: dict[int, Any] = {}
        self._classes: dict[str, type] = {}

    def serve(self, channel: Channel) -> NoReturn:
        actions: dict[str, Callable[..., Any]] = {"load": self._load, "call": operator.call}
        actions |= {
            action.__name__: action for action in (getattr, setattr, operator.getitem, bool, len, iter, next, str)
        }
        process = os.getpid()
        while True:
            request = channel.receive()
            try:
                reply = self._answer(actions[request["action"]], request)
            except SystemExit:
                os._exit(0)
            except BaseException as error:
                reply = _describe(error)
            if os.getpid() != process:  # A forked child has returned here too.
                os._exit(0)
            channel.send(reply | _new_lines())

    def _answer(self, action: Callable[..., Any], request: dict[str, Any]) -> dict[str, Any]:
        for name in {name for name, _ in request["nodes"]} - self._classes.keys():
            known = self._scope.get(name)
            self._classes[name] = known if is_plain_class(known) else type(name, (), {})  # type: ignore[assignment]
        decoder = Decoder(self._objects.__getitem__, self._classes, request["nodes"])
        arguments, keywords = decoder.value(request["arguments"])
        result = action(*arguments, **keywords)

        def is_node(value: Any) -> bool:
            return type(value).__name__ in request["classes"] and is_plain_class(type(value))

        encoder = Encoder(self._refer, is_node, decoder.nodes)
        reply = {"value": encoder.value(result)}
        if request["in_place"]:
            reply["arguments"] = encoder.value((arguments, keywords))
        return reply | {"nodes": encoder.table()}

    def _refer(self, value: Any) -> int:
        self._objects[id(value)] = value
        return id(value)

    def _load(self, sources: list[str], names: list[str]) -> dict[str, Any]:
        for source in sources:
            exec(compile(source, _FILE if source is sources[-1] else "<prefix>", "exec"), self._scope)
        return {name: self._scope[name] for name in names if name in self._scope}


def _serve_script(channel: Channel) -> NoReturn:
    """Each input gets a fork of this process, which costs far less than a new interpreter."""
    source, most_bytes = channel.receive()
    code = compile(source, _FILE, "exec")
    _import_ahead(source)
    gc.freeze()  # or each fork would copy every object's page when it collects
    while True:
        given = _input_file(channel.receive())
        (printed, prints), (raised, raises) = os.pipe(), os.pipe()
        if (child := os.fork()) == 0:
            channel.close()
            _run_script(code, given, prints, raises)
        for descriptor in (given, prints, raises):
            os.close(descriptor)
        with os.fdopen(printed, "rb") as output, os.fdopen(raised, "rb") as error:
            if len(content := output.read(most_bytes + 1)) > most_bytes:
                channel.send({"too_long": True})
            elif os.waitpid(child, 0)[1]:
                channel.send(json.loads(error.read() or '{"crashed": true}'))
            else:
                counted = json.loads(error.read() or "{}") if _executed else {}
                channel.send({**counted, "printed": content.decode(errors="replace")})


def _import_ahead(source: str) -> None:
    """NumPy takes longer to import than most tests take to run."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            with contextlib.suppress(Exception):  # The program will meet the error itself.
                exec(ast.unparse(node), {})


def _input_file(text: str) -> int:
    """A file and not a pipe, since fast readers ask for the size of standard input."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("input")
    else:
        import tempfile

        descriptor, _ = tempfile.mkstemp()
    with os.fdopen(descriptor, "wb", closefd=False) as file:
        file.write(text.encode(errors="replace"))
    os.lseek(descriptor, 0, os.SEEK_SET)
    return descriptor


def _run_script(code: types.CodeType, given: int, prints: int, raises: int) -> NoReturn:
    """Ends as Python does, which waits for threads, runs `atexit` and flushes files."""
    for standard, descriptor in enumerate((given, prints, os.open(os.devnull, os.O_WRONLY))):
        os.dup2(descriptor, standard)
    vars(sys).update(dict.fromkeys(["stdin", "__stdin__"], os.fdopen(0, closefd=False)))
    vars(sys).update(dict.fromkeys(["stdout", "__stdout__"], os.fdopen(1, "w", closefd=False)))
    sys.modules["__main__"] = types.ModuleType("__main__")
    if _executed:
        atexit.register(lambda: os.write(raises, json.dumps(_new_lines()).encode()))
    try:
        exec(code, vars(sys.modules["__main__"]))
    except Exception as error:
        os.write(raises, json.dumps(_describe(error)).encode())
        os._exit(1)
    sys.exit(0)


def _describe(error: BaseException) -> dict[str, Any]:
    line, trace = None, error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename == _FILE:
            line = trace.tb_lineno
        trace = trace.tb_next
    kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    return {"raised": kind.__name__, "message": str(error)[:200], "line": line}
