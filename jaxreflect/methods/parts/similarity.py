"""How alike texts are, by BM25, by sentence embeddings or by a user's function.

A text is indexed once in a process. A result depends only on the texts that were asked about, and not on what else the
index has seen or in which order, so that a resumed run finds the same.
"""

import abc
import array
import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from jaxreflect import plugins
from jaxreflect.errors import UserError, unknown
from jaxreflect.model import embeddings
from jaxreflect.options import option
from jaxreflect.tasks import retrieval

_GRID = 2**11  # On this grid the dot product of unit vectors is exact in float32, however its terms are summed.
_SLACK = 16_384  # How many texts that are no longer asked about an index may keep, beyond as many as are.


@dataclasses.dataclass(frozen=True)
class SimilarityOptions:
    """What makes two texts similar."""

    similarity: str = option(
        "bm25", "bm25, embedding, or file.py:function from a text and a list of texts to a number for each."
    )
    embedding_model: str = option(embeddings.DEFAULT_MODEL, "For similarity=embedding: a hub id or a folder.")


def check_options(options: SimilarityOptions) -> None:
    if options.similarity not in ("bm25", "embedding") and not plugins.is_plugin(options.similarity):
        raise unknown("similarity", options.similarity, ["bm25", "embedding"], "Or give your own as file.py:function.")


def prepare(options: SimilarityOptions) -> None:
    """Loads what it needs, so that a wrong name shows before any long work."""
    if options.similarity == "embedding":
        embeddings.embedder(options.embedding_model)
    elif options.similarity != "bm25":
        plugins.load_object(options.similarity)


def similarities(queries: Sequence[str], texts: list[str], options: SimilarityOptions) -> np.ndarray:
    """`[queries, texts]`: the cosine, or the BM25 score as a share of the query's own."""
    if not (queries and texts):
        return np.zeros((len(queries), len(texts)))
    if options.similarity in ("bm25", "embedding"):
        return _index(options.embedding_model * (options.similarity == "embedding")).similarities(queries, texts)
    with plugins.blame_plugin(options.similarity):
        found = [[*map(float, plugins.load_object(options.similarity)(query, texts))] for query in queries]
    if any(len(numbers) != len(texts) for numbers in found):
        raise UserError(f"{options.similarity} must return a number for each of the {len(texts)} texts.")
    return np.array(found)


class _Index(abc.ABC):
    def __init__(self) -> None:
        self._rows: dict[str, int] = {}
        self._most = 0  # Of the texts in one call.
        self._last: tuple[list[str], np.ndarray] = [], np.zeros(0, int)

    def similarities(self, queries: Sequence[str], texts: list[str]) -> np.ndarray:
        if texts != self._last[0]:
            self._most = max(self._most, len(texts))
            if len(self._rows) > 2 * self._most + _SLACK:
                self._keep_only(set(texts))
            rows = np.fromiter(map(self._rows.get, texts, itertools.repeat(-1)), int, len(texts))
            for place in np.flatnonzero(rows < 0).tolist():
                if (text := texts[place]) not in self._rows:
                    self._add(text)
                    self._rows[text] = len(self._rows)
                rows[place] = self._rows[text]
            self._last = texts, rows
        return self._scores(queries, self._last[1])

    @abc.abstractmethod
    def _add(self, text: str) -> None:
        """As the next row."""

    @abc.abstractmethod
    def _keep_only(self, texts: set[str]) -> None: ...

    @abc.abstractmethod
    def _scores(self, queries: Sequence[str], rows: np.ndarray) -> np.ndarray: ...


class Vectors(_Index):
    def __init__(self, embed: Callable[[str], np.ndarray], width: int) -> None:
        super().__init__()
        self._embed, self._matrix = functools.lru_cache(4096)(embed), np.zeros((0, width), np.float32)

    def _vector(self, text: str) -> np.ndarray:
        return np.round(self._embed(text) * _GRID) / np.float32(_GRID)

    def _add(self, text: str) -> None:
        if (row := len(self._rows)) == len(self._matrix):
            self._matrix = np.pad(self._matrix, [(0, row // 2 + 64), (0, 0)])
        self._matrix[row] = self._vector(text)

    def _keep_only(self, texts: set[str]) -> None:
        kept = [text for text in self._rows if text in texts]
        self._matrix = self._matrix[[self._rows[text] for text in kept]]
        self._rows = {text: row for row, text in enumerate(kept)}

    def _scores(self, queries: Sequence[str], rows: np.ndarray) -> np.ndarray:
        return (np.stack([*map(self._vector, queries)]) @ self._matrix[: len(self._rows)].T)[:, rows]


class _Words(_Index):
    def __init__(self) -> None:
        super().__init__()
        self._keep_only(set())

    def _keep_only(self, texts: set[str]) -> None:
        self._rows, self._lengths = {}, array.array("q")
        self._postings: dict[str, array.array[int]] = {}  # For each word, its rows and its counts there in turn.

    def _add(self, text: str) -> None:
        counts = collections.Counter(retrieval.words(text))
        for word, count in counts.items():
            self._postings.setdefault(word, array.array("i")).extend((len(self._lengths), count))
        self._lengths.append(counts.total())

    def _scores(self, queries: Sequence[str], rows: np.ndarray) -> np.ndarray:
        copies, lengths = np.bincount(rows, minlength=len(self._lengths)), np.array(self._lengths)
        usual = max(lengths[rows].mean(), 1)
        damping, scores = retrieval.damping(lengths, usual), np.zeros((len(queries), len(lengths)))
        for score, query in zip(scores, queries, strict=True):
            counts, best = collections.Counter(retrieval.words(query)), 0.0
            for word, repeats in counts.items():
                having, there = np.array(self._postings.get(word, ()), int).reshape(-1, 2).T
                holders = copies[having].sum()
                weight = repeats * math.log1p((len(rows) - holders + 0.5) / (holders + 0.5))
                score[having] += weight * there / (there + damping[having])
                best += weight * repeats / (repeats + retrieval.damping(counts.total(), usual))
            score /= best or 1
        return np.minimum(scores[:, rows], 1)


@functools.cache
def _index(embedding_model: str) -> _Index:
    if not embedding_model:
        return _Words()
    embed = embeddings.embedder(embedding_model)
    return Vectors(embed, embed.width)
