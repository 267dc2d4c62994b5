"""Per-token weights and advantages from a teacher's log-probabilities `log q` of the tokens that `p` sampled."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Real

from jaxreflect.losses._arrays import Numeric, namespace


def gate(
    logprobs: Float[Array, "*B"], teacher_logprobs: Float[Array, "*B"], sharpness: float = 5.0
) -> Float[Array, "*B"]:
    """`sigmoid(sharpness * (log q - log p))` at each sampled token, without gradient."""
    chex.assert_equal_shape([logprobs, teacher_logprobs])
    return jax.lax.stop_gradient(jax.nn.sigmoid(sharpness * (teacher_logprobs - logprobs)))


def gated_gap(
    logprobs: Float[Array, "*B"], teacher_logprobs: Float[Array, "*B"], sharpness: float = 5.0
) -> Float[Array, "*B"]:
    """`gate * (log q - log p)`. As a loss it raises every sampled token, and most those that `q` prefers."""
    return gate(logprobs, teacher_logprobs, sharpness) * (jax.lax.stop_gradient(teacher_logprobs) - logprobs)


def future_cost(costs: Float[Array, "*B T"], mask: Bool[Array, "*B T"], *, mean: bool = True) -> Float[Array, "*B T"]:
    """At each token, the mean or the sum of the later costs under `mask`, without gradient.

    A negative cost counts as 0. With the sum, `cost + future_cost * log p` has the gradient of the expected total cost.
    """
    chex.assert_equal_shape([costs, mask])

    def later(values: jax.Array) -> jax.Array:
        return jax.lax.cumsum(values, values.ndim - 1, reverse=True) - values

    total = later(jnp.where(mask, jnp.maximum(jax.lax.stop_gradient(costs), 0), 0))
    return total / jnp.maximum(later(jnp.asarray(mask, jnp.float32)), 1) if mean else total


def departure_weight(divergences: Float[Array, "*B"], margin: float = 0.2, cap: float = 2.0) -> Float[Array, "*B"]:
    """`min(cap, exp(max(0, D - margin)))`, without gradient: above 1 where the student diverges from its teacher."""
    return jnp.minimum(jnp.exp(jnp.maximum(jax.lax.stop_gradient(divergences) - margin, 0)), cap)


def rhythm_gate(
    entropies: Float[Array, "*B T"],
    teacher_entropies: Float[Array, "*B T"],
    mask: Bool[Array, "*B T"],
    *,
    window: int,
    scale: float,
) -> Float[Array, "*B T"]:
    """`clip((d_q - d_p) / scale, 0, 1)`, without gradient: open where a token settles more for `q` than for `p`.

    `d` is how far entropy drops at a token: its mean over the `window` places that end with the token, less its mean
    over the next `window` places. Only places under `mask` count. A rise is 0, and so is a drop with no place after it.
    """
    chex.assert_equal_shape([entropies, teacher_entropies, mask])
    length, leading = mask.shape[-1], mask.ndim - 1

    def sums(values: jax.Array) -> jax.Array:
        """`[2, *B, T]`: over the window up to each token, and over the one after it."""
        padding = [(0, 0)] * leading + [(window - 1, window)]
        shape = (1,) * leading + (window,)
        total = jax.lax.reduce_window(jnp.where(mask, values, 0.0), 0.0, jax.lax.add, shape, (1,) * mask.ndim, padding)
        return jnp.stack([total[..., :length], total[..., window:]])

    counts = sums(jnp.ones(mask.shape))

    def drop(values: jax.Array) -> jax.Array:
        before, after = sums(jax.lax.stop_gradient(values)) / jnp.maximum(counts, 1)
        return jnp.where(mask & (counts[1] > 0), jnp.maximum(before - after, 0), 0)

    return jnp.clip((drop(teacher_entropies) - drop(entropies)) / scale, 0, 1)


def hint_contrast(right_logprobs: Real[Numeric, "*B"], wrong_logprobs: Real[Numeric, "M *B"]) -> Float[Numeric, "*B"]:
    """`log q(y | right hint) - log mean_j q(y | wrong hint j)`.

    Any effect that all hints share, such as a change of style, cancels.
    """
    xp = namespace(right_logprobs, wrong_logprobs)
    wrong = xp.asarray(wrong_logprobs)
    return xp.asarray(right_logprobs) - wrong.max(0) - xp.log(xp.exp(wrong - wrong.max(0)).mean(0))


def shift_keeping_sign(advantages: Real[Numeric, "#*B"], shifts: Real[Numeric, "#*B"]) -> Real[Numeric, "*B"]:
    """`advantages + shifts`, clipped at 0 so that the verifier still decides the sign. An advantage of 0 stays 0."""
    xp = namespace(advantages, shifts)
    sign = xp.sign(advantages)
    return sign * xp.maximum(sign * (xp.asarray(advantages) + xp.asarray(shifts)), 0)
