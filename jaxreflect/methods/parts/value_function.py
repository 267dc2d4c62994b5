"""A learnt critic: a second model whose values turn a reply's reward into an advantage for each token."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import jax
import numpy as np

from jaxreflect import losses
from jaxreflect.engine.terms import Term, TokenValues
from jaxreflect.methods.base import TrainedModel
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Row, grouping

CRITIC = "critic"

_TARGETS, _OLD_VALUES = "value_targets", "old_values"


@dataclasses.dataclass(frozen=True)
class CriticOptions:
    """The critic, and the generalised advantage estimation (GAE) that uses its values."""

    discount: float = option(1.0, "The discount factor (gamma) from one token to the next.", low=0, high=1)
    gae_lambda: float = option(0.95, "GAE's lambda. At 1, an advantage is the return less the value.", low=0, high=1)
    value_clip: float | None = option(0.2, "How far a value may gain by moving in one step; None for no clip.", low=0)
    critic_rate: float = option(1.0, "The critic's learning rate, as a multiple of the policy's.", low=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ValueLoss(Term):
    """The critic's clipped squared error."""

    reads_logits: ClassVar[bool] = False

    name: str = "value"
    extras: tuple[str, ...] = (_TARGETS, _OLD_VALUES)
    trains: str = dataclasses.field(default=CRITIC, compare=False)
    clip: float | None = 0.2

    def loss(self, values: TokenValues) -> jax.Array:
        return losses.value_loss(values.values, values.extras[_OLD_VALUES], values.extras[_TARGETS], self.clip)


def with_gae(actor: Actor, rows: Sequence[Row], options: CriticOptions, kl_weight: float = 0.0) -> list[Row]:
    """The rows with their advantages, standardised over the batch's tokens, and with the critic's targets.

    A row's reward comes at its last trained token. Other tokens, such as an episode's observations, are no steps.
    """
    places = [index for index, row in enumerate(rows) if row.reward is not None and np.any(row.mask)]
    if not (trained := [rows[index] for index in places]):
        return list(rows)
    acted = [row.spread(row.mask) != 0 for row in trained]
    scored = actor.values([row.context for row in trained], [row.tokens for row in trained], CRITIC)
    values = [each[steps] for each, steps in zip(scored, acted, strict=True)]
    rewards = [each[steps] for each, steps in zip(_token_rewards(actor, trained, kl_weight), acted, strict=True)]
    for row, earned in zip(trained, rewards, strict=True):
        earned[-1] += row.reward

    pairs = zip(rewards, values, strict=True)
    advantages = [losses.gae(*pair, discount=options.discount, decay=options.gae_lambda) for pair in pairs]
    note_fit(actor, [losses.discounted_returns(earned, options.discount) for earned in rewards], values)
    targets = [advantage + value for advantage, value in zip(advantages, values, strict=True)]
    return grouping.replaced(rows, places, credited(trained, advantages, targets, values))


def credited(
    rows: Sequence[Row], advantages: Sequence[np.ndarray], targets: Sequence[np.ndarray], values: Sequence[np.ndarray]
) -> list[Row]:
    """The rows, given those three at each of their trained tokens. The advantages are standardised over all of them."""
    every = np.concatenate(advantages)
    mean, scale = every.mean(), np.sqrt(every.var(ddof=len(every) > 1) + 1e-8)

    def one(row: Row, advantage: np.ndarray, target: np.ndarray, value: np.ndarray) -> Row:
        spread = np.zeros((3, len(row.tokens)))
        spread[:, row.spread(row.mask) != 0] = (advantage - mean) / scale, target, value
        extras = {**row.extras, _TARGETS: spread[1], _OLD_VALUES: spread[2]}
        return row.replace(advantages=spread[0], extras=extras, notes={**row.notes, "values": spread[2].round(4)})

    return [*map(one, rows, advantages, targets, values)]


def _token_rewards(actor: Actor, rows: Sequence[Row], kl_weight: float) -> list[np.ndarray]:
    """`[T]` for each row: the KL penalty at each token."""
    if not kl_weight:
        return [np.zeros(len(row.tokens)) for row in rows]
    initial = actor.score([row.context for row in rows], [row.tokens for row in rows], "reference")
    pairs = zip(rows, initial, strict=True)
    ratios = [(row.spread(row.sampler_logprobs) - logprobs) * row.spread(row.mask) for row, logprobs in pairs]
    actor.note("charges/kl", *(ratio.sum() for ratio in ratios))
    return [-kl_weight * ratio for ratio in ratios]


def note_fit(actor: Actor, returns: Sequence[np.ndarray], values: Sequence[np.ndarray]) -> None:
    """Against the sampled returns. GAE's targets hold the critic's own values, so they would flatter it."""
    earned, foreseen = np.concatenate(returns), np.concatenate(values)
    actor.note("critic/value", foreseen.mean())
    if earned.var() > 1e-8:
        actor.note("critic/explained_variance", 1 - (earned - foreseen).var() / earned.var())


def term(options: CriticOptions) -> Term:
    return ValueLoss(clip=options.value_clip)


def trained_models(options: CriticOptions) -> dict[str, TrainedModel]:
    return {CRITIC: TrainedModel(rate_factor=options.critic_rate, scalar_head=True)}
