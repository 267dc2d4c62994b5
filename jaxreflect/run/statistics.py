"""Estimates from verdicts `correct [P, G]`: `G` samples for each of `P` problems."""

import collections
import math
from collections.abc import Sequence

import numpy as np

_Z = 1.959964  # 95% of a normal distribution lies within this many deviations.


def accuracy_interval(correct: np.ndarray) -> tuple[float, float]:
    """The 95% Wilson interval over problems.

    Samples of one problem are not independent, so the count is the number of independent trials that would
    give the observed variance: between `P` and `P * G`.
    """
    rates, accuracy = correct.mean(1), float(correct.mean())
    count = float(len(rates))
    if len(rates) > 1 and 0 < accuracy < 1:
        variance = rates.var(ddof=1) / len(rates)
        count = np.clip(accuracy * (1 - accuracy) / variance if variance else math.inf, len(rates), correct.size)
    centre = accuracy + _Z**2 / (2 * count)
    half = _Z * math.sqrt(accuracy * (1 - accuracy) / count + _Z**2 / (4 * count**2))
    low, high = ((centre + side * half) / (1 + _Z**2 / count) for side in (-1, 1))
    return max(min(low, accuracy), 0.0), min(max(high, accuracy), 1.0)


def pass_at_k(correct: np.ndarray, k: int) -> float:
    """The chance that one of `k` samples is right: `1 - C(wrong, k) / C(G, k)`, unbiased (arXiv 2107.03374)."""
    count = correct.shape[1]
    return float(np.mean([1 - math.comb(count - int(right), k) / math.comb(count, k) for right in correct.sum(1)]))


def majority_accuracy(answers: Sequence[Sequence[str | None]], correct: np.ndarray) -> float:
    """How often the commonest answer is right. None casts no vote, and a tie earns its expected value."""
    outcomes = []
    for own, verdicts in zip(answers, correct, strict=True):
        votes = collections.Counter(answer for answer in own if answer is not None)
        most = max(votes.values(), default=0)
        winning = [
            right for answer, right in zip(own, verdicts, strict=True) if answer is not None and votes[answer] == most
        ]
        outcomes.append(np.mean(winning) if winning else 0.0)
    return float(np.mean(outcomes))
