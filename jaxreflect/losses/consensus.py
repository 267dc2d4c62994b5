"""Rewards from the agreement between a group's answers, with no label.

An answer is a whole number, equal for equal answers, and -1 where a response has none.
"""

import chex

from jaxreflect.losses._arrays import Numeric, namespace


def _same(answers: Numeric, others: Numeric) -> Numeric:
    """`[..., G, G']`."""
    return (answers[..., :, None] == others[..., None, :]) & (answers[..., :, None] >= 0)


def vote_shares(answers: Numeric) -> Numeric:
    """The share of the votes that each of `answers [..., G]` has. A response without an answer casts none."""
    xp = namespace(answers)
    answers = xp.asarray(answers)
    return _same(answers, answers).sum(-1) / xp.maximum((answers >= 0).sum(-1, keepdims=True), 1)


def majority_reward(answers: Numeric, voters: Numeric) -> Numeric:
    """1 for those of `answers [..., G]` that are the commonest of `voters [..., G']`. A tie goes to the first.

    In SRT the voters are the answers themselves (arXiv 2505.21444). In Co-Reward they answer a paraphrase (2508.00410).
    """
    xp = namespace(answers, voters)
    voters = xp.asarray(voters)
    label = xp.take_along_axis(voters, vote_shares(voters).argmax(-1, keepdims=True), -1)
    return _same(xp.asarray(answers), label)[..., 0].astype(float)


def bump(share: Numeric, *, centre: float = 1.0, width: float = 0.5) -> Numeric:
    """RESTRAIN's weight for a share of the group."""
    return namespace(share).exp(-((share - centre) ** 2) / (2 * width**2))


def soft_labels(answers: Numeric, *, centre: float = 1.0, width: float = 0.5) -> tuple[Numeric, Numeric]:
    """RESTRAIN's labels: every answer is one, with a weight that follows its share of the group (arXiv 2510.02172).

    Returns:
      The weights `[..., G]` of each response's answer as the label, which sum to 1 if there is any answer, and the
      rewards `[..., G, G]` of the group under each.
    """
    xp = namespace(answers)
    answers = xp.asarray(answers)
    same = _same(answers, answers)
    counts = same.sum(-1)
    weights = xp.where(counts > 0, bump(counts / answers.shape[-1], centre=centre, width=width), 0)
    weights = weights / xp.maximum(counts, 1)  # Those that share an answer share its weight.
    total = weights.sum(-1, keepdims=True)
    return weights / xp.where(total > 0, total, 1), same.astype(float)


def step_agreement(agrees: Numeric) -> tuple[Numeric, Numeric]:
    """CoVo's consistency and volatility `[...]`, from whether each step `[..., T]` leans to the response's own answer.

    They are the share of steps that do, and how far into the response the last one comes that does not.
    """
    xp = namespace(agrees)
    agrees = xp.asarray(agrees, dtype=bool)
    places = xp.arange(1, agrees.shape[-1] + 1) / agrees.shape[-1]
    return agrees.mean(-1), xp.where(agrees, 0, places).max(-1)


def pooled_consistency(answers: Numeric, consistency: Numeric, volatility: Numeric, *, vector: bool = True) -> Numeric:
    """CoVo's reward `[..., G]`, which the responses with one answer share (arXiv 2506.08745).

    It is the length of their mean `consistency * (cos volatility, sin volatility)`, or without `vector` their mean
    `consistency - volatility`. It is 0 without an answer.
    """
    xp = namespace(answers, consistency, volatility)
    answers, consistency, volatility = (xp.asarray(own) for own in (answers, consistency, volatility))
    chex.assert_equal_shape([answers, consistency, volatility])
    same = _same(answers, answers)

    def pooled(values: Numeric) -> Numeric:
        return (same * values[..., None, :]).sum(-1) / xp.maximum(same.sum(-1), 1)

    if vector:
        return xp.hypot(pooled(consistency * xp.cos(volatility)), pooled(consistency * xp.sin(volatility)))
    return pooled(consistency - volatility)
