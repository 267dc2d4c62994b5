"""Rewards and weights for a model that judges its answers by its token probabilities."""

import chex
from jaxtyping import Float, Real, Shaped

from jaxreflect.losses._arrays import Numeric, namespace


def reference_reward(logprobs: Real[Numeric, "G T"], *, fading: float | None = None) -> Float[Numeric, "G"]:
    """The R3 reward, from the log-probabilities of a reference answer after each reasoning trace (arXiv 2506.13351).

    Each token is weighted by its standard deviation over the group, so a token that no trace affects does not count.
    With `fading`, a token `j` also gets `log(p_k + (1 - p_k) (1 - exp(-fading (j - k))))` for each earlier token `k`
    whose deviation is above the mean. This is because the reference has revealed `k`, which the trace may not have
    found.
    """
    xp = namespace(logprobs)
    logprobs = xp.asarray(logprobs, dtype=float)
    chex.assert_rank(logprobs, 2)
    spread = logprobs.std(0, ddof=min(1, len(logprobs) - 1))
    if fading is not None:
        distance = xp.arange(len(spread))[:, None] - xp.arange(len(spread))  # [j, k]
        fade = xp.where((distance > 0) & (spread > spread.mean()), xp.exp(-fading * xp.abs(distance)), 0)
        logprobs = logprobs + xp.stack([xp.log1p(xp.expm1(row) * fade).sum(-1) for row in logprobs])
    return logprobs @ spread


def hardest_rank(ranks: Real[Numeric, "*B T"], share: float) -> Float[Numeric, "*B"]:
    """The mean rank of a reference's hardest tokens: this share of them, and at least one (arXiv 2506.13351).

    The likeliest token has the rank 1.
    """
    xp = namespace(ranks)
    ranks = xp.sort(xp.asarray(ranks, dtype=float), axis=-1)
    return ranks[..., -max(round(share * ranks.shape[-1]), 1) :].mean(-1)


def balanced_weights(correct: Shaped[Numeric, "N"]) -> Float[Numeric, "N"]:
    """Class weights `N / (2 * class size)`, under which correct and wrong responses count equally in total."""
    xp = namespace(correct)
    correct = xp.asarray(correct, dtype=bool)
    chex.assert_rank(correct, 1)
    return len(correct) / (2 * xp.where(correct, correct.sum(), (~correct).sum()))
