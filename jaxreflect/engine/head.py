"""From tokens to per-token values, without ever holding all their logits."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxreflect.engine import squeeze
from jaxreflect.model import attention
from jaxreflect.model.attention import Tree, take
from jaxreflect.model.decoder import Decoder, Params, Pass, by_vocabulary, logits, output_matrix, window_of


def forward(decoder: Decoder, params: Params, tree: Tree, sink: Params | None = None) -> Pass:
    """Runs the tree. Its `hidden` states `[B, N, T, D]` are those of the last level."""
    placements = attention.place(tree)
    squeezed, padded = squeeze.moves(tree)

    def attend(q: jax.Array, k: jax.Array, v: jax.Array, cache: None, layer: Any) -> tuple[jax.Array, None]:
        inputs = padded(q), padded(k), padded(v), window_of(decoder.arch, layer)
        return squeezed(attention.tree_attention(decoder.execution, tree, placements, *inputs)[0]), None

    tokens = squeezed(attention.flatten([level.tokens for level in tree]))
    positions = squeezed(attention.flatten([placement.positions for placement in placements]))
    result = decoder(params, tokens, positions, attend, sink=sink)
    return result._replace(hidden=attention.unflatten(padded(result.hidden), tree)[-1])


def hidden_states(decoder: Decoder, params: Params, tree: Tree) -> jax.Array:
    return forward(decoder, params, tree).hidden


def token_logprobs(logits: jax.Array, tokens: jax.Array) -> jax.Array:
    """Log-probabilities `[...]` of `tokens [...]` under `logits [..., V]`."""
    return jnp.take_along_axis(logits, tokens[..., None], -1)[..., 0] - jax.nn.logsumexp(logits, -1)


def map_chunks(
    function: Callable[[Any], Any],
    inputs: Any,
    mask: jax.Array,
    chunk: int,
    dearer: tuple[Callable[[Any], Any], jax.Array] | None = None,
) -> Any:
    """Applies `function` to the positions under `mask [B, N, T]`, at most `chunk` in a shard at a time.

    It maps a tree of `[B, C, ...]` to a tree of `[B, C]`. The result is a tree of `[B, N, T]` that is 0 outside
    the mask. The backward pass recomputes each chunk, so its logits are never kept.

    `dearer` is a function with outputs of the same form, and the part of the mask on which it must be used instead.
    """
    shards, total = len(mask), mask[0].size
    count = -(-total // chunk)
    functions, masks = ([function, dearer[0]], [mask, dearer[1]]) if dearer else ([function], [mask])
    need = jnp.stack(masks).sum(0, jnp.int32).reshape(shards, total)
    flat = jax.tree.map(lambda array: array.reshape(shards, total, *array.shape[3:]), inputs)
    if count == 1:
        outputs = functions[-1](flat)
    else:
        size = -(-total // count)
        # The neediest positions go first, so that later chunks are cheaper, and the last often empty.
        ranks = jnp.cumsum(jnp.concatenate([need == level for level in range(len(masks), -1, -1)], 1), 1) - 1
        back = take(ranks, (len(masks) - need) * total + jnp.arange(total))
        order = jax.vmap(lambda places: jnp.zeros_like(places).at[places].set(jnp.arange(total)))(back)
        indices = jnp.pad(order, ((0, 0), (0, count * size - total))).reshape(shards, count, size)
        pieces = jax.tree.map(lambda array: take(array, indices).swapaxes(0, 1), flat)

        def skip(piece: Any) -> Any:
            return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, piece))

        run = jax.checkpoint(lambda pair: jax.lax.switch(pair[0], [skip, *functions], pair[1]), prevent_cse=False)
        outputs = jax.lax.map(run, (take(need, indices[..., 0]).max(0), pieces))
        outputs = jax.tree.map(lambda array: take(array.swapaxes(0, 1).reshape(shards, -1), back), outputs)
    return jax.tree.map(lambda array: jnp.where(mask, array.reshape(mask.shape), 0), outputs)


def score(
    decoder: Decoder, chunk: int, params: Params, tree: Tree, targets: jax.Array, temperature: jax.Array
) -> jax.Array:
    """Log-probabilities `[B, N, T]` of `targets` after the tree's last level. `temperature` broadcasts to them."""
    matrix = by_vocabulary(output_matrix(params), decoder.execution)

    def head(piece: tuple[jax.Array, jax.Array, jax.Array]) -> jax.Array:
        return token_logprobs(logits(piece[0], matrix, decoder.execution) / piece[2][..., None], piece[1])

    mask = jnp.arange(targets.shape[-1]) < tree[-1].lengths[..., None]
    inputs = hidden_states(decoder, params, tree), targets, jnp.broadcast_to(temperature, targets.shape)
    return map_chunks(head, inputs, mask, chunk)
