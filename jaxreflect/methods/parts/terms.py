"""The loss terms that methods share."""

import dataclasses
from collections.abc import Mapping
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxreflect import losses
from jaxreflect.engine.terms import Teacher, Term, TokenValues
from jaxreflect.losses.policy import Estimator
from jaxreflect.rollout import Row

Objective = Literal["clipped", "unclipped", "reinforce", "capped", "masked", "drift"]
Ratio = Literal["token", "geometric", "product"]


def corrected(values: TokenValues, token_losses: jax.Array, cap: float | None, **options: bool) -> jax.Array:
    """The losses, weighted for a sampler that differs from the learner. None leaves them as they are."""
    if cap is None:
        return token_losses
    pair = values.old_logprobs, values.sampler_logprobs
    return token_losses * losses.sampler_correction(pair[0], pair[1], values.active, cap=cap, **options)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyGradient(Term):
    """The policy loss on the rows' advantages. `jaxreflect methods grpo --group loss` explains the fields."""

    name: str = "policy"
    objective: Objective = "clipped"
    ratio: Ratio = "token"
    clip_low: float = 0.2
    clip_high: float = 0.2
    dual_clip: float | None = None
    drift_rise: float = 2.0
    drift_fall: float = 0.6
    sampler_cap: float | None = None
    sampler_per_response: bool = False
    sampler_rejects: bool = False

    def _compared(self, values: TokenValues) -> tuple[jax.Array, jax.Array]:
        """The logs of the ratio's numerator and denominator."""
        pair = values.logprobs, values.old_logprobs
        if self.ratio == "token":
            return pair
        return losses.sequence_log_ratio(*pair, values.active, mean=self.ratio == "geometric"), jnp.zeros_like(pair[1])

    def loss(self, values: TokenValues) -> jax.Array:
        pair, advantages = self._compared(values), values.advantages
        low, high = (1.0, np.inf) if self.objective == "unclipped" else (self.clip_low, self.clip_high)
        if self.objective == "masked":  # Its weight is the sampler's correction already.
            arrays = *pair, values.sampler_logprobs, advantages
            return losses.masked_policy_loss(*arrays, clip_low=low, clip_high=high, cap=self.sampler_cap)
        if self.objective == "reinforce":
            plain = -jax.lax.stop_gradient(advantages) * values.logprobs
        elif self.objective == "capped":
            plain = losses.capped_policy_loss(*pair, advantages, clip_low=low, clip_high=high)
        elif self.objective == "drift":
            plain = losses.drift_policy_loss(*pair, advantages, rise=self.drift_rise, fall=self.drift_fall)
        else:
            plain = losses.clipped_policy_loss(
                *pair, advantages, clip_low=low, clip_high=high, dual_clip=self.dual_clip
            )
        options = {"per_response": self.sampler_per_response, "reject": self.sampler_rejects}
        return corrected(values, plain, self.sampler_cap, **options)

    def statistics(self, values: TokenValues) -> Mapping[str, jax.Array]:
        gap = jnp.subtract(*self._compared(values))
        if self.objective not in ("clipped", "capped", "masked"):
            return {"moved": jnp.abs(gap)}
        above, below = gap > jnp.log1p(self.clip_high), gap < jnp.log1p(-self.clip_low)
        clipped = above | below if self.objective == "capped" else jnp.where(values.advantages > 0, above, below)
        return {"moved": jnp.abs(gap), "clipped": clipped.astype(jnp.float32)}

    def is_idle(self, row: Row) -> bool:
        return not np.any(row.advantages)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EntropicPolicy(PolicyGradient):
    """The policy loss on each row's `share` of tokens with the most entropy, less `bonus` times the entropy on all.

    The normaliser still counts every token.
    """

    bonus: float = 0.0
    share: float = 1.0

    def reduce(self, logits: jax.Array, teacher_logits: jax.Array | None) -> Mapping[str, jax.Array]:
        return {"nats": entropy(logits if self.bonus else jax.lax.stop_gradient(logits))}

    def loss(self, values: TokenValues) -> jax.Array:
        nats, kept = values.reduced["nats"], values.active
        if self.share < 1:
            ranks = jnp.where(kept, -jax.lax.stop_gradient(nats), jnp.inf).argsort(-1).argsort(-1)
            kept = ranks < jnp.ceil(self.share * kept.sum(-1, keepdims=True) - 1e-4)
        return jnp.where(kept, super().loss(values), 0) - self.bonus * nats

    def is_idle(self, row: Row) -> bool:
        return not self.bonus and super().is_idle(row)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShapedPolicy(Term):
    """The policy loss with `p / (p + gamma)` in place of the ratio, which lifts unlikely tokens more."""

    name: str = "shaped"
    gamma: float = 0.1

    def loss(self, values: TokenValues) -> jax.Array:
        return losses.shaped_policy_loss(values.logprobs, values.advantages, gamma=self.gamma)

    def is_idle(self, row: Row) -> bool:
        return not np.any(row.advantages)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Likelihood(Term):
    """The negative log-likelihood of the rows' tokens."""

    name: str = "likelihood"

    def loss(self, values: TokenValues) -> jax.Array:
        return -values.logprobs


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReferenceKL(Term):
    """A sampled-token estimate of the KL from the snapshot `reference`. `sampler_cap` is as for `PolicyGradient`."""

    name: str = "reference_kl"
    teacher: Teacher | None = Teacher("reference")
    estimator: Estimator = "k3"
    sampler_cap: float | None = None

    def loss(self, values: TokenValues) -> jax.Array:
        estimate = losses.reference_kl(values.logprobs, values.teacher_logprobs, self.estimator)
        return corrected(values, estimate, self.sampler_cap)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EntropyBonus(Term):
    """Minus the policy's entropy at each token."""

    name: str = "entropy"

    def reduce(self, logits: jax.Array, teacher_logits: jax.Array | None) -> Mapping[str, jax.Array]:
        return {"nats": entropy(logits)}

    def loss(self, values: TokenValues) -> jax.Array:
        return -values.reduced["nats"]


def entropy(logits: jax.Array) -> jax.Array:
    """In nats, `[...]` for `logits [..., V]`."""
    logprobs = jax.nn.log_softmax(logits)
    return -(jnp.exp(logprobs) * logprobs).sum(-1)
