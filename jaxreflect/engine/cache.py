"""The sampler's keys and values, and the attention of a new token to them.

Shapes, beside the decoder's: `P` prompts with `G` samples each, `W` slots, `R = H / K` query heads for each
key-value head.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxreflect.model.attention import take
from jaxreflect.model.decoder import Decoder
from jaxreflect.model.execution import BATCH
from jaxreflect.model.kernels import HIDDEN, Memory, Window, visible

AXES = (None, BATCH, None, "tensor")  # How a cache `[L, B, N, K, T, E]` is split over the mesh.


class Prompts(NamedTuple):
    """Each level of a wave's tree: any shared prefix, the prompts, and any `history`. Each is stored and read once."""

    memories: list[Memory]  # [L, B, N, K, S, E]
    positions: list[Any]  # [B, N, S]
    ends: Any  # [B, N], of the last level.


class Seats(NamedTuple):
    """Which sequence stands in which slot."""

    sequence: Any  # [B, W]: the index into `P * G`.
    slot: Any  # [B, P, G]; any slot for a sequence that has none.


class _Partial(NamedTuple):
    """A softmax over some of the keys."""

    top: jax.Array  # [..., 1]: the largest score.
    total: jax.Array  # [..., 1]: the sum of exp(score - top).
    mixed: jax.Array  # [..., E]: the values, summed with those weights.


def block_size(length: int) -> int:
    """A sequence's own keys are read in blocks, and only as far as they have been written."""
    return min(length, 1024, max(32, (1 << length.bit_length()) // 16))


def capacity(length: int) -> int:
    """`length` in whole blocks."""
    return length + -length % block_size(length)


def empty(decoder: Decoder, shards: int, count: int, length: int) -> Memory:
    arch, execution = decoder.arch, decoder.execution
    shape = (arch.layers, shards, count, arch.kv_heads, length, arch.head_size)
    return Memory(*(execution.constrain(jnp.zeros(shape, execution.dtype), *AXES) for _ in range(2)))


def write(cache: Memory, layer: jax.Array, step: jax.Array, new: Memory) -> Memory:
    """Stores one token's keys and values `[B, W, K, E]` in place."""

    def store(whole: jax.Array, part: jax.Array) -> jax.Array:
        return jax.lax.dynamic_update_slice(whole, part[None, :, :, :, None], (layer, 0, 0, 0, step, 0))

    return jax.tree.map(store, cache, new)


def compact(cache: Memory, kept: jax.Array) -> Memory:
    """Moves the slots `kept [B, W]` to the front, a layer at a time so that the cache is never held twice."""

    def move(layer: jax.Array, whole: jax.Array) -> jax.Array:
        return jax.lax.dynamic_update_slice(whole, take(whole[layer], kept)[None], (layer, 0, 0, 0, 0, 0))

    return jax.tree.map(lambda whole: jax.lax.fori_loop(0, len(whole), move, whole), cache)


def prompt_ends(prompts: Prompts, seats: Seats) -> jax.Array:
    """`[B, W]`: the position of the first token that each slot feeds."""
    return take(prompts.ends, seats.sequence // (seats.slot[0].size // prompts.ends.shape[1]))


def _partial(queries: jax.Array, memory: Memory, seen: jax.Array) -> _Partial:
    """Queries `[B, N, G, K, R, E]` attend to `[B, N, K, S, E]` where `seen [B, N, G, S]`."""
    scores = jnp.einsum("bngkre,bnkse->bnkgrs", queries, memory.keys, preferred_element_type=jnp.float32)
    scores = jnp.where(seen[:, :, None, :, None], scores, HIDDEN)
    top = scores.max(-1, keepdims=True)
    weights = jnp.exp(scores - top)
    mixed = jnp.einsum(
        "bnkgrs,bnkse->bnkgre", weights.astype(queries.dtype), memory.values, preferred_element_type=jnp.float32
    )
    parts = (top, weights.sum(-1, keepdims=True), mixed)
    return _Partial(
        *(part.swapaxes(2, 3).reshape(len(part), -1, *queries.shape[3:5], part.shape[-1]) for part in parts)
    )


def _merge(first: _Partial, second: _Partial) -> _Partial:
    top = jnp.maximum(first.top, second.top)
    a, b = jnp.exp(first.top - top), jnp.exp(second.top - top)
    return _Partial(top, a * first.total + b * second.total, a * first.mixed + b * second.mixed)


def attend(
    queries: jax.Array,
    prompts: Prompts,
    seats: Seats,
    cache: Memory,
    layer: jax.Array,
    step: jax.Array,
    window: Window | None,
) -> jax.Array:
    """Each slot's new token `[B, W, H, E]` attends to its prompt, and to its own tokens up to `step`."""
    _, shards, _, kv_heads, length, head_size = cache.keys.shape
    slots, block = queries.shape[1], block_size(length)
    q = queries.reshape(shards, slots, kv_heads, -1, head_size)
    now = prompt_ends(prompts, seats) + step

    def on_level(memory: Memory, positions: jax.Array) -> _Partial:
        memory = Memory(memory.keys[layer], memory.values[layer])
        if positions.shape[1] == 1:
            return _partial(q[:, None], memory, visible(now[:, None, :, None], positions[:, :, None], window))
        slot = seats.slot.reshape(shards, positions.shape[1], -1)
        seen = visible(take(now, slot)[..., None], positions[:, :, None], window)
        return jax.tree.map(lambda part: take(part, seats.sequence), _partial(take(q, slot), memory, seen))

    def add_block(index: Any, earlier: _Partial) -> _Partial:
        start, size = (layer, 0, 0, 0, index * block, 0), (1, shards, slots, kv_heads, block, head_size)
        memory = jax.tree.map(lambda whole: jax.lax.dynamic_slice(whole, start, size)[0], cache)
        seen = visible(step, index * block + jnp.arange(block), window)
        return _merge(earlier, _partial(q[:, :, None], memory, seen[None, None, None]))

    result = functools.reduce(_merge, map(on_level, prompts.memories, prompts.positions))
    result = add_block(0, result) if block == length else jax.lax.fori_loop(0, step // block + 1, add_block, result)
    return (result.mixed / result.total).astype(queries.dtype).reshape(queries.shape)
