"""Label-free rewards from the agreement between a group's answers (majority voting, self-consistency).

An answer is an integer id. Equal answers have the same id, and a response without an answer has -1.
"""

import chex
from jaxtyping import Bool, Float, Int, Real, Shaped

from jaxreflect.losses._arrays import Numeric, namespace


def _same(answers: Int[Numeric, "*B G"], others: Int[Numeric, "*B M"]) -> Bool[Numeric, "*B G M"]:
    return (answers[..., :, None] == others[..., None, :]) & (answers[..., :, None] >= 0)


def vote_shares(answers: Int[Numeric, "*B G"]) -> Float[Numeric, "*B G"]:
    """The fraction of its group's votes that each answer has. A response without an answer does not vote."""
    xp = namespace(answers)
    answers = xp.asarray(answers)
    return _same(answers, answers).sum(-1) / xp.maximum((answers >= 0).sum(-1, keepdims=True), 1)


def majority_reward(answers: Int[Numeric, "*B G"], voters: Int[Numeric, "*B M"]) -> Float[Numeric, "*B G"]:
    """1 for each answer that equals the majority vote of `voters`, else 0. A tie goes to the earliest voter.

    In SRT the voters are the answers themselves (arXiv 2505.21444). In Co-Reward they answer a paraphrase (2508.00410).
    """
    xp = namespace(answers, voters)
    voters = xp.asarray(voters)
    label = xp.take_along_axis(voters, vote_shares(voters).argmax(-1, keepdims=True), -1)
    return _same(xp.asarray(answers), label)[..., 0].astype(float)


def bump(share: Real[Numeric, "*B"], *, centre: float = 1.0, width: float = 0.5) -> Float[Numeric, "*B"]:
    """RESTRAIN's Gaussian weight for an answer that this fraction of the group gave."""
    return namespace(share).exp(-((share - centre) ** 2) / (2 * width**2))


def soft_labels(
    answers: Int[Numeric, "*B G"], *, centre: float = 1.0, width: float = 0.5
) -> tuple[Float[Numeric, "*B G"], Float[Numeric, "*B G G"]]:
    """RESTRAIN's pseudo-labels: every answer is a label, weighted by its share of the group (arXiv 2510.02172).

    Returns:
      The weight of each response's answer as the label, and the group's rewards under each label. The weights sum to 1
      if any response has an answer.
    """
    xp = namespace(answers)
    answers = xp.asarray(answers)
    same = _same(answers, answers)
    counts = same.sum(-1)
    weights = xp.where(counts > 0, bump(counts / answers.shape[-1], centre=centre, width=width), 0)
    weights = weights / xp.maximum(counts, 1)  # Responses with the same answer split its weight.
    total = weights.sum(-1, keepdims=True)
    return weights / xp.where(total > 0, total, 1), same.astype(float)


def step_agreement(agrees: Shaped[Numeric, "*B K"]) -> tuple[Float[Numeric, "*B"], Float[Numeric, "*B"]]:
    """CoVo's consistency and volatility, from whether each reasoning step favours the response's final answer.

    Consistency is the fraction of steps that do. Volatility is the relative position of the last step that does not.
    """
    xp = namespace(agrees)
    agrees = xp.asarray(agrees, dtype=bool)
    places = xp.arange(1, agrees.shape[-1] + 1) / agrees.shape[-1]
    return agrees.mean(-1), xp.where(agrees, 0, places).max(-1)


def step_curiosity(logprobs: Real[Numeric, "*B T"]) -> Float[Numeric, "*B"]:
    """CoVo's bonus for an unlikely step: `-mean(log p) - ln(1 + KL(P || uniform))`.

    `P` is the probabilities of the step's tokens, scaled to sum to 1. It grows uneven if only a few are unlikely.
    """
    xp = namespace(logprobs)
    logprobs = xp.asarray(logprobs, dtype=float)
    relative = logprobs - logprobs.max(-1, keepdims=True)
    log_shares = relative - xp.log(xp.exp(relative).sum(-1, keepdims=True))
    unevenness = (xp.exp(log_shares) * log_shares).sum(-1) + xp.log(logprobs.shape[-1])
    return -logprobs.mean(-1) - xp.log1p(unevenness)


def pooled_consistency(
    answers: Int[Numeric, "*B G"],
    consistency: Real[Numeric, "*B G"],
    volatility: Real[Numeric, "*B G"],
    *,
    vector: bool = True,
) -> Float[Numeric, "*B G"]:
    """CoVo's reward, which is shared by the responses with the same answer (arXiv 2506.08745).

    It is the length of their mean `consistency * (cos volatility, sin volatility)`, or without `vector` their mean
    `consistency - volatility`. It is 0 without an answer.
    """
    xp = namespace(answers, consistency, volatility)
    answers, consistency, volatility = (xp.asarray(values) for values in (answers, consistency, volatility))
    chex.assert_equal_shape([answers, consistency, volatility])
    same = _same(answers, answers)

    def pooled(values: Numeric) -> Numeric:
        return (same * values[..., None, :]).sum(-1) / xp.maximum(same.sum(-1), 1)

    if vector:
        return xp.hypot(pooled(consistency * xp.cos(volatility)), pooled(consistency * xp.sin(volatility)))
    return pooled(consistency - volatility)
