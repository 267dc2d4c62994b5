"""Attention over packed sequences that share their beginnings.

Shapes, beside the decoder's: `N` blocks of `T` queries, each of which looks at up to `S` keys.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from jaxreflect.model import flash, kernels
from jaxreflect.model.execution import BATCH, Execution
from jaxreflect.model.views import View, Window

HEADS = PartitionSpec(BATCH, None, "tensor")  # How `[B, X, H or K, E]` is split over the mesh.
SHARDS = PartitionSpec(BATCH)


class Pack(NamedTuple):
    """A prefix tree of tokens in depth-first order, so that a shared beginning is computed once.

    Token `q` sees token `k` where `k <= q < ends[k]`. All that a block sees before its first token are that token's
    ancestors, so attention costs what the longest sequence does, however many are packed.
    """

    tokens: Any  # [B, X]
    positions: Any  # [B, X]
    ends: Any  # [B, X]: one past the last token that continues this one.
    ancestors: Any  # [B, N, S - T]: of each block's first token, the nearest first, and then X.
    images: Any = None  # The decoder's `ImageInputs`, which `engine.seeing` adds.


def take(array: jax.Array, indices: jax.Array) -> jax.Array:
    """Indexes the second axis of `array [B, ...]` by `indices [B, ...]`, within each shard.

    An index past the end gives 0. No other may occur twice, which lets a GPU's gradient do without atomic sums.
    """
    return jax.vmap(lambda shard, at: shard.at[at].get(mode="fill", fill_value=0, unique_indices=True))(array, indices)


def interleave(keys: jax.Array, values: jax.Array) -> jax.Array:
    """`[..., 2K, E]`, with each head's key before its value."""
    return jnp.stack([keys, values], -2).reshape(*keys.shape[:-2], -1, keys.shape[-1])


def on_each_device(execution: Execution, function: Callable[..., Any], inputs: Any, outputs: Any) -> Callable[..., Any]:
    """The compiler can split neither a kernel nor a loop whose length is a shard's own."""
    if execution.mesh is None or execution.mesh.size == 1:
        return function
    return jax.shard_map(function, mesh=execution.mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


def view_of(pack: Pack) -> View:
    """Each block looks at itself, and then at its ancestors."""
    (shards, blocks, _), size = pack.ancestors.shape, pack.tokens.shape[1]
    indices = jnp.arange(size).reshape(blocks, -1)
    keys = jnp.concatenate([jnp.broadcast_to(indices, (shards, *indices.shape)), pack.ancestors], -1)
    look_up = jax.vmap(lambda shard, at: shard.at[at].get(mode="fill", fill_value=0))
    return View(
        positions=pack.positions.reshape(shards, blocks, -1),
        keys=keys,
        key_positions=look_up(pack.positions, keys),
        since=keys - indices[:, :1],
        until=look_up(pack.ends, keys) - indices[:, :1],
        counts=(keys < size).sum(-1),
    )


def attend_in_shard(
    execution: Execution, queries: jax.Array, memory: jax.Array, view: View, window: Window | None
) -> jax.Array:
    """Outputs `[1, X, H, E]` for one shard's scaled queries. `view` points into `memory [rows, 2K, E]`."""
    view = jax.tree.map(lambda array: array[0], view)
    blocks = queries.reshape(*view.positions.shape, *queries.shape[2:])
    reach = window.reach if window else None
    if reach is not None:  # After the block's own keys, those beyond every query's window come last.
        near = view.positions.min(1, keepdims=True) - view.key_positions[:, blocks.shape[1] :] < reach
        view = view._replace(counts=jnp.minimum(view.counts, blocks.shape[1] + near.sum(1)))
    if execution.attention == "xla":
        return flash.attend(execution.platform, blocks, memory, view, reach).reshape(queries.shape)
    return kernels.attend(execution, blocks, memory, view, reach).reshape(queries.shape)


def attend(
    execution: Execution, view: View, queries: jax.Array, keys: jax.Array, values: jax.Array, window: Window | None
) -> jax.Array:
    """Outputs `[B, X, H, E]` of a pack's tokens, from their own keys and values."""

    def local(queries: jax.Array, memory: jax.Array, view: View, window: Window | None) -> jax.Array:
        return attend_in_shard(execution, queries, memory[0], view, window)

    split = on_each_device(execution, local, (HEADS, HEADS, SHARDS, PartitionSpec()), HEADS)
    return split(queries, interleave(keys, values), view, window)
