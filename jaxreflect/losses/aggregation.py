"""How token losses become one number."""

from typing import Literal, get_args

import chex
import jax
import jax.numpy as jnp

from jaxreflect.losses._arrays import Numeric, namespace

Aggregation = Literal["token_mean", "sequence_mean", "sequence_sum", "fixed_length"]


def response_scales(lengths: Numeric, mode: Aggregation, max_length: int | None = None) -> Numeric:
    """The factor `[N]` on each token of a response, from the counts `[N]` of trained tokens.

    Taken over a whole batch, the factors make the loss a plain sum, which can be split in any way.
    """
    xp = namespace(lengths)
    lengths = xp.asarray(lengths)
    chex.assert_rank(lengths, 1)
    responses = xp.maximum((lengths > 0).sum(), 1)
    if mode == "token_mean":
        divisor = xp.maximum(lengths.sum(), 1)
    elif mode == "sequence_mean":
        divisor = responses * xp.maximum(lengths, 1)
    elif mode == "sequence_sum":
        divisor = responses
    elif mode == "fixed_length":
        if max_length is None:
            raise ValueError("the aggregation 'fixed_length' needs max_length")
        divisor = responses * max_length
    else:
        raise ValueError(f"mode must be one of {get_args(Aggregation)}, not {mode!r}")
    return (lengths > 0) / divisor


def aggregate(
    losses: jax.Array, mask: jax.Array, mode: Aggregation = "token_mean", max_length: int | None = None
) -> jax.Array:
    """Reduces token losses `[N, T]` under a mask `[N, T]` to a scalar.

    `token_mean` divides the sum by the number of tokens (DAPO). `sequence_mean` is the mean of each
    response's mean (classic GRPO). `sequence_sum` is the mean of each response's sum. `fixed_length` divides
    that by `max_length` (Dr. GRPO). A response with no unmasked token is not counted.
    """
    chex.assert_rank(losses, 2)
    chex.assert_equal_shape([losses, mask])
    mask = jnp.asarray(mask, bool)
    return jnp.sum(jnp.where(mask, losses, 0) * response_scales(mask.sum(-1), mode, max_length)[:, None])
