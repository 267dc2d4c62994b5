"""The programs that carry a wave's keys and values from one turn to the next.

They are kept in a last level of the wave's prompts, with a place of `S` tokens for each of its `W` sequences.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxreflect.engine import cache as kv
from jaxreflect.model import kernels
from jaxreflect.model.attention import take
from jaxreflect.model.decoder import Decoder, Params, window_of
from jaxreflect.model.kernels import PADDING, Memory, Placement


def empty(decoder: Decoder, slots: int, room: int, ends: jax.Array) -> kv.Prompts:
    """The level to put after prompts with these `ends [B, P]`."""
    shards, count = ends.shape
    positions = jnp.full((shards, slots, room), PADDING)
    return kv.Prompts([kv.empty(decoder, shards, slots, room)], [positions], jnp.repeat(ends, slots // count, 1))


def _store(whole: jax.Array, part: jax.Array, places: jax.Array) -> jax.Array:
    """Puts `part [B, W, K, T, E]` at `places [B, W, T]`. What lies beyond the end is dropped."""
    return jax.vmap(jax.vmap(lambda own, new, at: own.at[:, at].set(new, mode="drop")))(whole, part, places)


def _appended(positions: jax.Array, ends: jax.Array, counts: jax.Array, length: int) -> tuple[jax.Array, jax.Array]:
    """The places `[B, W, length]` of `counts` further tokens, and the history's positions with them."""
    offsets, used = jnp.arange(length), (positions < PADDING).sum(-1, keepdims=True)
    places = jnp.where(offsets < counts[..., None], used + offsets, positions.shape[-1])
    mark = jax.vmap(jax.vmap(lambda own, at, new: own.at[at].set(new, mode="drop")))
    return places, mark(positions, places, ends[..., None] + offsets)


def extend(
    decoder: Decoder,
    params: Params,
    prompts: kv.Prompts,
    replies: Memory,
    fed: jax.Array,
    tokens: jax.Array,
    lengths: jax.Array,
) -> kv.Prompts:
    """Adds to the history the first `fed [B, W]` entries of the decoder's cache, and then `tokens [B, W, T]`."""
    *shared, history = prompts.memories
    places, known = _appended(prompts.positions[-1], prompts.ends, fed, replies.keys.shape[-2])
    history = jax.tree.map(lambda whole, part: jax.vmap(_store, (0, 0, None))(whole, part, places), history, replies)
    (shards, slots, length), ends = tokens.shape, prompts.ends + fed

    def of_slots(array: jax.Array) -> jax.Array:
        return take(array, jnp.broadcast_to(jnp.arange(slots) // (slots // array.shape[1]), (shards, slots)))

    positions = ends[..., None] + jnp.arange(length)
    own = jnp.where(jnp.arange(length) < lengths[..., None], positions, PADDING)
    placement = Placement(
        positions, jnp.concatenate([*map(of_slots, prompts.positions[:-1]), known, own], -1), ends + lengths
    )
    places, known = _appended(known, ends, lengths, length)

    def attend(q: jax.Array, k: jax.Array, v: jax.Array, history: Memory, layer: Any) -> tuple[jax.Array, Memory]:
        q, k, v = (array.reshape(shards, slots, length, *array.shape[2:]) for array in (q, k, v))
        new = Memory(k.swapaxes(2, 3), v.swapaxes(2, 3))

        def joined(part: jax.Array, kept: jax.Array, *earlier: jax.Array) -> jax.Array:
            return jnp.concatenate([*(of_slots(level[layer]) for level in earlier), kept[layer], part], 3)

        seen = jax.tree.map(joined, new, history, *shared)
        mixed = kernels.attend(decoder.execution, q, seen, placement, window_of(decoder.arch, layer))
        history = jax.tree.map(
            lambda whole, part: whole.at[layer].set(_store(whole[layer], part, places)), history, new
        )
        return mixed.reshape(shards, -1, *mixed.shape[3:]), history

    history = decoder(params, tokens.reshape(shards, -1), positions.reshape(shards, -1), attend, history).cache
    return kv.Prompts([*shared, history], [*prompts.positions[:-1], known], placement.ends)
