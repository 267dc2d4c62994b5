"""Signals from the model's own probabilities."""

import chex

from jaxreflect.losses._arrays import Numeric, namespace


def reference_reward(logprobs: Numeric, *, fading: float | None = None) -> Numeric:
    """The R3 reward `[G]`, from a reference's log-probabilities `[G, T]` after each trace (arXiv 2506.13351).

    Each token is weighted by its deviation over the group, so one that no trace bears on does not count. With `fading`,
    a token `j` also pays `log(p_k + (1 - p_k) (1 - exp(-fading (j - k))))` for each earlier token `k` whose deviation
    is above the mean: the reference has given `k` away, which the trace may not have found.
    """
    xp = namespace(logprobs)
    logprobs = xp.asarray(logprobs, dtype=float)
    chex.assert_rank(logprobs, 2)
    spread = logprobs.std(0, ddof=min(1, len(logprobs) - 1))
    if fading is not None:
        distance = xp.arange(len(spread))[:, None] - xp.arange(len(spread))  # [j, k]
        fade = xp.where((distance > 0) & (spread > spread.mean()), xp.exp(-fading * xp.abs(distance)), 0)
        logprobs = logprobs + xp.stack([xp.log1p(xp.expm1(own) * fade).sum(-1) for own in logprobs])
    return logprobs @ spread


def balanced_weights(correct: Numeric) -> Numeric:
    """Weights `[N]` under which the right responses count as much as the wrong ones: `N / (2 * size of the class)`."""
    xp = namespace(correct)
    correct = xp.asarray(correct, dtype=bool)
    chex.assert_rank(correct, 1)
    return len(correct) / (2 * xp.where(correct, correct.sum(), (~correct).sum()))
