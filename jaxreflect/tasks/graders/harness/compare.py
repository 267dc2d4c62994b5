"""Whether a program's output, or a function's result, is the one that a test case expects."""

import ast
import importlib
import json
import math
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.([0-9]*))?|\.([0-9]+))(?:[eE][-+]?[0-9]+)?")
_DECIMAL = re.compile(r"(?<!\S)-?[0-9]++\.[0-9]++(?:[eE][-+]?[0-9]+)?(?!\S)")
_PLACES = 6  # Contests ask for real numbers to 1e-6, and print at least as many places.
_BROADCASTING = {
    "numpy": ("allclose", "isclose"),
    "numpy.testing": ("assert_allclose", "assert_almost_equal", "assert_array_almost_equal", "assert_array_equal"),
}


def has_decimals(outputs: Iterable[str]) -> bool:
    """Whether a problem's answers are real numbers. Otherwise `7.0` and `07` are not `7`."""
    return any("." in output and _DECIMAL.search(output) for output in outputs)


def same_output(printed: str, expected: str, decimals: bool) -> bool:
    """The same words on the same lines."""
    lines, wanted = printed.strip().split("\n"), expected.strip().split("\n")
    return len(lines) == len(wanted) and all(
        line == other or _same_words(line.split(), other.split(), decimals)
        for line, other in zip(lines, wanted, strict=True)
    )


def _same_words(words: list[str], wanted: list[str], decimals: bool) -> bool:
    return len(words) == len(wanted) and all(
        word == other or (decimals and _same_number(word, other)) for word, other in zip(words, wanted, strict=True)
    )


def _same_number(word: str, expected: str) -> bool:
    number = _NUMBER.fullmatch(expected)
    if not (number and _NUMBER.fullmatch(word) and math.isfinite(float(expected))):
        return False
    if word.lstrip("+-").isdigit() and expected.lstrip("+-").isdigit():
        return False
    is_rounded = len(number[1] or number[2] or "") >= _PLACES
    relative, absolute = (10**-_PLACES, 10**-_PLACES) if is_rounded else (1e-15, 1e-9)
    return math.isclose(float(word), float(expected), rel_tol=relative, abs_tol=absolute)


def same_value(value: Any, expected: Any, tolerance: float) -> bool:
    """Python's equality, but for what JSON cannot keep: tuples, the types of keys and a float's last digits."""
    value, expected = _plain(value), _plain(expected)
    if isinstance(expected, list):
        pairs = zip(value, expected, strict=True) if isinstance(value, list) and len(value) == len(expected) else None
        return pairs is not None and all(same_value(*pair, tolerance) for pair in pairs)
    if isinstance(expected, dict):
        same_keys = isinstance(value, dict) and value.keys() == expected.keys()
        return same_keys and all(same_value(value[key], item, tolerance) for key, item in expected.items())
    if isinstance(expected, float) and isinstance(value, int | float):
        both_nan = math.isnan(expected) and math.isnan(value)
        return both_nan or math.isclose(value, expected, rel_tol=1e-12, abs_tol=tolerance)
    return bool(value == expected)


def guard_numpy(*, testing: bool) -> None:
    """By broadcasting, `allclose([], 1.5)` is true, so an empty list would pass every such test of a number."""
    import numpy

    def guarded(compare: Callable[..., Any]) -> Callable[..., Any]:
        def strict(*arguments: Any, **keywords: Any) -> Any:
            assert len({numpy.size(side) == 0 for side in arguments[:2]}) < 2, "only one side is empty"
            shapes = {numpy.shape(side) for side in arguments[:2]} - {()}
            assert len(shapes) < 2 or compare.__name__ == "isclose", "the shapes differ"
            return compare(*arguments, **keywords)

        return strict

    for module, names in _BROADCASTING.items():
        if testing or module == "numpy":  # The other is slow to import.
            scope = vars(importlib.import_module(module))
            scope |= {name: guarded(scope[name]) for name in names}


def with_guarded_all(source: str) -> ast.Module:
    """`np.all(result == 3)` is true of an empty result too, so such equalities are given to `equal`."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(ast.Compare() as claim, "all") as method):
                method.value = _guarded(claim)
            case ast.Call(ast.Attribute(_, "all") | ast.Name("all"), [ast.Compare() as claim, *_]):
                node.args[0] = _guarded(claim)
    return ast.fix_missing_locations(tree)


def _guarded(claim: ast.Compare) -> ast.expr:
    """A part of an array, as in `result[mask]`, may rightly be empty."""
    if list(map(type, claim.ops)) != [ast.Eq] or any(isinstance(node, ast.Subscript) for node in ast.walk(claim)):
        return claim
    return ast.Call(ast.Name("__equal__", ast.Load()), [claim.left, *claim.comparators], [])


def equal(left: Any, right: Any) -> Any:
    import numpy

    if isinstance(result := left == right, numpy.ndarray) and not result.size:
        assert not (numpy.size(left) or numpy.size(right)), "only one side is empty"
    return result


def _plain(value: Any) -> Any:
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        return value.tolist()
    if isinstance(value, dict):
        keys = [json.dumps(key) if isinstance(key, int | float | None) else key for key in map(_plain_key, value)]
        return dict(zip(keys, value.values(), strict=True)) if len(set(keys)) == len(keys) else value
    return list(value) if isinstance(value, tuple) else value


def _plain_key(key: Any) -> Any:
    return key if isinstance(key, tuple) else _plain(key)
