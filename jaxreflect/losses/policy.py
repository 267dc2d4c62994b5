"""Losses on the log-probabilities of sampled tokens."""

from typing import Literal

import chex
import jax
import jax.numpy as jnp

Estimator = Literal["k1", "k2", "k3"]
LossEstimator = Literal["k2", "k3"]  # Those that make sense as a loss.

MAX_LOG_RATIO = 20.0  # Keeps exp() and its gradient finite.


def _log_ratio(numerator: jax.Array, denominator: jax.Array) -> jax.Array:
    chex.assert_equal_shape([jnp.asarray(numerator), jnp.asarray(denominator)])
    return jnp.clip(numerator - denominator, -MAX_LOG_RATIO, MAX_LOG_RATIO)


def clipped_policy_loss(
    logprobs: jax.Array,
    old_logprobs: jax.Array,
    advantages: jax.Array,
    *,
    clip_low: float = 0.2,
    clip_high: float = 0.2,
    dual_clip: float | None = None,
) -> jax.Array:
    """`-min(rho A, clip(rho, 1 - clip_low, 1 + clip_high) A)` with `rho = p / p_old` (arXiv 1707.06347).

    Args:
      logprobs: `[..., T]`, the only argument that gets a gradient.
      old_logprobs: `[..., T]`. On-policy, pass `logprobs` again.
      advantages: `[..., T]`, or `[...]` for one value a response.
      clip_low: how far the ratio may fall.
      clip_high: how far it may rise.
      dual_clip: where `A < 0`, caps the loss at `-dual_clip * A`.

    Returns:
      Token losses `[..., T]`.
    """
    advantages = jax.lax.stop_gradient(jnp.asarray(advantages))
    chex.assert_shape(advantages, logprobs.shape[: max(advantages.ndim, logprobs.ndim - 1)])
    if advantages.ndim < logprobs.ndim:
        advantages = advantages[..., None]
    ratio = jnp.exp(_log_ratio(logprobs, jax.lax.stop_gradient(old_logprobs)))
    plain, clipped = -ratio * advantages, -jnp.clip(ratio, 1 - clip_low, 1 + clip_high) * advantages
    loss = jnp.where(clipped > plain, clipped, plain)
    if dual_clip is not None:
        loss = jnp.where((advantages < 0) & (ratio > dual_clip), -dual_clip * advantages, loss)
    return loss


def shaped_policy_loss(logprobs: jax.Array, advantages: jax.Array, *, gamma: float = 0.1) -> jax.Array:
    """`-A p / (p + gamma)` at each token `[..., T]`, for tokens that were sampled with help (arXiv 2506.03106).

    The weight on `grad log p` is `A gamma p / (p + gamma)^2`, which is largest at `p = gamma`.
    """
    chex.assert_equal_shape([logprobs, advantages])
    return -jax.lax.stop_gradient(advantages) * jax.nn.sigmoid(logprobs - jnp.log(gamma))


def reference_kl(logprobs: jax.Array, reference_logprobs: jax.Array, estimator: Estimator = "k3") -> jax.Array:
    """Estimates `KL(p || p_ref)` at each sampled token `[..., T]`. The reference gets no gradient.

    With `d = log p_ref - log p`: `k1 = -d`, `k2 = d^2 / 2` and `k3 = exp(d) - d - 1`. The gradient of `k2` is
    that of the KL in expectation; `k3` has the KL's value but not its gradient.
    """
    gap = _log_ratio(jax.lax.stop_gradient(reference_logprobs), logprobs)
    if estimator == "k1":
        return -gap
    if estimator == "k2":
        return gap**2 / 2
    if estimator == "k3":
        return jnp.expm1(gap) - gap
    raise ValueError(f"estimator must be 'k1', 'k2' or 'k3', not {estimator!r}")


def sampler_correction(
    old_logprobs: jax.Array,
    sampler_logprobs: jax.Array,
    mask: jax.Array,
    *,
    cap: float = 2.0,
    per_response: bool = False,
    reject: bool = False,
) -> jax.Array:
    """Importance weights `p_old / mu` `[..., T]` for a sampler `mu` that differs from the learner.

    `per_response` takes the product over the tokens under `mask`. A weight above `cap` becomes `cap`, or 0
    with `reject`. The result has no gradient.
    """
    chex.assert_equal_shape([old_logprobs, mask])
    gap = jnp.where(mask, _log_ratio(old_logprobs, sampler_logprobs), 0)
    weights = jnp.exp(gap.sum(-1, keepdims=True) if per_response else gap)
    return jax.lax.stop_gradient(jnp.where(mask, jnp.where(weights > cap, 0 if reject else cap, weights), 0))
