"""Credit over the turns of episodes. Episodes are ragged, so these take host arrays."""

from collections.abc import Hashable, Sequence

import numpy as np

from jaxreflect.losses._arrays import Numeric


def discounted_returns(rewards: Numeric, discount: float = 1.0) -> np.ndarray:
    """`sum over k >= t of discount^(k - t) r_k`, along the last axis."""
    returns = np.array(rewards, float)
    for turn in range(returns.shape[-1] - 2, -1, -1):
        returns[..., turn] += discount * returns[..., turn + 1]
    return returns


def centred_by(
    values: Numeric, keys: Sequence[Hashable], *, weights: Numeric = 1.0, scale: bool = False, eps: float = 1e-6
) -> np.ndarray:
    """Each of `values [N]` less the mean of those with its key, and with `scale` over their sample deviation.

    `weights` say how many observations each value counts as. Equal values give exactly 0, as does one on its own.
    """
    values = np.asarray(values, float)
    weights, centred = np.broadcast_to(weights, values.shape), np.zeros(len(values))
    members: dict[Hashable, list[int]] = {}
    for index, key in enumerate(keys):
        members.setdefault(key, []).append(index)
    for own in (own for own in members.values() if np.ptp(values[own]) > 0):
        centred[own] = values[own] - np.average(values[own], weights=weights[own])
        if scale:
            centred[own] /= np.sqrt(weights[own] @ centred[own] ** 2 / max(weights[own].sum() - 1, 1)) + eps
    return centred


def trial_returns(
    attempts: Sequence[Numeric], *, within: float, across: float, one_pass: bool = True
) -> list[np.ndarray]:
    """LaMer's returns `[T]` for the rewards of each attempt of a trial (arXiv 2512.16848).

    Each turn adds `across` times the next attempt's first return to its own. With `one_pass`, as in the authors' code,
    that is also discounted by `within` for each turn to the end of its attempt.
    """
    returns: list[np.ndarray] = []
    for rewards in reversed(attempts):
        later = across * returns[0][0] if returns else 0.0
        reach = within ** np.arange(len(rewards))[::-1] if one_pass else 1
        returns.insert(0, discounted_returns(rewards, within) + reach * later)
    return returns
