"""Attention over sequences that share their beginnings.

Shapes, beside the decoder's: `N` sequences in a level and `T` their length, `S` keys, `P` prompts,
`G` samples of a prompt, `R = H / K` query heads for each key-value head.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

_PADDING = 2**30  # The position of a padded key: later than every query, so none sees it.
_HIDDEN = -1e30  # Finite, so that a query that sees no key gets no NaN.


class Level(NamedTuple):
    """Right-padded sequences, each of which continues one sequence of the level before."""

    tokens: Any  # [B, N, T]
    lengths: Any  # [B, N]
    parent: Any  # [B, N]; unused in the first level


# A shared prefix, then prompts, then completions, for example. Each token is computed once.
Tree = tuple[Level, ...]


class Memory(NamedTuple):
    keys: Any  # [..., K, S, E]
    values: Any  # [..., K, S, E]


class Placement(NamedTuple):
    """Where the sequences of one level stand."""

    positions: jax.Array  # [B, N, T]
    key_positions: jax.Array  # [B, N, S]: the ancestors' tokens, then the sequence's own
    ends: jax.Array  # [B, N]: the position of the next token


def _of_parent(array: jax.Array, level: Level) -> jax.Array:
    return jax.vmap(lambda shard, parent: shard[parent])(array, level.parent)


def place(tree: Tree) -> list[Placement]:
    placements: list[Placement] = []
    for level in tree:
        start = _of_parent(placements[-1].ends, level) if placements else jnp.zeros_like(level.lengths)
        offsets = jnp.arange(level.tokens.shape[-1])
        positions = start[..., None] + offsets
        keys = jnp.where(offsets < level.lengths[..., None], positions, _PADDING)
        if placements:
            keys = jnp.concatenate([_of_parent(placements[-1].key_positions, level), keys], -1)
        placements.append(Placement(positions, keys, start + level.lengths))
    return placements


def flatten(arrays: Sequence[jax.Array]) -> jax.Array:
    """Lays one array `[B, N, T, ...]` for each level end to end, as `[B, X, ...]`."""
    return jnp.concatenate([array.reshape(len(array), -1, *array.shape[3:]) for array in arrays], 1)


def unflatten(flat: jax.Array, tree: Tree) -> list[jax.Array]:
    parts, start = [], 0
    for level in tree:
        shards, count, length = level.tokens.shape
        parts.append(flat[:, start : start + count * length].reshape(shards, count, length, *flat.shape[2:]))
        start += count * length
    return parts


def _visible(queries: jax.Array, keys: jax.Array, window: jax.Array | None) -> jax.Array:
    """Whether a query sees a key, from their positions."""
    return (keys <= queries) if window is None else (keys <= queries) & (queries - keys < window)


def tree_attention(
    tree: Tree,
    placements: Sequence[Placement],
    queries: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    window: jax.Array | None,
) -> tuple[jax.Array, Memory]:
    """Each sequence attends to its ancestors and causally to itself, never to its siblings.

    Returns the outputs `[B, X, H, E]`, and all that each sequence of the last level saw `[B, N, K, S, E]`.
    """
    outputs = []
    memories: list[Memory] = []
    parts = (unflatten(array, tree) for array in (queries, keys, values))
    for level, placement, q, k, v in zip(tree, placements, *parts, strict=True):
        memory = Memory(k.swapaxes(2, 3), v.swapaxes(2, 3))
        if memories:
            pairs = zip(memories[-1], memory, strict=True)
            memory = Memory(*(jnp.concatenate([_of_parent(old, level), new], 3) for old, new in pairs))
        memories.append(memory)
        grouped = q.reshape(*k.shape[:4], -1, k.shape[-1])
        scores = jnp.einsum("bntkre,bnkse->bnktrs", grouped, memory.keys, preferred_element_type=jnp.float32)
        visible = _visible(placement.positions[..., None], placement.key_positions[:, :, None], window)
        weights = jax.nn.softmax(jnp.where(visible[:, :, None, :, None], scores, _HIDDEN)).astype(v.dtype)
        outputs.append(jnp.einsum("bnktrs,bnkse->bntkre", weights, memory.values).reshape(q.shape))
    return flatten(outputs), memories[-1]


def decode_attention(
    queries: jax.Array, prompts: Memory, placement: Placement, own: Memory, step: jax.Array, window: jax.Array | None
) -> jax.Array:
    """One new token `[B, P * G, H, E]` of each sample attends to its prompt and to its own tokens.

    `prompts` is `[B, P, K, S, E]`, stored and read once for a whole group. `own` is `[B, P, K, G, T, E]`,
    written up to `step`.
    """
    shards, count, kv_heads, group, length, head_size = own.values.shape
    q = queries.reshape(shards, count, group, kv_heads, -1, head_size).swapaxes(2, 3)
    on_prompt = jnp.einsum("bpkgre,bpkse->bpkgrs", q, prompts.keys, preferred_element_type=jnp.float32)
    on_own = jnp.einsum("bpkgre,bpkgte->bpkgrt", q, own.keys, preferred_element_type=jnp.float32)
    visible = _visible(placement.ends[..., None] + step, placement.key_positions, window)
    on_prompt = jnp.where(visible[:, :, None, None, None], on_prompt, _HIDDEN)
    on_own = jnp.where(_visible(step, jnp.arange(length), window), on_own, _HIDDEN)
    weights = jax.nn.softmax(jnp.concatenate([on_prompt, on_own], -1)).astype(q.dtype)
    mixed = jnp.einsum("bpkgrs,bpkse->bpkgre", weights[..., :-length], prompts.values)
    mixed += jnp.einsum("bpkgrt,bpkgte->bpkgre", weights[..., -length:], own.values)
    return mixed.swapaxes(2, 3).reshape(queries.shape)
