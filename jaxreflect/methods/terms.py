"""The loss terms that methods share."""

import dataclasses
from collections.abc import Mapping
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxreflect import losses
from jaxreflect.engine.rows import Row
from jaxreflect.engine.terms import Teacher, Term, TokenValues
from jaxreflect.losses.policy import Estimator

Objective = Literal["clipped", "unclipped", "reinforce"]


def corrected(values: TokenValues, token_losses: jax.Array, cap: float | None) -> jax.Array:
    """The losses, weighted for a sampler that differs from the learner. None leaves them as they are."""
    if cap is None:
        return token_losses
    return token_losses * losses.sampler_correction(values.old_logprobs, values.sampler_logprobs, values.mask, cap=cap)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyGradient(Term):
    """The policy loss on the rows' advantages."""

    name: str = "policy"
    objective: Objective = "clipped"
    clip_low: float = 0.2
    clip_high: float = 0.2
    dual_clip: float | None = None
    sampler_cap: float | None = None

    def loss(self, values: TokenValues) -> jax.Array:
        if self.objective == "reinforce":
            return corrected(values, -jax.lax.stop_gradient(values.advantages) * values.logprobs, self.sampler_cap)
        low, high = (self.clip_low, self.clip_high) if self.objective == "clipped" else (1.0, np.inf)
        arrays = values.logprobs, values.old_logprobs, values.advantages
        plain = losses.clipped_policy_loss(*arrays, clip_low=low, clip_high=high, dual_clip=self.dual_clip)
        return corrected(values, plain, self.sampler_cap)

    def statistics(self, values: TokenValues) -> Mapping[str, jax.Array]:
        if self.objective != "clipped":
            return {}
        gap = values.logprobs - values.old_logprobs
        above, below = gap > jnp.log1p(self.clip_high), gap < jnp.log1p(-self.clip_low)
        return {"clipped": jnp.where(values.advantages > 0, above, below).astype(jnp.float32)}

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
    """A sampled-token estimate of the KL from the snapshot `reference`."""

    name: str = "reference_kl"
    teacher: Teacher | None = Teacher("reference")
    estimator: Estimator = "k3"

    def loss(self, values: TokenValues) -> jax.Array:
        return losses.reference_kl(values.logprobs, values.teacher_logprobs, self.estimator)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EntropyBonus(Term):
    """Minus the policy's entropy at each token."""

    name: str = "entropy"

    def reduce(self, logits: jax.Array, teacher_logits: jax.Array | None) -> Mapping[str, jax.Array]:
        logprobs = jax.nn.log_softmax(logits)
        return {"nats": -(jnp.exp(logprobs) * logprobs).sum(-1)}

    def loss(self, values: TokenValues) -> jax.Array:
        return -values.reduced["nats"]
