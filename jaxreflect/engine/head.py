"""From tokens to per-token values, without ever holding all their logits."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxreflect.model import attention
from jaxreflect.model.attention import Tree
from jaxreflect.model.decoder import Decoder, Params, Pass, logits, output_matrix, window_of


def forward(decoder: Decoder, params: Params, tree: Tree, sink: Params | None = None) -> Pass:
    """Runs the tree. Its `hidden` states `[B, N, T, D]` are those of the last level."""
    placements = attention.place(tree)

    def attend(q: jax.Array, k: jax.Array, v: jax.Array, cache: None, layer: Any) -> tuple[jax.Array, None]:
        window = window_of(decoder.arch, layer)
        return attention.tree_attention(decoder.execution, tree, placements, q, k, v, window)[0], None

    tokens = attention.flatten([level.tokens for level in tree])
    positions = attention.flatten([placement.positions for placement in placements])
    result = decoder(params, tokens, positions, attend, sink=sink)
    return result._replace(hidden=attention.unflatten(result.hidden, tree)[-1])


def hidden_states(decoder: Decoder, params: Params, tree: Tree) -> jax.Array:
    return forward(decoder, params, tree).hidden


def token_logprobs(logits: jax.Array, tokens: jax.Array) -> jax.Array:
    """Log-probabilities `[...]` of `tokens [...]` under `logits [..., V]`."""
    return jnp.take_along_axis(logits, tokens[..., None], -1)[..., 0] - jax.nn.logsumexp(logits, -1)


def map_chunks(function: Callable[[Any], Any], inputs: Any, mask: jax.Array, chunk: int) -> Any:
    """Applies `function` to the positions under `mask [B, N, T]`, at most `chunk` in a shard at a time.

    It maps a tree of `[B, C, ...]` to a tree of `[B, C]`. The result is a tree of `[B, N, T]` that is 0 outside
    the mask. The backward pass recomputes each chunk, so its logits are never kept.
    """
    shards, total = len(mask), mask[0].size
    count = -(-total // chunk)
    flat_mask, flat = jax.tree.map(lambda array: array.reshape(shards, total, *array.shape[3:]), (mask, inputs))
    if count == 1:
        outputs = function(flat)
    else:
        take = jax.vmap(lambda array, index: array[index])
        size = -(-total // count)
        # Masked-in positions go first, so that the last chunks are often empty and can be skipped.
        chosen, others = jnp.cumsum(flat_mask, 1), jnp.cumsum(~flat_mask, 1)
        back = jnp.where(flat_mask, chosen, chosen[:, -1:] + others) - 1
        order = jax.vmap(lambda places: jnp.zeros_like(places).at[places].set(jnp.arange(total)))(back)
        indices = jnp.pad(order, ((0, 0), (0, count * size - total))).reshape(shards, count, size)
        pieces = jax.tree.map(lambda array: take(array, indices).swapaxes(0, 1), flat)
        needed = jnp.arange(count) * size < flat_mask.sum(1).max()

        def skip(piece: Any) -> Any:
            return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, piece))

        run = jax.checkpoint(lambda pair: jax.lax.cond(pair[0], function, skip, pair[1]), prevent_cse=False)
        outputs = jax.lax.map(run, (needed, pieces))
        outputs = jax.tree.map(lambda array: take(array.swapaxes(0, 1).reshape(shards, -1), back), outputs)
    return jax.tree.map(lambda array: jnp.where(mask, array.reshape(mask.shape), 0), outputs)


def score(
    decoder: Decoder, chunk: int, params: Params, tree: Tree, targets: jax.Array, temperature: jax.Array
) -> jax.Array:
    """Log-probabilities `[B, N, T]` of `targets` after the tree's last level."""

    def head(piece: tuple[jax.Array, jax.Array]) -> jax.Array:
        return token_logprobs(logits(piece[0], output_matrix(params), decoder.execution) / temperature, piece[1])

    mask = jnp.arange(targets.shape[-1]) < tree[-1].lengths[..., None]
    return map_chunks(head, (hidden_states(decoder, params, tree), targets), mask, chunk)
