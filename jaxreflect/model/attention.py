"""Attention over sequences that share their beginnings.

Shapes, beside the decoder's: `N` sequences in a level and `T` their length, `S` keys.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxreflect.model import kernels
from jaxreflect.model.execution import Execution
from jaxreflect.model.kernels import PADDING, Memory, Placement, Window


class Level(NamedTuple):
    """Right-padded sequences, each of which continues one sequence of the level before."""

    tokens: Any  # [B, N, T]
    lengths: Any  # [B, N]
    parent: Any  # [B, N]; unused in the first level
    kept: Any = None  # [B, C] in the last level of a tree that is squeezed; see `engine.squeeze`


# A shared prefix, then prompts, then completions, for example. Each token is computed once.
Tree = tuple[Level, ...]


def take(array: jax.Array, indices: jax.Array) -> jax.Array:
    """Indexes the second axis of `array [B, ...]` by `indices [B, ...]`, within each shard."""
    return jax.vmap(lambda shard, own: shard[own])(array, indices)


def place(tree: Tree) -> list[Placement]:
    placements: list[Placement] = []
    for level in tree:
        start = take(placements[-1].ends, level.parent) if placements else jnp.zeros_like(level.lengths)
        offsets = jnp.arange(level.tokens.shape[-1])
        positions = start[..., None] + offsets
        keys = jnp.where(offsets < level.lengths[..., None], positions, PADDING)
        if placements:
            keys = jnp.concatenate([take(placements[-1].key_positions, level.parent), keys], -1)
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


def tree_attention(
    execution: Execution,
    tree: Tree,
    placements: Sequence[Placement],
    queries: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    window: Window | None,
) -> tuple[jax.Array, list[Memory]]:
    """Each sequence attends to its ancestors and causally to itself, never to its siblings.

    Returns the outputs `[B, X, H, E]`, and each level's own keys and values `[B, N, K, T, E]`.
    """
    outputs, memories = [], []
    seen = None
    parts = (unflatten(array, tree) for array in (queries, keys, values))
    for level, placement, q, k, v in zip(tree, placements, *parts, strict=True):
        memory = Memory(k.swapaxes(2, 3), v.swapaxes(2, 3))
        memories.append(memory)
        if seen:
            pairs = zip(seen, memory, strict=True)
            memory = Memory(*(jnp.concatenate([take(old, level.parent), new], 3) for old, new in pairs))
        seen = memory
        outputs.append(kernels.attend(execution, q, memory, placement, window))
    return flatten(outputs), memories
