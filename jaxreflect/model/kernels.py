"""The attention of one level's sequences to their ancestors and themselves, by each kernel.

Shapes, beside the decoder's: `N` sequences of `T` tokens, and `S` keys, of which the last `T` are the sequence's own.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from jaxreflect.model.execution import BATCH, Execution

PADDING = 2**30  # The position of a padded key: later than every query, so none sees it.
HIDDEN = -1e30  # Finite, so that a query that sees no key gets no NaN.

_LANES, _BLOCK = 128, 512  # Splash's smallest and our largest tile.


class Memory(NamedTuple):
    keys: Any  # [..., K, S, E]
    values: Any  # [..., K, S, E]


class Placement(NamedTuple):
    """Where the sequences of one level stand."""

    positions: jax.Array  # [B, N, T]
    key_positions: jax.Array  # [B, N, S]
    ends: jax.Array  # [B, N]: the position of the next token


class Window(NamedTuple):
    size: int  # How many tokens a query sees, its own included.
    active: jax.Array  # Whether this layer has the window.


def visible(queries: jax.Array, keys: jax.Array, window: Window | None) -> jax.Array:
    """Whether a query sees a key, from their positions."""
    causal = keys <= queries
    return causal if window is None else causal & (~window.active | (queries - keys < window.size))


def attend(
    execution: Execution, queries: jax.Array, memory: Memory, placement: Placement, window: Window | None
) -> jax.Array:
    """Outputs `[B, N, T, H, E]` for scaled queries of that shape and a memory `[B, N, K, S, E]`."""
    if execution.attention == "splash":
        return _splash(execution, queries, memory, placement, window)
    if execution.attention == "cudnn":
        return _cudnn(execution, queries, memory, placement, window)
    return _plain(queries, memory, placement, window)


def _plain(queries: jax.Array, memory: Memory, placement: Placement, window: Window | None) -> jax.Array:
    grouped = queries.reshape(*queries.shape[:3], memory.keys.shape[2], -1, queries.shape[-1])
    scores = jnp.einsum("bntkre,bnkse->bnktrs", grouped, memory.keys, preferred_element_type=jnp.float32)
    seen = visible(placement.positions[..., None], placement.key_positions[:, :, None], window)
    weights = jax.nn.softmax(jnp.where(seen[:, :, None, :, None], scores, HIDDEN)).astype(queries.dtype)
    return jnp.einsum("bnktrs,bnkse->bntkre", weights, memory.values).reshape(queries.shape)


def _cudnn(
    execution: Execution, queries: jax.Array, memory: Memory, placement: Placement, window: Window | None
) -> jax.Array:
    """Its causal mask has no offset, so it is given each sequence's mask `[T, S]`, one for all heads."""
    seen = visible(placement.positions[..., None], placement.key_positions[:, :, None], window)[:, :, None]
    backend: Any = "cudnn" if execution.platform == "gpu" else "xla"  # The same call can be checked on a CPU.

    def local(q: jax.Array, k: jax.Array, v: jax.Array, seen: jax.Array) -> jax.Array:
        batch = q.shape[:2]
        q, k, v = (array.reshape(-1, *array.shape[2:]).swapaxes(1, 2) for array in (q, k, v))
        mask = seen.reshape(-1, *seen.shape[2:])
        mixed = jax.nn.dot_product_attention(q, k, v, mask=mask, scale=1.0, implementation=backend)
        return mixed.reshape(*batch, *mixed.shape[1:]).swapaxes(2, 3)

    return _on_each_device(execution, local)(queries.swapaxes(2, 3), *memory, seen).swapaxes(2, 3)


def _on_each_device(execution: Execution, kernel: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """The compiler cannot split a kernel. Its queries, keys and values are `[B, N, H or K, ...]`, before a mask."""
    if execution.mesh is None:
        return kernel
    heads = PartitionSpec(BATCH, None, "tensor")
    specs = heads, heads, heads, PartitionSpec(BATCH)
    return jax.shard_map(kernel, mesh=execution.mesh, in_specs=specs, out_specs=heads, check_vma=False)


def _splash(
    execution: Execution, queries: jax.Array, memory: Memory, placement: Placement, window: Window | None
) -> jax.Array:
    """The mask is static: causal, offset by the ancestors' length. A segment id hides their padding."""
    length = queries.shape[2]
    earlier = memory.keys.shape[3] - length
    # A sequence's own padding comes last, so only other padding sees it.
    real = (placement.key_positions < PADDING) | (jnp.arange(earlier + length) >= earlier)
    if window and earlier:
        # A static window counts slots, so the padding must not lie between a query and its ancestors.
        order = jnp.argsort(real, stable=True)
        memory = jax.tree.map(lambda array: jnp.take_along_axis(array, order[:, :, None, :, None], 3), memory)
        real = jnp.sort(real)

    block = min(max(1 << (length // 2).bit_length() >> 1, _LANES), _BLOCK)
    before, after = -earlier % block, -length % block
    q = jnp.pad(queries.swapaxes(2, 3), [(0, 0)] * 3 + [(0, after), (0, 0)])
    k, v = (jnp.pad(array, [(0, 0)] * 3 + [(before, after), (0, 0)]) for array in memory)
    segments = jnp.pad(real.astype(jnp.int32), [(0, 0), (0, 0), (before, after)], constant_values=((0, 1),))

    def run(size: int | None) -> jax.Array:
        local = functools.partial(_splash_shard, block, size, execution.platform != "tpu")
        return _on_each_device(execution, local)(q, k, v, segments)

    mixed = jax.lax.cond(window.active, lambda: run(window.size), lambda: run(None)) if window else run(None)
    return mixed[..., :length, :].swapaxes(2, 3)


def _splash_shard(
    block: int, window: int | None, interpret: bool, q: jax.Array, k: jax.Array, v: jax.Array, segments: jax.Array
) -> jax.Array:
    from jax.experimental.pallas.ops.tpu import splash_attention as splash  # Slow to import.

    heads, length, keys = *q.shape[2:4], k.shape[3]
    mask = splash.LocalMask((length, keys), (window and window - 1, 0), offset=keys - length)
    tiles = ("q", "kv", "q_dkv", "kv_dkv", "q_dq", "kv_dq")
    blocks = splash.BlockSizes(**{f"block_{tile}": block for tile in tiles})  # type: ignore[arg-type]
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([mask] * heads), block_sizes=blocks, interpret=interpret
    )

    def one(q: jax.Array, k: jax.Array, v: jax.Array, segments: jax.Array) -> jax.Array:
        return kernel(q, k, v, splash.SegmentIds(jnp.ones(length, jnp.int32), segments))

    flat = (array.reshape(-1, *array.shape[2:]) for array in (q, k, v, segments))
    return jax.vmap(one)(*flat).reshape(q.shape)
