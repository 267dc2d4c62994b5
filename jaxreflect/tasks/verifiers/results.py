"""Reads what a user's reward function returns."""

import contextlib
import math
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.tasks.problem import Mark, Verdict
from jaxreflect.tasks.verifiers.failures import Failure, Outcome

_FIELDS = ("score", "feedback", "pred", "marks")
_NO_NUMBER = (TypeError, ValueError, OverflowError, RuntimeError)  # The last is PyTorch's.


def read_row(result: Any) -> Outcome:
    """The result for one reply. As in verl, a tuple begins with the score."""
    return _read(result[0] if isinstance(result, tuple) and result else result)


def read_batch(result: Any, count: int) -> list[Outcome]:
    """The result for `count` replies: a list, or one dict of lists."""
    rows = _transposed(result) if isinstance(result, Mapping) and "score" in result else _as_list(result)
    if len(rows) != count:
        raise UserError(f"It returned {len(rows)} scores for {count} completions.")
    return [_read(row) for row in rows]


def _read(value: Any) -> Outcome:
    """A number, None or NaN, or a dict with `score` and perhaps `feedback`, `marks`, `pred` and further numbers."""
    fields = value if isinstance(value, Mapping) else {"score": value}
    try:
        score = _number(fields["score"])
    except (KeyError, *_NO_NUMBER):
        wanted = "a finite number, None or a dict with 'score'"
        return Failure(f"A score must be {wanted}, not {reprlib.repr(value)}.", raised=True)
    try:
        marks = tuple(Mark(int(start), int(end), str(label)) for start, end, label in fields.get("marks") or ())
    except (TypeError, ValueError, OverflowError):
        return Failure(
            f"Marks must be a list of (start, end, label), not {reprlib.repr(fields['marks'])}.", raised=True
        )
    feedback, answer = (None if fields.get(key) is None else str(fields[key]) for key in ("feedback", "pred"))
    return Verdict(score, feedback or "", answer, marks=marks, rewards=_further_numbers(fields))


def _further_numbers(fields: Mapping[Any, Any]) -> dict[str, float]:
    numbers = {}
    for key, value in fields.items():
        with contextlib.suppress(*_NO_NUMBER):
            if key not in _FIELDS and (number := _number(value)) is not None:
                numbers[str(key)] = number
    return numbers


def _number(value: Any) -> float | None:
    value = value.item() if hasattr(value, "item") else value  # From an array or tensor with one entry.
    if isinstance(value, str | bytes) or (value is not None and math.isinf(value)):
        raise ValueError(value)
    return None if value is None or math.isnan(value) else float(value)


def _transposed(result: Mapping[str, Any]) -> list[dict[str, Any]]:
    lists = {name: _as_list(result[name]) for name in _FIELDS if name in result}
    if len({len(values) for values in lists.values()}) > 1:
        raise UserError(f"It returned lists of different lengths under {' and '.join(lists)}.")
    for name in [name for name in result if name not in lists]:
        with contextlib.suppress(UserError):  # A further key may describe the whole batch.
            if len(values := _as_list(result[name])) == len(lists["score"]):
                lists[name] = values
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def _as_list(result: Any) -> list[Any]:
    result = result.tolist() if hasattr(result, "tolist") else result
    if isinstance(result, str | bytes | Mapping | set) or not isinstance(result, Iterable):
        raise UserError(f"It must return a list of numbers or None, one a completion, not {reprlib.repr(result)}.")
    return list(result)
