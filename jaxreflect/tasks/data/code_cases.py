"""Test cases, in the forms in which APPS, TACO, CodeContests, LiveCodeBench and their relatives keep them."""

import base64
import json
import pickletools
import re
import zlib
from typing import Any

from jaxreflect.tasks.data import limits
from jaxreflect.tasks.data.records import Record
from jaxreflect.tasks.problem import Cases

_PACKED = re.compile(r"eJ[A-Za-z0-9+/]+=*")  # zlib's header, in base 64
_UNPACKED_BYTES = 16 * limits.ROW_SIZE
_LEETCODE_TOLERANCE = 1e-5  # It gives its floats to five places.
_SUITES = ("test_cases", "functional")  # Keys under which an object holds its tests.
_INPUTS, _OUTPUTS = ("input", "inputs", "stdin"), ("output", "outputs", "stdout", "expected_output", "expected")

Pair = tuple[Any, Any]


def unpacked(record: Record, column: str) -> Any:
    """A column's tests. LiveCodeBench's private ones are JSON that was pickled, compressed and put in base 64."""
    value = record.get(column)
    if isinstance(value, str) and column == "private_test_cases" and _PACKED.fullmatch(value):
        try:
            pickled = zlib.decompressobj().decompress(base64.b64decode(value), _UNPACKED_BYTES)
            # Loading a pickle can run code, so only its one string is taken out.
            (value,) = [argument for _, argument, _ in pickletools.genops(pickled) if isinstance(argument, str)]
        except (ValueError, zlib.error):
            raise record.error(
                f"{column!r} is not JSON text packed as in LiveCodeBench, or is over {_UNPACKED_BYTES >> 20} MiB."
            ) from None
    value = record.unpacked(value)
    inner = [key for key in _SUITES if key in value] if isinstance(value, dict) else []
    return record.unpacked(value[inner[0]]) if inner else value


def pairs(value: Any) -> list[Pair] | None:
    """Each input with its output, from a list of objects or an object of lists. None if `value` is neither."""
    if isinstance(value, list):
        found = [pair for item in value if (pair := _pair(item))]
        return found if len(found) == len(value) else None
    match _pair(value):
        case (list(inputs), list(outputs)) if len(inputs) == len(outputs):
            return list(zip(inputs, outputs, strict=True))
    return None


def _pair(value: Any) -> Pair | None:
    if not isinstance(value, dict):
        return None
    found = [value[key] for keys in (_INPUTS, _OUTPUTS) for key in [key for key in keys if key in value][:1]]
    return (found[0], found[1]) if len(found) == 2 else None


def function_name(value: Any) -> str | None:
    """The function that the cases in `value` call, if they say."""
    first = value[0] if isinstance(value, list) and value else value
    if not isinstance(first, dict):
        return None
    name = first.get("fn_name") or first.get("func_name") or function_name(first.get("metadata"))
    return name if isinstance(name, str) else None


def are_calls(value: Any) -> bool:
    """Whether the cases in `value` say that they are a function's, and so not a script's."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and (first.get("testtype") or first.get("type")) in ("functional", "function_call")


def for_script(record: Record, found: list[Pair]) -> Cases:
    def text(value: Any) -> str:
        lines = value if isinstance(value, list) else [value]
        if not all(type(line) in (str, int, float) for line in lines):
            raise record.error(
                "a test's input and output must be text. If they are a function's arguments and result, "
                "name the function in a column 'entry_point'."
            )
        return "\n".join(map(str, lines))

    return Cases([text(given) for given, _ in found], [text(expected) for _, expected in found])


def for_function(record: Record, found: list[Pair], *, as_in_apps: bool, starter: str) -> Cases:
    """An input is a list of arguments, or text with one argument on each line. In that case the output is text too."""
    if all(isinstance(given, list) for given, _ in found):
        inputs, outputs = [given for given, _ in found], [expected for _, expected in found]
        if as_in_apps and _are_wrapped(outputs, starter):
            outputs = [expected for (expected,) in outputs]
    else:
        as_in_apps = False
        try:
            inputs = [[json.loads(line) for line in given.split("\n") if line.strip()] for given, _ in found]
            outputs = [json.loads(expected) if isinstance(expected, str) else expected for _, expected in found]
        except (ValueError, AttributeError, RecursionError):
            raise record.error(
                "a test of a function needs a list of arguments as its input. "
                "Or give one JSON value on each line of its input, and one as its output."
            ) from None
    tolerance = _LEETCODE_TOLERANCE if "class Solution" in starter else Cases.tolerance
    return Cases(written(record, inputs), written(record, outputs), tolerance=tolerance, number_keys=as_in_apps)


def written(record: Record, values: list[Any]) -> list[str]:
    try:
        return [json.dumps(value) for value in values]
    except (TypeError, ValueError) as error:
        raise record.error(f"a test has a value that JSON cannot hold ({error}).") from None


def _are_wrapped(outputs: list[Any], starter: str) -> bool:
    """Many of APPS's problems put each result in a list of one. A signature tells that from a result that is a list."""
    if not all(isinstance(expected, list) and len(expected) == 1 for expected in outputs):
        return False
    returned = starter.rpartition("->")[2].partition(":")[0] if "->" in starter else ""
    return max(map(_depth, outputs)) > returned.lower().count("list")


def _depth(value: Any) -> int:
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0
