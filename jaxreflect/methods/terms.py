"""The loss terms that methods share."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jaxreflect import losses
from jaxreflect.engine.rows import Row
from jaxreflect.engine.terms import Teacher, Term, TokenValues
from jaxreflect.losses.policy import Estimator


def corrected(values: TokenValues, token_losses: jax.Array, cap: float | None) -> jax.Array:
    """The losses, weighted for a sampler that differs from the learner. None leaves them as they are."""
    if cap is None:
        return token_losses
    return token_losses * losses.sampler_correction(values.old_logprobs, values.sampler_logprobs, values.mask, cap=cap)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyGradient(Term):
    """The clipped policy loss on the rows' advantages."""

    name: str = "policy"
    clip_low: float = 0.2
    clip_high: float = 0.2
    dual_clip: float | None = None
    sampler_cap: float | None = None

    def loss(self, values: TokenValues) -> jax.Array:
        clips = {"clip_low": self.clip_low, "clip_high": self.clip_high, "dual_clip": self.dual_clip}
        plain = losses.clipped_policy_loss(values.logprobs, values.old_logprobs, values.advantages, **clips)  # type: ignore[arg-type]
        return corrected(values, plain, self.sampler_cap)

    def statistics(self, values: TokenValues) -> Mapping[str, jax.Array]:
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
