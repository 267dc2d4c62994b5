"""The verifier `tool_call`: the right functions with the right arguments, by the rules of BFCL."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxreflect.errors import UserError
from jaxreflect.tasks.graders.calls import Call, Reading, read_all
from jaxreflect.tasks.graders.reply import after_thinking
from jaxreflect.tasks.graders.sandbox import SandboxConfig
from jaxreflect.tasks.graders.strings import needs_answer
from jaxreflect.tasks.problem import ExpectedCalls, Problem, Verdict

Schema = Mapping[str, Any]
_EXAMPLE = '{"name": "function", "arguments": {"argument": "value"}}'
_NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:(?<![\w.])\.)?\d+(?:\.\d+)*")
_FORMULA = re.compile(r"[*^+=]|(?<![a-z])[a-z] ?[-/] ?(?:\d|[a-z](?![a-z]))|\d ?[-/] ?[a-z](?![a-z])|^\d+/\d+$")
_ADDRESS = re.compile(r"^[~.*]?[/.][a-z]|://|\w@\w|^[\w/-]*[a-z]\.[a-z]{2,4}$")
_OUTER_SIGN = re.compile(r"^[-/]|[-/]$")


class Expected(NamedTuple):
    """A call with the accepted values of each argument. A `literal` one has one value each, which must be equal."""

    name: str
    accepted: Mapping[str, Sequence[Any]]
    literal: bool


def check(problem: Problem, sandbox: SandboxConfig) -> None:
    if not isinstance(problem.target, ExpectedCalls):
        needs_answer("tool_call")(problem, sandbox)
        reading = _read(problem.answer or "", _schemas(problem))
        if not reading.calls:
            raise UserError(f"The answer of {problem.id} is not a function call. Write it as {_EXAMPLE}.")
        if reading.has_unread:
            raise UserError(f"The answer of {problem.id} has a call that cannot be read. Write each as {_EXAMPLE}.")


def grade(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    expected, schemas = _expected(problem), _schemas(problem)
    any_call = isinstance(problem.target, ExpectedCalls) and problem.target.any_call
    calls, has_unread, has_data = _read(after_thinking(text), schemas, [call.name for call in expected])
    answer = "\n".join(sorted(_written(list(call)) for call in calls)) or None
    if (expected or any_call) and not calls:
        return Verdict(0.0, f"The reply has no readable function call. Write one as {_EXAMPLE}.")
    if has_unread or (calls and has_data):
        return Verdict(0.0, f"A part of the reply looks like a call, but is no readable one. Write each as {_EXAMPLE}.")
    if unknown := [call.name for call in calls if schemas and call.name not in schemas]:
        return Verdict(0.0, f"There is no function {unknown[0]}.", answer)
    if fault := _schema_fault(calls, schemas) if any_call else _fault(calls, expected, schemas):
        return Verdict(0.0, fault, answer)
    if not after_thinking(text).strip():
        return Verdict(0.0, "The reply is empty.")
    return Verdict(1.0, "Correct.", answer)


def _schemas(problem: Problem) -> dict[str, Schema]:
    tools = (tool.get("function", tool) for tool in problem.tools)
    return {tool["name"]: tool.get("parameters") or {} for tool in tools}


def _expected(problem: Problem) -> list[Expected]:
    if isinstance(problem.target, ExpectedCalls):
        return [Expected(name, accepted, False) for call in problem.target.calls for name, accepted in call.items()]
    calls = _read(problem.answer or "", _schemas(problem)).calls
    return [Expected(name, {key: [value] for key, value in arguments.items()}, True) for name, arguments in calls]


def _read(text: str, schemas: Mapping[str, Schema], others: Sequence[str] = ()) -> Reading:
    # Some APIs allow no dot in a name, so models learn to write math_factorial for math.factorial.
    known = [*schemas, *others]
    names = {name.replace(".", "_"): name for name in known} | {name: name for name in known}
    parameters = {alias: list(schemas.get(name, {}).get("properties", ())) for alias, name in names.items()}
    reading = read_all(text, parameters)
    return reading._replace(calls=[Call(names.get(name, name), arguments) for name, arguments in reading.calls])


def _schema_fault(calls: list[Call], schemas: Mapping[str, Schema]) -> str | None:
    for name, arguments in calls:
        schema = schemas.get(name, {})
        if unknown := [key for key in arguments if key not in schema.get("properties", ())]:
            return f"{name} should not be given {unknown[0]}."
        if missing := [key for key in schema.get("required", ()) if key not in arguments]:
            return f"The call of {name} lacks the argument {missing[0]}."
    return None


def _fault(calls: list[Call], expected: list[Expected], schemas: Mapping[str, Schema]) -> str | None:
    """What is wrong, in words that repeat only the reply and the schemas."""
    if len(calls) != len(expected):
        return f"The reply makes too {'many' if len(calls) > len(expected) else 'few'} calls."
    faults = [[_call_fault(call, wanted, schemas.get(call.name, {})) for wanted in expected] for call in calls]
    partners: dict[int, int] = {}

    def pair(call: int, tried: set[int]) -> bool:
        """Calls may come in any order. One that fits several places gives way to one that fits only its own."""
        for place, fault in enumerate(faults[call]):
            if fault is None and place not in tried:
                tried.add(place)
                if place not in partners or pair(partners[place], tried):
                    partners[place] = call
                    return True
        return False

    for index, call in enumerate(calls):
        if not pair(index, set()):
            if None in faults[index]:
                return f"The reply repeats a call of {call.name}."
            named = [fault for fault, want in zip(faults[index], expected, strict=True) if want.name == call.name]
            return (named or faults[index])[0]
    return None


def _call_fault(call: Call, expected: Expected, schema: Schema) -> str | None:
    if call.name != expected.name:
        return f"{call.name} is not the right function here."
    for key, value in call.arguments.items():
        if key not in expected.accepted:
            return f"{call.name} should not be given {key}."
        accepted = expected.accepted[key]
        if expected.literal:
            fits = _written(value) == _written(accepted[0])
        else:
            fits = any(_matches(value, option, schema.get("properties", {}).get(key, {})) for option in accepted)
        if not fits:
            return f"The argument {key} of {call.name} has the wrong value or type."
    for key, accepted in expected.accepted.items():
        if key not in call.arguments and (expected.literal or "" not in accepted):
            missing = f"the argument {key}" if key in schema.get("required", ()) else "an argument that the task gives"
            return f"The call of {call.name} lacks {missing}."
    return None


def _matches(value: Any, option: Any, schema: Schema) -> bool:
    if isinstance(option, str):
        if option == "":  # This marks an optional argument, and is a value only of one that is text.
            return value == "" and schema.get("type", "string") == "string"
        return isinstance(value, str) and _same_text(value, option)
    if isinstance(option, Mapping):  # Its values are lists of accepted values again.
        options = {key: item if isinstance(item, list | tuple) else [item] for key, item in option.items()}
        return isinstance(value, dict) and not _call_fault(Call("", value), Expected("", options, False), schema)
    if isinstance(option, list | tuple):
        same_length = isinstance(value, list) and len(value) == len(option)
        return same_length and all(_matches(*pair, schema.get("items", {})) for pair in zip(value, option, strict=True))
    if isinstance(value, float) and schema.get("type") == "integer":
        return False
    return _written(value) == _written(option)


def _written(value: Any) -> str:
    """JSON that equal values share. 1.0 is 1, but true is not."""
    return json.dumps(_whole_numbers(value), sort_keys=True)


def _same_text(text: str, option: str) -> bool:
    """BFCL ignores case, spaces and `,./-_*^`, so that "April 1, 2024" is "april 1 2024".

    Here a number keeps its sign and its point, and a formula its operators: "-1.5" is not "15", nor "x-2" "x^2".
    A path or an address keeps all of its signs.
    """
    if _ADDRESS.search(option.lower()):
        return text.lower().strip() == option.lower().strip()
    is_formula = _FORMULA.search(option.lower())

    def standard(written: str) -> tuple[str, list[str]]:
        written = re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", written).lower().replace("'", '"')
        if is_formula:
            written = written.replace(" ", "").replace("**", "^")
        bare = re.sub(r"[_*]|[,.]$" if is_formula else r"[ ,./\-_]", "", written) or written
        return bare, _NUMBER.findall(written) + _OUTER_SIGN.findall(written.strip())

    return standard(text) == standard(option)


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
