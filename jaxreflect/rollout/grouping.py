"""Converts between groups and flat lists: the actor takes lists, and advantages are computed by group."""

import itertools
import math
from collections.abc import Iterable, Sequence, Sized
from typing import TypeVar

from jaxreflect.engine.rows import Row
from jaxreflect.rollout.samples import Graded, Group, Sample
from jaxreflect.tasks.problem import Problem, Verdict

T = TypeVar("T")


def replaced(items: Sequence[T], indices: Iterable[int], new: Iterable[T]) -> list[T]:
    changes = dict(zip(indices, new, strict=True))
    return [changes.get(index, item) for index, item in enumerate(items)]


def members(groups: Iterable[Group]) -> list[Graded]:
    return [member for group in groups for member in group.members]


def flat(groups: Iterable[Iterable[T]]) -> list[T]:
    return [item for group in groups for item in group]


def split(items: Iterable[T], like: Iterable[Sized]) -> list[list[T]]:
    """Undoes `flat`."""
    remaining = iter(items)
    return [list(itertools.islice(remaining, len(group))) for group in like]


def regroup(problems: Sequence[Problem], graded: Iterable[Graded], like: Iterable[Sized]) -> list[Group]:
    """A group for each problem, which may be empty, so that a row's `group` is always its problem's index."""
    return [Group.of(*pair) for pair in zip(problems, split(graded, like), strict=True)]


def with_scores(problem: Problem, samples: Sequence[Sample], scores: Iterable[float], success: float = 1.0) -> Group:
    """A group whose rewards are not the verifier's. A score of NaN leaves its sample out."""
    return Group(problem, samples, [Verdict(None if math.isnan(s) else float(s), success=success) for s in scores])


def logged(groups: Sequence[Group], role: str = "attempt", first: int = 0) -> list[Row]:
    """Rows that are not trained, in groups numbered from `first`."""
    return [member.row(role, index) for index, group in enumerate(groups, first) for member in group.members]
