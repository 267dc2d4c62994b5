"""A rubric: the criteria that a reply is held to, from a column or from a model's text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreflect.errors import UserError
from jaxreflect.rollout import Problem
from jaxreflect.tasks.data.cells import value_in

LINES = r"(?m)^[ \t]*(?P<bullet>(?:[-*•]|\d+[.)])[ \t]+)?(?P<criterion>.*\w.*)$"


class Criterion(NamedTuple):
    text: str
    points: float = 1.0  # Negative for something that a reply should not do.
    is_hard: bool = False  # Whether the verifier can check it.


def from_text(text: str, pattern: str = LINES) -> list[Criterion]:
    """Where some have a `bullet`, the others are taken for a heading or a remark."""
    found = [match.groupdict() for match in re.finditer(pattern, text)]
    return [Criterion(it["criterion"].strip()) for it in [it for it in found if it.get("bullet")] or found]


def from_column(problem: Problem, column: str) -> list[Criterion]:
    """The cell has a criterion on each line, or is a list of texts or of objects with `criterion` and `points`."""
    cell = value_in(problem, column) or []
    try:
        if isinstance(cell, str) and re.match(r"""\s*\[\s*["'{]""", cell):
            raise ValueError("a list that cannot be read")
        return from_text(cell) if isinstance(cell, str) else [*map(_criterion, cell)]
    except (ValueError, TypeError, KeyError):
        raise UserError(
            f"{problem.id}: the column {column!r} is no rubric. Give a list of texts, or of objects such as "
            '{"criterion": "It names a source.", "points": 5}.'
        ) from None


def _criterion(item: Any) -> Criterion:
    if not isinstance(item, Mapping):
        return Criterion(str.strip(item))
    points = item.get("points")
    return Criterion(str.strip(item["criterion"]), 1.0 if points is None else float(points), bool(item.get("hard")))


def total(rubric: Sequence[Criterion], met: np.ndarray) -> float:
    """The points earned over the positive points, from 0 to 1. A criterion whose `met [K]` is NaN counts in neither."""
    points = np.array([criterion.points for criterion in rubric]) * ~np.isnan(met)
    most = points.clip(0).sum()
    return float(np.clip(points @ np.nan_to_num(met) / most, 0, 1)) if most else np.nan
