"""The attention of each slot's new token to its pages, within one shard, by each device's way.

    paged   JAX's kernel for TPUs follows each slot's table.
    fused   One list of all the pages to read, without a loop, which a GPU would run from the host.
    xla     A loop over that list, as far as it goes. The slots that share a page read it together.

Shapes, beside the decoder's: `W` slots, `M` entries of a list, `G` readers and `S` tokens of an entry, `R` query
heads for each key-value head.
"""

import collections
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreflect.engine.packing import chunks
from jaxreflect.engine.sizes import round_up
from jaxreflect.model.execution import DecodeKernel, Execution
from jaxreflect.model.views import HIDDEN, Window

_NOWHERE = 2**30  # The position of a page that pads an entry: later than every query.
_TPU_TOKENS, _TPU_QUERIES = 1024, 8  # In a block of the TPU's kernel.
_FUSED_TOKENS = 128  # In an entry. Longer entries leave fewer partial results to add up, but have more padding.
_GPU_ROWS = 8  # XLA would pad each product's rows to this in kernels of its own.

_product = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)


class _Layout(NamedTuple):
    readers: int  # Of an entry.
    pages: int  # In an entry.
    turn: int  # Entries that one turn of the loop reads.


_PRIVATE, _SHARED = _Layout(1, 3, 16), _Layout(8, 4, 2)


class Reads(NamedTuple):
    """A list of entries, each with some pages and the slots that read them."""

    pages: Any  # [B, M, pages]
    starts: Any  # [B, M, pages]: the position of the page's first token.
    readers: Any  # [B, M, G]; W for none.
    count: Any  # [B]

    @classmethod
    def empty(cls, tables: np.ndarray, room: int, layout: _Layout) -> "Reads":
        shards, width, _ = tables.shape
        size = shards, round_up(room, layout.turn)
        pages, starts = (np.full((*size, layout.pages), fill, np.int32) for fill in (0, _NOWHERE))
        return cls(pages, starts, np.full((*size, layout.readers), width, np.int32), np.zeros(shards, np.int32))


class _Softmax(NamedTuple):
    """Over some of each slot's keys."""

    top: jax.Array  # [W, K, R]: the largest score.
    total: jax.Array  # [W, K, R]: the sum of exp(score - top).
    mixed: jax.Array  # [W, K, R, E]: the values, summed with those weights.


def list_reads(kernel: DecodeKernel, tables: np.ndarray, page: int, room: int) -> tuple[Reads, ...]:
    """On the host: the lists that `kernel` needs for `tables [B, W, pages]`, where -1 is no page."""
    if kernel == "paged":
        return ()
    return _by_readers(tables, page, room) if kernel == "xla" else (_by_slot(tables, page, room),)


def _by_slot(tables: np.ndarray, page: int, room: int) -> Reads:
    """Each slot's pages, a few to an entry. Only a slot's last entry is padded."""
    shards, width, length = tables.shape
    size = min(max(_FUSED_TOKENS // page, 1), length)
    entries = np.pad(tables, [(0, 0), (0, 0), (0, -length % size)], constant_values=-1).reshape(shards, width, -1, size)
    most = min((room + width * (size - 1)) // size, width * entries.shape[2])
    reads = Reads.empty(tables, most, _Layout(1, size, 1))
    for shard, table in enumerate(entries):
        slots, ordinals = np.nonzero(table[..., 0] >= 0)
        pages, used = table[slots, ordinals], (shard, slice(len(slots)))
        reads.starts[used] = np.where(pages < 0, _NOWHERE, (ordinals[:, None] * size + np.arange(size)) * page)
        reads.pages[used], reads.readers[used] = np.maximum(pages, 0), slots[:, None]
    return reads


def _by_readers(tables: np.ndarray, page: int, room: int) -> tuple[Reads, ...]:
    """The pages that one slot reads, and those that several do."""
    lists = {layout: Reads.empty(tables, room, layout) for layout in (_PRIVATE, _SHARED)}
    worth_sharing = tables.shape[-1] > _PRIVATE.pages  # Else one entry holds all that a slot reads.
    for shard, table in enumerate(tables):
        readers_of, pages_of = collections.defaultdict(list), collections.defaultdict(list)
        for slot, ordinal, index in np.c_[np.argwhere(table >= 0), table[table >= 0]].tolist():
            readers_of[index, ordinal * page].append(slot)
        for place, slots in readers_of.items():
            for sharing in chunks(slots, len(slots) if worth_sharing else 1):
                pages_of[tuple(sharing)].append(place)
        for sharing, places in pages_of.items():
            layout = _SHARED if len(sharing) > 1 else _PRIVATE
            reads = lists[layout]
            for readers, some in itertools.product(chunks(sharing, layout.readers), chunks(places, layout.pages)):
                entry = shard, reads.count[shard]
                reads.pages[entry][: len(some)], reads.starts[entry][: len(some)] = zip(*some, strict=True)
                reads.readers[entry][: len(readers)] = readers
                reads.count[shard] += 1
    return tuple(lists.values())


def attend(
    execution: Execution,
    queries: jax.Array,
    pool: jax.Array,
    first_page: jax.Array,
    positions: jax.Array,
    tables: jax.Array,
    lists: tuple[Reads, ...],
    window: Window | None,
) -> jax.Array:
    """Outputs `[W, H, E]` for scaled queries of that shape at `positions [W]`. The layer begins at `first_page`."""
    if execution.decode_attention == "paged":
        return _kernel(queries, pool, positions, first_page + tables, window)
    grouped = queries.reshape(len(queries), pool.shape[2] // 2, -1, queries.shape[-1])
    pairs = pool.reshape(*pool.shape[:2], -1, 2, pool.shape[-1])

    def read(pages: jax.Array, side: int) -> jax.Array:
        rows = pairs.at[first_page + pages, :, :, side].get(mode="clip")
        return rows.reshape(len(pages), -1, *rows.shape[3:])

    def visible(starts: jax.Array, readers: jax.Array) -> jax.Array:
        key_positions = (starts[..., None] + jnp.arange(pool.shape[1])).reshape(len(starts), 1, -1)
        ages = positions.at[readers].get(mode="fill", fill_value=-1)[..., None] - key_positions
        return (ages >= 0) & (ages < window.reach) if window else ages >= 0

    def add_turn(reads: Reads, size: int, turn: jax.Array, earlier: _Softmax) -> _Softmax:
        pages, starts, readers = (jax.lax.dynamic_slice_in_dim(array, turn * size, size) for array in reads[:3])
        seen, keys, values = visible(starts, readers), read(pages, 0), read(pages, 1)
        return _extend(earlier, grouped.at[readers].get(mode="clip"), keys, values, seen, readers)

    if execution.decode_attention == "fused":
        [(pages, starts, readers, _)] = lists
        mixed = _at_once(grouped, read, pages, visible(starts, readers), readers[:, 0])
    else:
        zeros = jnp.zeros(grouped.shape, jnp.float32)
        result = _Softmax(zeros[..., 0] + HIDDEN, zeros[..., 0], zeros)
        for reads, (_, _, size) in zip(lists, (_PRIVATE, _SHARED), strict=True):
            result = jax.lax.fori_loop(0, -(-reads.count // size), functools.partial(add_turn, reads, size), result)
        mixed = result.mixed / jnp.maximum(result.total, 1)[..., None]  # An empty slot has read nothing.
    return mixed.astype(queries.dtype).reshape(queries.shape)


def _at_once(
    queries: jax.Array, read: Callable[[jax.Array, int], jax.Array], pages: jax.Array, seen: jax.Array, slots: jax.Array
) -> jax.Array:
    """What queries `[W, K, R, E]` find in a whole list, whose entries belong to `slots [M]`, where `seen [M, 1, S]`.

    The products need their operands copied out of the pool. Plain sums would not, but are slower all the same.
    """
    width, _, heads, _ = queries.shape
    queries = jnp.pad(queries, [(0, 0), (0, 0), (0, -heads % _GPU_ROWS), (0, 0)])
    scores = _product("mkre,mske->mkrs", queries.at[slots].get(mode="clip"), read(pages, 0))
    scores, pages = jax.lax.optimization_barrier((scores, pages))  # The values' copy can then replace the keys'.
    scores = jnp.where(seen[:, None], scores, HIDDEN)
    owns = slots == jnp.arange(width)[:, None]  # [W, M]
    normalisers = _logsumexp(jnp.where(owns[..., None, None], _logsumexp(scores, 3), HIDDEN), 1)
    weights = jnp.exp(scores - normalisers.at[slots].get(mode="fill", fill_value=0)[..., None])
    mixed = _product("mkrs,mske->mkre", weights.astype(queries.dtype), read(pages, 1))
    # Unlike a scatter, this adds each slot's parts in a fixed order.
    return _product("wm,mkre->wkre", owns.astype(jnp.float32), mixed)[:, :, :heads]


def _logsumexp(scores: jax.Array, axis: int) -> jax.Array:
    """In one kernel, where JAX's own takes two."""
    return jax.lax.reduce(scores, np.float32(HIDDEN), jnp.logaddexp, [axis])


def _extend(
    earlier: _Softmax, queries: jax.Array, keys: jax.Array, values: jax.Array, seen: jax.Array, readers: jax.Array
) -> _Softmax:
    """With what queries `[M, G, K, R, E]` find in `[M, S, K, E]`, where `seen [M, G, S]`."""
    scores = _product("mgkre,mske->mkgrs", queries, keys)
    scores = jnp.where(seen[:, None, :, None], scores, HIDDEN)
    owns = readers == jnp.arange(len(earlier.top))[:, None, None]  # [W, M, G]
    top = jnp.maximum(earlier.top, jnp.where(owns[:, :, None, :, None], scores.max(-1), HIDDEN).max((1, 3)))
    weights = jnp.exp(scores - top.at[readers].get(mode="fill", fill_value=0).swapaxes(1, 2)[..., None])
    mixed = _product("mkgrs,mske->mkgre", weights.astype(values.dtype), values)
    # Unlike a scatter, these add each slot's parts in a fixed order.
    total = jnp.where(owns[:, :, None, :, None], weights.sum(-1), 0).sum((1, 3))
    mixed = _product("wmg,mkgre->wkre", owns.astype(jnp.float32), mixed)
    fading = jnp.exp(earlier.top - top)
    return _Softmax(top, fading * earlier.total + total, fading[..., None] * earlier.mixed + mixed)


def suits_kernel(kv_heads: int, dtype: str) -> bool:
    """Whether the TPU's kernel can tile one device's key-value heads."""
    words = kv_heads * jnp.dtype(dtype).itemsize // 2
    return words in (1, 2, 4) or words % 8 == 0


def _kernel(
    queries: jax.Array, pool: jax.Array, positions: jax.Array, tables: jax.Array, window: Window | None
) -> jax.Array:
    from jax.experimental.pallas.ops.tpu.ragged_paged_attention import ragged_paged_attention  # Slow to import.

    width, _, size = queries.shape
    padded = jnp.pad(queries, [(0, -width % _TPU_QUERIES), (0, 0), (0, pool.shape[-1] - size)])
    arguments = padded, pool, positions + 1, tables, jnp.arange(width + 1), jnp.array([width])
    pages = min(max(_TPU_TOKENS // pool.shape[1], 1), tables.shape[1])

    def run(reach: int | None) -> jax.Array:
        blocks = {"num_kv_pages_per_block": pages, "num_queries_per_block": _TPU_QUERIES}
        return ragged_paged_attention(*arguments, sliding_window=reach, **blocks)

    mixed = jax.lax.cond(window.active, lambda: run(window.size), lambda: run(None)) if window else run(None)
    return mixed[:width, :, :size]
