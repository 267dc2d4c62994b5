"""From tokens to per-token values, without ever holding all their logits."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxreflect.model import attention
from jaxreflect.model.attention import Pack, take
from jaxreflect.model.decoder import (
    Decoder,
    Params,
    Pass,
    by_vocabulary,
    head_weight,
    logits,
    output_matrix,
    scalars,
    window_of,
)


def forward(decoder: Decoder, params: Params, pack: Pack, sink: Params | None = None, routes: Any = None) -> Pass:
    view = attention.view_of(pack)

    def attend(q: jax.Array, k: jax.Array, v: jax.Array, cache: None, layer: Any) -> tuple[jax.Array, None]:
        return attention.attend(decoder.execution, view, q, k, v, window_of(decoder.arch, layer)), None

    return decoder(params, pack.tokens, pack.positions, attend, sink=sink, images=pack.images, routes=routes)


def hidden_states(decoder: Decoder, params: Params, pack: Pack) -> jax.Array:
    return forward(decoder, params, pack).hidden


def values(decoder: Decoder, params: Params, pack: Pack) -> jax.Array:
    """The scalar head's `[B, X]`."""
    weight = head_weight(params)
    assert weight is not None
    return scalars(hidden_states(decoder, params, pack), weight)


def expert_counts(decoder: Decoder, params: Params, pack: Pack, routes: jax.Array, mask: jax.Array) -> jax.Array:
    """`[M]`: how often the tokens under `mask [B, X]` choose each expert, over all layers."""
    routing = forward(decoder, params, pack, routes=routes).routing
    assert routing
    is_chosen = routing.choices[..., None] == jnp.arange(routing.probabilities.shape[-1])
    return (is_chosen & mask[..., None, None, None]).sum((0, 1, 2, 3))


def align(earlier: jax.Array, hidden: jax.Array, sources: jax.Array) -> jax.Array:
    """Adds a teacher's `hidden` states to `earlier [B, X, D]`, at the student's places for the same tokens."""
    return earlier + take(hidden, sources)


def token_logprobs(logits: jax.Array, tokens: jax.Array) -> jax.Array:
    """Log-probabilities `[...]` of `tokens [...]` under `logits [..., V]`."""
    return jnp.take_along_axis(logits, tokens[..., None], -1)[..., 0] - jax.nn.logsumexp(logits, -1)


def token_ranks(logits: jax.Array, tokens: jax.Array) -> jax.Array:
    """The ranks `[...]` of `tokens [...]` under `logits [..., V]`. The likeliest token has the rank 1."""
    return 1.0 + (logits > jnp.take_along_axis(logits, tokens[..., None], -1)).sum(-1)


def token_leads(logits: jax.Array, tokens: jax.Array) -> jax.Array:
    """How far the likeliest token's probability is above the second's, `[...]`, whichever `tokens` were taken."""
    top = jax.lax.top_k(jax.nn.softmax(logits), 2)[0]
    return top[..., 0] - top[..., 1]


def map_chunks(
    function: Callable[[Any], Any],
    inputs: Any,
    mask: jax.Array,
    chunk: int,
    most: int,
    dearer: tuple[Callable[[Any], Any], jax.Array] | None = None,
) -> Any:
    """Applies `function` to the up to `most` positions of a shard under `mask [B, X]`, at most `chunk` at a time.

    It maps a tree of `[B, C, ...]` to a tree of `[B, C]`. The result is a tree of `[B, X]` that is 0 outside
    the mask. Where there are several chunks, the backward pass recomputes each, so their logits are never kept.

    `dearer` is a function with outputs of the same form, and the part of the mask on which it must be used instead.
    """
    (shards, total), most = mask.shape, min(most, mask.shape[1])
    count = -(-most // chunk)
    size = -(-most // count)
    functions, masks = ([function, dearer[0]], [mask, dearer[1]]) if dearer else ([function], [mask])
    need = jnp.stack(masks).sum(0, jnp.int32)
    # The neediest positions go first, so that later chunks are cheaper, and the last often empty.
    ranks = jnp.cumsum(jnp.concatenate([need == level for level in range(len(masks), -1, -1)], 1), 1) - 1
    back = take(ranks, (len(masks) - need) * total + jnp.arange(total))
    place = jax.vmap(lambda at: jnp.zeros(total, int).at[at].set(jnp.arange(total), unique_indices=True))
    order = place(back)[:, : count * size]

    def chunked(array: jax.Array) -> jax.Array:
        spare = [(0, 0), (0, count * size - order.shape[1])] + [(0, 0)] * (array.ndim - 2)
        return jnp.pad(take(array, order), spare, "edge").reshape(shards, count, size, *array.shape[2:]).swapaxes(0, 1)

    def skip(piece: Any) -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, piece))

    pieces = jax.tree.map(chunked, inputs)
    if count == 1:
        outputs = jax.tree.map(lambda array: array[None], functions[-1](jax.tree.map(lambda array: array[0], pieces)))
    else:
        run = jax.checkpoint(lambda pair: jax.lax.switch(pair[0], [skip, *functions], pair[1]), prevent_cse=False)
        outputs = jax.lax.map(run, (chunked(need)[..., 0].max(1), pieces))
    return jax.tree.map(lambda array: jnp.where(mask, take(array.swapaxes(0, 1).reshape(shards, -1), back), 0), outputs)


def score(
    measure: Callable[[jax.Array, jax.Array], jax.Array],
    decoder: Decoder,
    chunk: int,
    params: Params,
    pack: Pack,
    places: jax.Array,
    targets: jax.Array,
    mask: jax.Array,
    temperature: jax.Array,
    routes: jax.Array | None = None,
) -> jax.Array:
    """A `measure` `[B, X]` of the `targets` under `mask`, which lie among `places [B, N, T]`."""
    matrix = by_vocabulary(output_matrix(params), decoder.execution)

    def head(piece: tuple[jax.Array, jax.Array, jax.Array]) -> jax.Array:
        return measure(logits(piece[0], matrix, decoder.execution) / piece[2][..., None], piece[1])

    hidden = forward(decoder, params, pack, routes=routes).hidden
    return map_chunks(head, (hidden, targets, temperature), mask, chunk, places[0].size)
