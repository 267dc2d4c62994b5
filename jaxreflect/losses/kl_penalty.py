"""The KL from a reference as a penalty on a response's reward. `policy.reference_kl` is the loss."""

from typing import Literal

import chex
from jaxtyping import Float, Real

from jaxreflect.losses._arrays import Numeric, namespace

PenaltyEstimator = Literal["k1", "k3"]

_K3_CAP = 10.0  # As in verl's low_var_kl.


def kl_penalty(
    logprobs: Real[Numeric, "*B T"], reference_logprobs: Real[Numeric, "*B T"], estimator: PenaltyEstimator = "k1"
) -> Float[Numeric, "*B"]:
    """With `d = log p_ref - log p`, the sum over the tokens of `-d` (`k1`), or of `min(exp(d) - d - 1, 10)` (`k3`)."""
    xp = namespace(logprobs, reference_logprobs)
    logprobs, reference_logprobs = xp.asarray(logprobs), xp.asarray(reference_logprobs)
    chex.assert_equal_shape([logprobs, reference_logprobs])
    if estimator == "k1":
        return logprobs.sum(-1) - reference_logprobs.sum(-1)
    gap = xp.minimum(reference_logprobs - logprobs, _K3_CAP)  # A larger gap is capped anyway, and exp could overflow.
    return xp.minimum(xp.expm1(gap) - gap, _K3_CAP).sum(-1)
