"""Frozen dataclasses as checked groups of config keys."""

import ast
import contextlib
import dataclasses
import json
import math
import numbers
import os
import re
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from jaxreflect.errors import UserError, unknown

T = TypeVar("T")

_WORDS = {"true": True, "1": True, "false": False, "0": False}


def option(default: T, doc: str, *, low: float | None = None, high: float | None = None, formerly: Any = ...) -> T:
    """A dataclass field with its documentation and its inclusive bounds.

    `formerly` is for a default that has been corrected: the earlier default, or for a new option the value that gives
    the earlier behaviour. A run that was stored with that value, or without the option, keeps it.
    """
    metadata = {"doc": doc, "low": low, "high": high}
    return _field(default, metadata | ({} if formerly is ... else {"formerly": formerly}))


def pattern(default: T, doc: str) -> T:
    """An `option` that holds a regular expression."""
    return _field(default, {"doc": doc, "low": None, "high": None, "is_pattern": True})


def corrected(default: T, *, formerly: T) -> T:
    """A subclass's default for an inherited option, with `formerly` as in `option`."""
    return _field(default, {"formerly": formerly})


def former_defaults(cls: type, prefix: str = "") -> dict[str, Any]:
    """The value of `formerly` for each key of a group that has one, by dotted key."""
    found: dict[str, Any] = {}
    for field in dataclasses.fields(cls):
        if isinstance(field.default_factory, type) and dataclasses.is_dataclass(field.default_factory):
            found |= former_defaults(field.default_factory, f"{prefix}{field.name}.")
        elif "formerly" in (metadata := _metadata(cls, field.name)):
            found[prefix + field.name] = metadata["formerly"]
    return found


def _field(default: T, metadata: Mapping[str, Any]) -> T:
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)  # type: ignore[return-value]
    return dataclasses.field(default=default, metadata=metadata)


def build(cls: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """Makes `cls` from plain values or command-line text, naming the key of whatever does not fit."""
    fields = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
    hints = typing.get_type_hints(cls)
    checked = {}
    for name, value in values.items():
        key = prefix + name
        if name not in fields:
            raise unknown("config key", key, [prefix + known for known in fields])
        if dataclasses.is_dataclass(hints[name]):
            checked[name] = _build_section(hints[name], value, key)
            continue
        if isinstance(value, str | None) and _metadata(cls, name).get("verbatim"):
            value = _verbatim(value)
        try:
            checked[name] = _convert(value, hints[name])
        except (ValueError, KeyError, OverflowError):
            raise UserError(f"{key} must be {_describe(hints[name])}, not {value!r}.") from None
        _check_bounds(key, checked[name], _metadata(cls, name))
    return cls(**checked)


def _build_section(cls: Any, value: Any, key: str) -> Any:
    if isinstance(value, cls):
        return value
    if not isinstance(value, Mapping):
        example = dataclasses.fields(cls)[0].name
        raise UserError(f"{key} is a group of keys. Set one of them, such as {key}.{example}.")
    return build(cls, value, key + ".")


def _metadata(cls: type, name: str) -> Mapping[str, Any]:
    """A subclass that only changes a default keeps the documentation, bounds and former default of its base."""
    found: dict[str, Any] = {}
    for base in cls.__mro__:
        if (field := getattr(base, "__dataclass_fields__", {}).get(name)) and "doc" not in found:
            found = {**field.metadata, **found}
    return found


def _verbatim(text: str | None) -> list[str]:
    """For strings in which commas, spaces and quotes count: a written list of them, or else one as it stands."""
    if not text or text == "None":
        return []
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            items = parse(text) if text.startswith(("[", "(")) else None
            if isinstance(items, list | tuple) and all(isinstance(item, str) for item in items):
                return list(items)
    return [text]


def _check_bounds(key: str, value: Any, metadata: Mapping[str, Any]) -> None:
    if value is not None and metadata.get("is_pattern"):
        try:
            re.compile(value)
        except re.error as error:
            raise UserError(f"{key} is no regular expression: {error}.") from None
    low, high = metadata.get("low"), metadata.get("high")
    if value is not None and low is not None and value < low:
        raise UserError(f"{key} must be at least {low}, not {value}.")
    if value is not None and high is not None and value > high:
        raise UserError(f"{key} must be at most {high}, not {value}.")


def _convert(value: Any, kind: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):  # Only `X | None` is supported.
        return None if value in (None, "None", "none", "null") else _convert(value, arguments[0])
    if origin is Literal and value in arguments:
        return value
    if origin is tuple:
        if isinstance(value, str):
            value = [item.strip(" '\"") for item in value.strip("()[]").split(",") if item.strip()]
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(item, arguments[0]) for item in items)
    if origin is dict:
        value = json.loads(value) if isinstance(value, str) else value
        if isinstance(value, Mapping):
            return {name: _json_or_text(item) for name, item in value.items()}
    if kind is bool:
        return _WORDS[str(value).lower()]
    if kind in (int, float) and isinstance(value, str | numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and kind(number) == number:
            return kind(number)
    if kind is str and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if kind is Any:
        return value
    raise ValueError(value)


def _json_or_text(value: Any) -> Any:
    """Types a free-form entry, so that `enable_thinking=False` is not the true string 'False'."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return value


def _describe(kind: Any) -> str:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return f"{_describe(arguments[0])} or None"
    if origin is Literal:
        return "one of " + ", ".join(map(str, arguments))
    if origin is tuple:
        return f"a list, each entry {_describe(arguments[0])}"
    if kind is Any:
        return "anything"
    names = {bool: "true or false", int: "a whole number", float: "a number", str: "text", dict: "a mapping"}
    return names.get(origin or kind, f"a supported type (not {kind})")


def _values(kind: Any, metadata: Mapping[str, Any]) -> str:
    low, high = metadata.get("low"), metadata.get("high")
    limits = {"at least": low, "at most": high}
    bounds = " and ".join(f"{words} {limit}" for words, limit in limits.items() if limit is not None)
    return f"{_describe(kind)} ({bounds})" if bounds else _describe(kind)


def _default(field: dataclasses.Field[Any]) -> Any:
    value = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return dataclasses.asdict(value) if dataclasses.is_dataclass(value) and not isinstance(value, type) else value


def describe(cls: type, prefix: str = "") -> dict[str, dict[str, Any]]:
    """Each key of a group, with its default, its documentation, and in words the values that it takes."""
    hints = typing.get_type_hints(cls)
    return {
        prefix + field.name: {
            "default": _default(field),
            "doc": _metadata(cls, field.name).get("doc", ""),
            "values": _values(hints[field.name], _metadata(cls, field.name)),
        }
        for field in dataclasses.fields(cls)
    }
