"""The problems of several sources, and which source each place in the data belongs to."""

import bisect
import dataclasses
import functools
import heapq
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import overload

import numpy as np

from jaxreflect.tasks.data.large import LargeSet
from jaxreflect.tasks.problem import Problem


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Mixture(Sequence[Problem]):
    """Each problem of each part, once. `weights`, if there are any, say how often a run draws from each part."""

    parts: Sequence[Sequence[Problem]]
    weights: Sequence[float] | None = None

    @functools.cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(map(len, self.parts))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Problem]:
        return itertools.chain(*self.parts)

    @overload
    def __getitem__(self, place: int) -> Problem: ...

    @overload
    def __getitem__(self, place: slice) -> list[Problem]: ...

    def __getitem__(self, place: int | slice) -> Problem | list[Problem]:
        found = range(len(self))[place]
        if isinstance(found, range):
            return [self[each] for each in found]
        part = bisect.bisect_right(self._starts, found) - 1
        return self.parts[part][found - self._starts[part]]


def interleaved(weights: Sequence[float], start: int) -> Iterator[tuple[int, int]]:
    """From the place `start` on, each place's part, and how many earlier places that part has had.

    A part's k-th turn falls at the time (k + 1/2) / weight, and the turns are taken in order of time. So any stretch of
    places has each part's share almost exactly, and any place can be found without those before it.
    """
    rates = [Fraction(str(weight)) for weight in weights]  # As typed, so that 0.3 to 0.1 is just 3 to 1.
    half, time = Fraction(1, 2), max(start - len(rates), 0) / sum(rates)
    counts = [math.floor(time * rate + half) for rate in rates]

    def turns(part: int) -> Iterator[tuple[Fraction, int, int]]:
        return (((count + half) / rates[part], part, count) for count in itertools.count(counts[part]))

    merged = heapq.merge(*map(turns, range(len(rates))))
    return ((part, count) for _, part, count in itertools.islice(merged, start - sum(counts), None))


def parts_of(problems: Sequence[Problem]) -> Sequence[Sequence[Problem]]:
    return problems.parts if isinstance(problems, Mixture) else [problems]


def with_each_part(
    problems: Sequence[Problem], change: Callable[[Sequence[Problem]], Sequence[Problem]]
) -> Sequence[Problem]:
    """Changes a set as a whole. A mixture keeps its weights."""
    if isinstance(problems, Mixture):
        return Mixture([change(part) for part in problems.parts], problems.weights)
    return change(problems)


def with_each(problems: Sequence[Problem], change: Callable[[Problem], Problem]) -> Sequence[Problem]:
    """Changes each problem. Those of a large set are still read only on demand."""
    return with_each_part(
        problems, lambda part: part.changed(change) if isinstance(part, LargeSet) else list(map(change, part))
    )


def is_large(problems: Sequence[Problem]) -> bool:
    return any(isinstance(part, LargeSet) for part in parts_of(problems))


def examples(problems: Sequence[Problem]) -> list[Problem]:
    """All problems, except that a large set gives only a sample."""
    parts = (part.examples() if isinstance(part, LargeSet) else part for part in parts_of(problems))
    return list(itertools.chain(*parts))


def pick(problems: Sequence[Problem], count: int, rng: np.random.Generator) -> list[Problem]:
    """Problems at random, by a mixture's weights if it has any. None comes twice while others are left."""
    return [problems[place] for place in pick_places(problems, count, rng)]


def pick_places(problems: Sequence[Problem], count: int, rng: np.random.Generator) -> list[int]:
    """The places in `problems` of those that `pick` gives."""
    if not (isinstance(problems, Mixture) and problems.weights):
        return rng.choice(len(problems), count, replace=len(problems) < count).tolist()
    counts = rng.multinomial(count, np.divide(problems.weights, sum(problems.weights)))
    parts = zip(problems.parts, problems._starts, counts, strict=False)
    picked = [start + place for part, start, n in parts for place in pick_places(part, n, rng)]
    return [picked[index] for index in rng.permutation(count)]
