"""Okapi BM25 over texts in memory. The package bm25s would start JAX as it is imported."""

import collections
import math
import re
from collections.abc import Sequence
from typing import Any

_SATURATION, _LENGTH_SHARE = 1.5, 0.75  # k1 and b.


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def damping(length: Any, usual: float) -> Any:
    """A word that occurs `count` times in a text of this length has the weight `count / (count + damping)`."""
    return _SATURATION * (1 - _LENGTH_SHARE + _LENGTH_SHARE * length / usual)


class Index:
    def __init__(self, texts: Sequence[str]) -> None:
        counts = [collections.Counter(words(text)) for text in texts]
        usual = sum(own.total() for own in counts) / max(len(counts), 1)
        self._postings: dict[str, dict[int, float]] = {}
        for index, own in enumerate(counts):
            for word, count in own.items():
                self._postings.setdefault(word, {})[index] = count / (count + damping(own.total(), usual))
        self._size = len(texts)

    def search(self, query: str, count: int) -> list[int]:
        """The places of the best `count` texts that share a word with `query`. Of equals, the first wins."""
        scores = self.scores(query)
        return sorted(scores, key=lambda index: (-scores[index], index))[:count]

    def scores(self, query: str) -> dict[int, float]:
        """By place, for the texts that share a word with `query`."""
        scores: dict[int, float] = {}
        for having in (self._postings.get(word, {}) for word in words(query)):
            rarity = math.log1p((self._size - len(having) + 0.5) / (len(having) + 0.5))
            for index, weight in having.items():
                scores[index] = scores.get(index, 0) + rarity * weight
        return scores
