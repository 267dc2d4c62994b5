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

Direction = Literal["forward", "reverse"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyGradient(Term):
    """The clipped policy loss on the rows' advantages."""

    name: str = "policy"
    clip_low: float = 0.2
    clip_high: float = 0.2
    dual_clip: float | None = None

    def loss(self, values: TokenValues) -> jax.Array:
        clips = {"clip_low": self.clip_low, "clip_high": self.clip_high, "dual_clip": self.dual_clip}
        return losses.clipped_policy_loss(values.logprobs, values.old_logprobs, values.advantages, **clips)  # type: ignore[arg-type]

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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Distillation(Term):
    """The KL between student and teacher over the whole vocabulary."""

    name: str = "distillation"
    direction: Direction = "forward"
    clip: float | None = None

    def reduce(self, logits: jax.Array, teacher_logits: jax.Array | None) -> Mapping[str, jax.Array]:
        if teacher_logits is None:
            raise ValueError(f"the term {self.name!r} needs a teacher")
        reverse = self.direction == "reverse"
        values = {"kl": (losses.reverse_kl if reverse else losses.forward_kl)(logits, teacher_logits, clip=self.clip)}
        if self.clip is not None:
            values["clipped_mass"] = losses.clipped_teacher_mass(logits, teacher_logits, self.clip, reverse=reverse)
        return values

    def loss(self, values: TokenValues) -> jax.Array:
        return values.reduced["kl"]
