"""The problems that training fails to teach, and new combinations of their concepts."""

import collections
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from jaxreflect.tasks import overlap


def is_weak(accuracies: Sequence[float], counts_flat: bool) -> bool:
    """Whether a problem never passed a half, and fell over its visits. `counts_flat` adds those that stayed level."""
    if len(accuracies) < 2 or max(accuracies) >= 0.5:
        return False
    slope = round(float(np.polyfit(range(len(accuracies)), accuracies, 1)[0]), 9)
    return slope < 0 or (counts_flat and slope == 0)


def budget_shares(weak: Mapping[str, int], total: Mapping[str, int]) -> dict[str, float]:
    """By category: its share of weak problems, over the sum of those shares."""
    rates = {category: count / total[category] for category, count in weak.items()}
    return {category: rate / sum(rates.values()) for category, rate in rates.items()}


def by_concept(problems: Iterable[tuple[Sequence[str], Sequence[float]]]) -> dict[str, float]:
    """The mean accuracy on each concept, from each problem's concepts and accuracies."""
    found = collections.defaultdict[str, list[float]](list)
    for concepts, accuracies in problems:
        for concept in concepts:
            found[concept] += accuracies
    return {concept: float(np.mean(accuracies)) for concept, accuracies in found.items() if accuracies}


def recombined(concepts: Sequence[Sequence[str]], count: int, rng: np.random.Generator) -> list[str]:
    """Up to `count` concepts from these problems' lists. Each further one tends to go with those before it."""
    frequency = collections.Counter(concept for listed in concepts for concept in listed)
    every = list(frequency)
    chosen = [every[rng.choice(len(every), p=np.array([*frequency.values()]) / frequency.total())]]
    while len(chosen) < count and (rest := [concept for concept in every if concept not in chosen]):
        beside = [listed for listed in concepts if {*listed} & {*chosen}]
        together = np.array([sum(concept in listed for listed in beside) for concept in rest]) / len(beside)
        weights = np.exp((together + [overlap.cosine(concept, " ".join(chosen)) for concept in rest]) / 0.2)
        chosen.append(rest[rng.choice(len(rest), p=weights / weights.sum())])
    return chosen
