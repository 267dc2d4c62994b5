"""How alike two texts are, by the words that they share."""

import collections
import math
import re
from collections.abc import Sequence


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def rouge_l(first: Sequence[str], second: Sequence[str]) -> float:
    """The F-measure of their longest common subsequence."""
    # The bits of `row` stand for a row of the usual table, so that long programs cost little (Hyyrö, 2004).
    places, every = collections.defaultdict[str, int](int), (1 << len(first)) - 1
    for index, word in enumerate(first):
        places[word] |= 1 << index
    row = every
    for word in second:
        matched = row & places[word]
        row = ((row + matched) | (row - matched)) & every
    return 2 * (len(first) - row.bit_count()) / max(len(first) + len(second), 1)


def is_near_copy(text: str, others: Sequence[str], limit: float) -> bool:
    return any(rouge_l(words(text), words(other)) > limit for other in others)


def cosine(first: str, second: str) -> float:
    """Between their counts of words. It stands in for the cosine of two embeddings."""
    a, b = collections.Counter(words(first)), collections.Counter(words(second))
    return sum(a[word] * b[word] for word in a) / (math.hypot(*a.values()) * math.hypot(*b.values()) or 1)


def shared_ngrams(text: str, others: Sequence[str], sizes: Sequence[int] = (3, 4, 5)) -> float:
    """The share of the text's n-grams that occur in `others`, as a mean over the sizes that it has."""

    def ngrams(of: str, size: int) -> set[tuple[str, ...]]:
        split = words(of)
        return {tuple(split[start : start + size]) for start in range(len(split) - size + 1)}

    found = [(ngrams(text, size), set().union(*(ngrams(other, size) for other in others))) for size in sizes]
    shares = [len(its & known) / len(its) for its, known in found if its]
    return sum(shares) / max(len(shares), 1)
