"""Dynamic sampling: further problems in place of those that teach nothing."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem
from jaxreflect.tasks.data.mixtures import pick

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class RefillOptions:
    """DAPO's dynamic sampling."""

    refills: int = option(
        0, "Dynamic sampling: drop groups with equal rewards, and sample up to this many more batches instead.", low=0
    )


def fill(
    actor: Actor,
    problems: Sequence[Problem],
    draw: Callable[[Sequence[Problem]], list[T]],
    teaches: Callable[[T], bool],
    options: RefillOptions,
) -> tuple[list[T], list[T]]:
    """The groups to learn from, and the others that were drawn. A refill is a whole batch, so no shape is new."""
    groups = draw(problems)
    if not options.refills:
        return groups, []
    places, batches = len(groups), 0
    while batches < options.refills and sum(map(teaches, groups)) < places:
        groups, batches = groups + draw(pick(actor.problems, len(problems), actor.rng())), batches + 1
    kept = [index for index, group in enumerate(groups) if teaches(group)][:places]
    actor.note("refill/batches", batches)
    actor.note("refill/filled", len(kept) / places)
    return [groups[index] for index in kept], [group for index, group in enumerate(groups) if index not in kept]


def deviation(group: Group) -> float:
    scores = group.rewards[~np.isnan(group.rewards)]
    return float(scores.std(ddof=1)) if len(scores) > 1 else 0.0


def most_varied(groups: Sequence[Group], count: int) -> tuple[list[Group], list[Group]]:
    """The `count` groups whose rewards deviate most, and the others."""
    ranked = sorted(groups, key=lambda group: -deviation(group))
    return ranked[:count], ranked[count:]


def note_flat_groups(actor: Actor, groups: Sequence[Group]) -> None:
    """Goes by the rewards before any penalty, which would make nearly all of them differ."""
    actor.note("flat_groups", *(not group.is_mixed for group in groups if not math.isnan(group.accuracy)))
