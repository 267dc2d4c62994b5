"""The loss terms on tied pairs of rows. Both rows get the pair's loss, so a mean over rows is a mean over pairs."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp

from jaxreflect import losses
from jaxreflect.engine.terms import Teacher, Term, TokenValues
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.methods.parts.pairs import SIDE

Form = Literal["dpo", "ipo", "simpo"]

MARGIN = "margin"  # The extra by which the preferred reply's score should lead.
SMOOTHING = "smoothing"  # The extra that gives the chance that a pair's order is wrong.


def lead(values: TokenValues, numbers: jax.Array) -> jax.Array:
    """`[N]`: the number of the preferred row of each row's pair, less that of the other."""
    return values.over_tie(values.extras[SIDE][:, 0] * numbers)


def _summed(values: TokenValues, per_token: jax.Array) -> jax.Array:
    return jnp.where(values.active, per_token, 0).sum(-1)


def _statistics(values: TokenValues, margin: jax.Array, name: str, numbers: jax.Array) -> dict[str, jax.Array]:
    """Each pair's margin, whether it is in the right order, and the `numbers [N]` of each of its sides."""
    side = values.extras[SIDE][:, 0]
    sides = {"chosen": side > 0, "rejected": side < 0}
    by_side = {f"{which}_{name}": values.over_tie(jnp.where(is_side, numbers, 0)) for which, is_side in sides.items()}
    return {"margin": margin, "accuracy": (jnp.sign(margin) + 1) / 2, **by_side}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preference(Term):
    """DPO's loss, or IPO's, or without a teacher SimPO's. `jaxreflect methods dpo` explains the fields."""

    compares_rows: ClassVar[bool] = True

    name: str = "preference"
    teacher: Teacher | None = Teacher("reference")
    extras: tuple[str, ...] = (SIDE,)
    aggregation: Aggregation = dataclasses.field(default="sequence_mean", compare=False)
    form: Form = "dpo"
    beta: float = 0.1
    target_margin: float = 0.0
    smoothing: float = 0.0

    def _lead(self, values: TokenValues) -> jax.Array:
        ratios = _summed(values, values.logprobs - values.teacher_logprobs if self.teacher else values.logprobs)
        return lead(values, ratios if self.form == "dpo" else ratios / jnp.maximum(values.active.sum(-1), 1))

    def loss(self, values: TokenValues) -> jax.Array:
        if self.form == "ipo":
            return losses.ipo_loss(self._lead(values), self.beta)[:, None]
        return losses.bradley_terry_loss(self.beta * self._lead(values) - self.target_margin, self.smoothing)[:, None]

    def statistics(self, values: TokenValues) -> Mapping[str, jax.Array]:
        return _statistics(values, self.beta * self._lead(values), "logprob", _summed(values, values.logprobs))


@dataclasses.dataclass(frozen=True, kw_only=True)
class SmoothedPreference(Preference):
    """DPO's loss, with a label smoothing of its own for each pair."""

    extras: tuple[str, ...] = (SIDE, SMOOTHING)

    def loss(self, values: TokenValues) -> jax.Array:
        return losses.bradley_terry_loss(self.beta * self._lead(values), values.extras[SMOOTHING][:, 0])[:, None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Anchor(Term):
    """`L(beta * h(y))` for each single row, which keeps its likelihood above the initial model's."""

    name: str = "anchor"
    teacher: Teacher | None = Teacher("reference")
    aggregation: Aggregation = dataclasses.field(default="sequence_mean", compare=False)
    beta: float = 0.1

    def loss(self, values: TokenValues) -> jax.Array:
        return losses.bradley_terry_loss(self.beta * _summed(values, values.logprobs - values.teacher_logprobs))[
            :, None
        ]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScorePreference(Term):
    """The Bradley-Terry loss on the scalar head, which is read at each row's one trained token."""

    compares_rows: ClassVar[bool] = True
    reads_logits: ClassVar[bool] = False

    name: str = "preference"
    extras: tuple[str, ...] = (SIDE, MARGIN)
    aggregation: Aggregation = dataclasses.field(default="sequence_mean", compare=False)
    centring: float = 0.0

    def loss(self, values: TokenValues) -> jax.Array:
        scores = _summed(values, values.values)
        ranking = losses.bradley_terry_loss(lead(values, scores) - values.extras[MARGIN][:, 0])
        return (ranking + self.centring * values.over_tie(scores) ** 2)[:, None]

    def statistics(self, values: TokenValues) -> Mapping[str, jax.Array]:
        scores = _summed(values, values.values)
        return _statistics(values, lead(values, scores), "score", scores)
