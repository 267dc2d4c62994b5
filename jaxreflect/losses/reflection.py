"""Rewards that compare a second attempt with the first. NaN, a missing score, passes through."""

import chex

from jaxreflect.losses._arrays import Numeric, namespace


def _pair(first: Numeric, second: Numeric) -> tuple[Numeric, Numeric]:
    xp = namespace(first, second)
    first, second = xp.asarray(first, dtype=float), xp.asarray(second, dtype=float)
    chex.assert_equal_shape([first, second])
    return first, second


def retry_reward(first: Numeric, second: Numeric, *, success: float = 1.0) -> Numeric:
    """Pays a reflection the score `[...]` of the retry that followed it (arXiv 2505.24726).

    Where the first attempt already scored `success` there was nothing to mend, and the result is NaN.
    """
    first, second = _pair(first, second)
    xp = namespace(first)
    return xp.where(first < success, second, xp.nan)


def improvement_reward(first: Numeric, second: Numeric, *, bonus: float) -> Numeric:
    """`second + bonus * (second - first)`, over scores `[...]` (arXiv 2409.12917).

    Give it to the second attempt only: paid to the first, it rewards failing on purpose.
    """
    first, second = _pair(first, second)
    return second + bonus * (second - first)


def transition_reward(
    first: Numeric, second: Numeric, *, stayed_wrong: float, mended: float, broke: float, stayed_right: float
) -> Numeric:
    """Looks up a reward for each pair of verdicts `[...]`, which are 0 or 1.

    A table with `mended` above `stayed_right` rewards failing first, unless another reward makes up for it.
    """
    first, second = _pair(first, second)
    after_wrong = (1 - second) * stayed_wrong + second * mended
    after_right = (1 - second) * broke + second * stayed_right
    return (1 - first) * after_wrong + first * after_right
