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


def _per_token(advantages: jax.Array, logprobs: jax.Array) -> jax.Array:
    advantages = jax.lax.stop_gradient(jnp.asarray(advantages))
    chex.assert_shape(advantages, logprobs.shape[: max(advantages.ndim, logprobs.ndim - 1)])
    return advantages[..., None] if advantages.ndim < logprobs.ndim else advantages


def sequence_log_ratio(
    logprobs: jax.Array, old_logprobs: jax.Array, mask: jax.Array, *, mean: bool = True
) -> jax.Array:
    """The log of one ratio for each response, at each of its tokens `[..., T]`.

    It is the `mean` of `log p - log p_old` under `mask` (GSPO, arXiv 2507.18071), or their sum (RLOO). Give it to a
    loss as `logprobs`, with zeros as `old_logprobs`, and aggregate by `sequence_mean`: value and gradient are then
    those of one loss a response. A token's gradient flows only through its own entry, so advantages may differ.
    """
    chex.assert_equal_shape([logprobs, old_logprobs, mask])
    count = jnp.maximum(jnp.sum(mask, -1, keepdims=True), 1)
    level = jax.lax.stop_gradient(jnp.where(mask, logprobs - old_logprobs, 0).sum(-1, keepdims=True) / count)
    return (level + (logprobs - jax.lax.stop_gradient(logprobs))) * (1 if mean else count)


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
    advantages = _per_token(advantages, logprobs)
    ratio = jnp.exp(_log_ratio(logprobs, jax.lax.stop_gradient(old_logprobs)))
    plain, clipped = -ratio * advantages, -jnp.clip(ratio, 1 - clip_low, 1 + clip_high) * advantages
    loss = jnp.where(clipped > plain, clipped, plain)
    if dual_clip is not None:
        loss = jnp.where((advantages < 0) & (ratio > dual_clip), -dual_clip * advantages, loss)
    return loss


def capped_policy_loss(
    logprobs: jax.Array,
    old_logprobs: jax.Array,
    advantages: jax.Array,
    *,
    clip_low: float = 1.0,
    clip_high: float = 4.0,
) -> jax.Array:
    """CISPO's `-sg(clip(rho, 1 - clip_low, 1 + clip_high)) A log p` (arXiv 2506.13585). Every token keeps a gradient.

    Shapes are those of `clipped_policy_loss`.
    """
    weights = jnp.clip(jnp.exp(_log_ratio(logprobs, old_logprobs)), 1 - clip_low, 1 + clip_high)
    return -jax.lax.stop_gradient(weights) * _per_token(advantages, logprobs) * logprobs


def masked_policy_loss(
    logprobs: jax.Array,
    old_logprobs: jax.Array,
    sampler_logprobs: jax.Array,
    advantages: jax.Array,
    *,
    clip_low: float = 0.2,
    clip_high: float = 0.27,
    cap: float | None = 5.0,
) -> jax.Array:
    """MiniRL's `-M sg(min(p / mu, cap)) A log p`, for a sampler `mu` (arXiv 2512.01374).

    `M` is 0 where `clipped_policy_loss` would have no gradient, and else 1. Shapes are those of that function.
    """
    advantages, ratio = _per_token(advantages, logprobs), jnp.exp(_log_ratio(logprobs, old_logprobs))
    beyond = jnp.where(advantages > 0, ratio > 1 + clip_high, ratio < 1 - clip_low)
    weights = jnp.where(beyond, 0, jnp.clip(jnp.exp(_log_ratio(logprobs, sampler_logprobs)), max=cap))
    return -jax.lax.stop_gradient(weights) * advantages * logprobs


def drift_policy_loss(
    logprobs: jax.Array, old_logprobs: jax.Array, advantages: jax.Array, *, rise: float = 2.0, fall: float = 0.6
) -> jax.Array:
    """Discovered Policy Optimisation's `-(rho A - relu(u - c tanh(u / c)))` (arXiv 2210.05639).

    Where `A >= 0`, `u = (rho - 1) A` and `c` is `rise`. Elsewhere `u = A log rho` and `c` is `fall`. Shapes are those
    of `clipped_policy_loss`.
    """
    advantages, gap = _per_token(advantages, logprobs), _log_ratio(logprobs, jax.lax.stop_gradient(old_logprobs))
    moved = advantages * jnp.where(advantages >= 0, jnp.expm1(gap), gap)
    scale = jnp.where(advantages >= 0, rise, fall)
    return jax.nn.relu(moved - scale * jnp.tanh(moved / scale)) - jnp.exp(gap) * advantages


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
