"""Python functions as tools. A reply without a call is the final one, and goes to the run's verifier."""

import inspect
import json
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from jaxreflect import images, plugins
from jaxreflect.errors import UserError
from jaxreflect.tasks import content
from jaxreflect.tasks.environments.interface import Environment, Step
from jaxreflect.tasks.graders import sandbox
from jaxreflect.tasks.graders.calls import Call, find_calls
from jaxreflect.tasks.problem import Problem

Tool = str | Callable[..., Any]

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}


def python(code: str) -> str:
    """Runs a Python program, which can import only the standard library, and returns what it prints."""
    return run_python(code)[0]


def run_python(*sources: str) -> tuple[str, bool]:
    """What these print when they run in turn in the sandbox, with any error, and whether there was none."""
    program = ["__name__ = '__main__'", *sources]
    job = {"program": program, "preamble": "", "setup": "", "tests": [], "names": [], "output": True}
    report = sandbox.run(job, sandbox.SandboxConfig())
    faults = [f"{failure.get('raised', 'Error')}: {failure['message']}" for failure in report.get("failures", ())]
    faults += [f"The program was stopped ({report['stopped']})."] if "stopped" in report else []
    return "\n".join([report["output"].rstrip(), *faults]).strip(), not faults


def schema(function: Callable[..., Any]) -> dict[str, Any]:
    """From its name, docstring and annotations."""
    hints, parameters = typing.get_type_hints(function), inspect.signature(function).parameters
    kinds = {name: _TYPES.get(typing.get_origin(hints.get(name)) or hints.get(name, object)) for name in parameters}
    return {
        "name": function.__name__,
        "description": inspect.getdoc(function) or "",
        "parameters": {
            "type": "object",
            "properties": {name: {"type": kind} if kind else {} for name, kind in kinds.items()},
            "required": [name for name, own in parameters.items() if own.default is own.empty],
        },
    }


def _function(tool: Tool) -> Callable[..., Any]:
    if callable(tool):
        if not getattr(tool, "__name__", "").isidentifier():
            raise UserError("The model calls a tool by its name, which a lambda or a partial lacks. Write it with def.")
        return tool
    if tool == "python":
        if fault := sandbox.probe():
            raise UserError(f"The tool python runs model-written programs in bubblewrap, but {fault}.")
        return python
    if not (isinstance(tool, str) and plugins.is_plugin(tool)):
        raise UserError(f"env.options.functions takes python and file.py:function, not {tool!r}.")
    return plugins.load_object(tool)


class Tools(Environment):
    constants: ClassVar = ("functions",)
    uses_verifier: ClassVar[bool] = True

    def __init__(self, functions: Tool | Sequence[Tool] = "python", characters: int = 2000) -> None:
        if isinstance(functions, str):
            functions = [name.strip() for name in functions.split(",")]
        loaded = [_function(tool) for tool in (functions if isinstance(functions, Sequence) else [functions])]
        self.functions, self.characters = {function.__name__: function for function in loaded}, characters

    def tools(self) -> Sequence[Mapping[str, Any]]:
        return [schema(own) for own in self.functions.values()]

    def reset(self, seed: int, problem: Problem) -> Step:
        self.question = problem.question
        return Step("")

    def instructions(self, seat: int) -> str:
        return f"{self.rules}\n\n{self.question}".strip()

    def step(self, action: str) -> Step:
        calls = find_calls(action, {name: [*inspect.signature(own).parameters] for name, own in self.functions.items()})
        ends_as_a_call = action.rstrip("`. \n").endswith((")", "}", "]"))  # Not so "double(4) is 8".
        if "<tool_call>" not in action and not (ends_as_a_call and any(call.name in self.functions for call in calls)):
            return Step("", None, done=True)
        results = [self._result(call) for call in calls] or [("The call could not be read.", False)]
        text = "\n".join(images.cut(own, self.characters) for own, _ in results)
        return Step(text, valid=all(valid for _, valid in results), role="tool")

    def _result(self, call: Call) -> tuple[str, bool]:
        if call.name not in self.functions:
            return f"There is no tool {call.name}.", False
        try:
            result = self.functions[call.name](**call.arguments)
        except sandbox.StartError:
            raise
        except Exception as error:  # The model chose the arguments, so it is told.
            return f"{type(error).__name__}: {error}", False
        if content.has_images(result):
            return content.text_of(result), True
        return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str), True
