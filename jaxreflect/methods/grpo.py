"""Group Relative Policy Optimization (arXiv 2402.03300).

Sample a group of answers to each problem, and move towards those that beat their group:

    A_i = (R_i - mean R) / (std R + eps)
    l_t = -min(rho_t A_i, clip(rho_t) A_i) + beta * k3_t
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from jaxreflect.engine.rows import Row
from jaxreflect.engine.terms import Term
from jaxreflect.losses import group_advantages
from jaxreflect.losses.advantages import Scale
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.methods.actor import Actor, Group, Rollout
from jaxreflect.methods.base import Collected, Method, Snapshot
from jaxreflect.methods.terms import PolicyGradient, ReferenceKL
from jaxreflect.options import option
from jaxreflect.tasks.problem import Problem


@dataclasses.dataclass(frozen=True)
class GRPO(Method):
    """Reinforces the answers that score above the rest of their group."""

    paper = "arXiv 2402.03300"

    advantage_scale: Scale = option("group", "Divide by the reward deviation of the group, the batch, or none.")
    advantage_ddof: int = option(1, "1 for the sample deviation, 0 for the population's.", low=0, high=1)
    advantage_eps: float = option(1e-4, "Added to the deviation.", low=0)
    clip_low: float = option(0.2, "How far the probability ratio may fall.", low=0, high=1)
    clip_high: float = option(0.2, "How far the probability ratio may rise.", low=0)
    dual_clip: float | None = option(None, "Caps the ratio where the advantage is negative.", low=1)
    sampler_cap: float | None = option(
        None, "Weight tokens by the learner's probability over the sampler's, up to this; None for no weights.", low=1
    )
    aggregation: Aggregation = option("token_mean", "token_mean, sequence_mean, sequence_sum or fixed_length.")
    kl_weight: float = option(0.0, "Weight of the KL from the initial model; 0 keeps no copy of it.", low=0)
    kl_estimator: Literal["k2", "k3"] = option("k3", "The estimator of that KL: k2 or k3.")

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        return Collected([row for rows in self.credit(actor.attempt(problems)) for row in rows])

    def credit(self, groups: Sequence[Group], role: str = "attempt") -> list[list[Row]]:
        """Each group's rows, with their advantages. A sample without a score is masked out."""
        rewards = np.full((len(groups), max((len(group.samples) for group in groups), default=0)), np.nan)
        for padded, group in zip(rewards, groups, strict=True):
            padded[: len(group.samples)] = group.rewards
        advantages = group_advantages(
            rewards, scale=self.advantage_scale, ddof=self.advantage_ddof, eps=self.advantage_eps
        )
        return [
            [
                sample.row(
                    advantages=float(advantages[i, j]),
                    mask=verdict.score is not None,
                    reward=verdict.score,
                    group=i,
                    role=role,
                    notes={
                        "problem": group.problem.id,
                        "correct": None if verdict.score is None else verdict.correct,
                        "feedback": verdict.feedback,
                        "error": verdict.error,
                    },
                )
                for j, (sample, verdict) in enumerate(zip(group.samples, group.verdicts, strict=True))
            ]
            for i, group in enumerate(groups)
        ]

    def normaliser(self, rollout: Rollout) -> dict[str, Any]:
        """The arguments that make a term aggregate as this method does."""
        return {"aggregation": self.aggregation, "max_length": rollout.max_new_tokens}

    def clips(self) -> dict[str, Any]:
        """The arguments of this method's `PolicyGradient`."""
        return {name: getattr(self, name) for name in ("clip_low", "clip_high", "dual_clip", "sampler_cap")}

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        shared = self.normaliser(rollout)
        policy = PolicyGradient(**self.clips(), **shared)
        if not self.kl_weight:
            return [policy]
        return [policy, ReferenceKL(weight=self.kl_weight, estimator=self.kl_estimator, **shared)]

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {**super().snapshots(), **({"reference": Snapshot()} if self.kl_weight else {})}
