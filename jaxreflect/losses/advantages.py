"""Advantages from the rewards of a group."""

from typing import Literal

import chex
from jaxtyping import Float, Real, Shaped

from jaxreflect.losses._arrays import Numeric, namespace

Scale = Literal["group", "batch", "none"]


def group_advantages(
    rewards: Real[Numeric, "*B G"],
    *,
    scale: Scale = "group",
    ddof: int = 1,
    eps: float = 1e-4,
    leave_one_out: bool = False,
) -> Float[Numeric, "*B G"]:
    """GRPO's advantage, `(R - mean R) / (std R + eps)`, within each group (arXiv 2402.03300).

    Args:
      rewards: NaN or None marks a missing reward, or pads a smaller group. It stays out of the mean and the standard
        deviation, and its advantage is 0.
      scale: divide by the standard deviation of each `group` or of the whole `batch`; `none` does not divide.
      ddof: 1 for the sample standard deviation, as in TRL and verl; 0 for the population's.
      eps: added to the standard deviation.
      leave_one_out: the baseline is the mean of the other rewards (RLOO, arXiv 2402.14740).

    Returns:
      The advantages, which are exactly 0 in a group whose rewards are all equal.
    """
    xp = namespace(rewards)
    rewards = xp.asarray(rewards, dtype=float)
    chex.assert_shape(rewards, (..., None))
    if scale not in ("group", "batch", "none"):
        raise ValueError(f"scale must be 'group', 'batch' or 'none', not {scale!r}")
    scored = xp.isfinite(rewards)

    def centre(axis: int | None) -> tuple[Numeric, Numeric]:
        count = scored.sum(axis, keepdims=True)
        mean = xp.where(scored, rewards, 0).sum(axis, keepdims=True) / xp.maximum(count, 1)
        centred = xp.where(scored, rewards - mean, 0)
        return centred, xp.sqrt((centred**2).sum(axis, keepdims=True) / xp.maximum(count - ddof, 1))

    centred, deviation = centre(-1)
    if leave_one_out:
        count = scored.sum(-1, keepdims=True)
        centred = centred * count / xp.maximum(count - 1, 1)
    if scale == "batch":
        deviation = centre(None)[1]
    # The mean of equal rewards such as 0.1 is off by a rounding error, which the division would blow up.
    highest = rewards.max(-1, keepdims=True, where=scored, initial=-xp.inf)
    mixed = highest > rewards.min(-1, keepdims=True, where=scored, initial=xp.inf)
    divisor = 1 if scale == "none" else xp.where(mixed, deviation + eps, 1)
    return xp.where(mixed, centred / divisor, 0)


def whitened_advantages(
    rewards: Real[Numeric, "N"], lengths: Real[Numeric, "N"], *, scale: bool = True, eps: float = 1e-4, ddof: int = 0
) -> Float[Numeric, "N"]:
    """`(R - mean) / (std + eps)` over all of a batch's tokens, each of which holds its response's reward.

    A response thus counts once for each of its `lengths` tokens, and `std` divides by their count less `ddof`. A reward
    of NaN stays out and gets 0, and so do all if they are equal.
    """
    xp = namespace(rewards, lengths)
    rewards, lengths = xp.asarray(rewards, dtype=float), xp.asarray(lengths)
    chex.assert_equal_shape([rewards, lengths])
    scored = xp.isfinite(rewards)
    tokens = xp.maximum((scored * lengths).sum(), 1)
    shares = scored * lengths / tokens
    centred = xp.where(scored, rewards - shares @ xp.where(scored, rewards, 0), 0)
    mixed = rewards.max(where=scored, initial=-xp.inf) > rewards.min(where=scored, initial=xp.inf)
    variance = shares @ centred**2 * (tokens / xp.maximum(tokens - ddof, 1))
    divisor = xp.where(mixed, xp.sqrt(variance) + eps, 1) if scale else 1
    return xp.where(mixed, centred / divisor, 0)


def amplified_advantages(
    advantages: Real[Numeric, "*B"],
    solved: Shaped[Numeric, "*B"],
    *,
    gain: float = 3.0,
    top: Real[Numeric, "#*B"] = 1.0,
) -> Float[Numeric, "*B"]:
    """R3L's advantages: `top` where `solved`, and elsewhere positive advantages times `gain` (arXiv 2601.03715).

    A group in which every sample is solved therefore still has a gradient.
    """
    xp = namespace(advantages, solved)
    advantages = xp.asarray(advantages, dtype=float)
    chex.assert_equal_shape([advantages, xp.asarray(solved)])
    return xp.where(xp.asarray(solved), top, xp.where(advantages > 0, gain * advantages, advantages))
