"""Routing replay (R3 in arXiv 2512.01374): the learner sends each token to the experts that the sampler chose.

Rounding can swap a token's last expert for another, which moves its output far more than rounding itself does. A
token's experts follow from the tokens up to it, so they are kept by sequence, and no row has to carry them.
"""

import bisect
from collections.abc import Mapping, Sequence

import numpy as np

from jaxreflect.engine.packing import Span
from jaxreflect.engine.pages import Page
from jaxreflect.engine.rows import Row
from jaxreflect.engine.sizes import common_prefix
from jaxreflect.model.attention import Pack
from jaxreflect.model.config import Architecture
from jaxreflect.model.tokenizer import Tokens


def unknown(arch: Architecture, *shape: int) -> np.ndarray:
    """Routes `[..., L, A]` that leave every choice to the router. They are read-only, and take no memory."""
    assert arch.experts
    return np.broadcast_to(np.array(-1, arch.experts.index_dtype), (*shape, arch.layers, arch.experts.active))


class Routes:
    """The experts that one set of weights chose while it sampled."""

    def __init__(self) -> None:
        self._sequences: list[Tokens] = []  # Sorted, so that the one that shares the most with another is beside it.
        self._routes: list[np.ndarray] = []

    def add(self, tokens: Tokens, routes: np.ndarray) -> None:
        """Takes over `routes [T, L, A]`. A known beginning keeps its experts, since a pack computes it only once."""
        known, place = self.of(tokens), bisect.bisect(self._sequences, tokens)
        if known is not None:
            routes[: len(known)] = known
        self._sequences.insert(place, tokens)
        self._routes.insert(place, routes)

    def of(self, tokens: Tokens) -> np.ndarray | None:
        """`[T, L, A]` for as long a beginning of `tokens` as the sampler has seen. None if it has seen nothing."""
        place = bisect.bisect(self._sequences, tokens)
        near = range(len(self._sequences))[max(place - 1, 0) : place + 1]
        shared = (self._routes[index][: len(common_prefix([self._sequences[index], tokens]))] for index in near)
        return max(shared, key=len, default=None)

    def in_pack(self, arch: Architecture, pack: Pack, spans: Mapping[int, Span], rows: Sequence[Row]) -> np.ndarray:
        """`[B, X, L, A]` for a pack of these rows, with -1 at the tokens that the sampler has not seen."""
        routes = unknown(arch, *pack.tokens.shape).copy()
        for index, (shard, reply) in spans.items():
            if (known := self.of((rows[index].context + rows[index].tokens)[:-1])) is not None:
                places = np.flatnonzero(pack.ends[shard, : reply.stop] >= reply.stop)
                routes[shard, places[: len(known)]] = known
        return routes


class CachedRoutes:
    """The experts with which each token in one shard's KV cache was computed, in pages like those of the cache."""

    def __init__(self, arch: Architecture, pages: int, page: int, routes: Routes) -> None:
        self._pool, self._routes = unknown(arch, pages, page).copy(), routes

    def _places(self, table: Sequence[int], start: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        pages, places = np.divmod(np.arange(start, start + count), self._pool.shape[1])
        return np.asarray(table)[pages], places

    def write(self, table: Sequence[int], start: int, routes: np.ndarray) -> None:
        self._pool[self._places(table, start, len(routes))] = routes

    def copy(self, pairs: Sequence[tuple[int, int]]) -> None:
        for source, target in pairs:
            self._pool[target] = self._pool[source]

    def keep(self, pages: Sequence[Page], tokens: Tokens) -> None:
        """Before these pages are given to another sequence."""
        self._routes.add(tokens, self._pool[self._places([page.index for page in pages], 0, len(tokens))])
