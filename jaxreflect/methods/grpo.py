"""Group Relative Policy Optimization (arXiv 2402.03300).

Sample a group of answers to each problem, and move towards those that beat their group:

    A_i = (R_i - mean R) / (std R + eps)
    l_t = -min(rho_t A_i, clip(rho_t) A_i) + beta * k3_t
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxreflect.engine.rows import Row
from jaxreflect.engine.terms import Term
from jaxreflect.losses import group_advantages
from jaxreflect.losses._arrays import Numeric
from jaxreflect.losses.advantages import Scale
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.losses.policy import LossEstimator
from jaxreflect.methods.actor import Actor, Rollout
from jaxreflect.methods.base import Collected, Snapshot
from jaxreflect.methods.brevity import Brevity
from jaxreflect.methods.samples import Graded, Group
from jaxreflect.methods.terms import Objective, PolicyGradient, ReferenceKL
from jaxreflect.options import option
from jaxreflect.tasks.problem import Problem


@dataclasses.dataclass(frozen=True)
class GRPO(Brevity):
    """Reinforces the answers that score above the rest of their group."""

    paper = "arXiv 2402.03300"

    advantage_scale: Scale = option("group", "Divide by the reward deviation of the group, the batch, or none.")
    advantage_ddof: int = option(1, "1 for the sample deviation, 0 for the population's.", low=0, high=1)
    advantage_eps: float = option(1e-4, "Added to the deviation.", low=0)
    leave_one_out: bool = option(False, "The baseline is the mean of the group's other rewards.")
    objective: Objective = option("clipped", "A times the clipped ratio, the unclipped one, or log p (reinforce).")
    clip_low: float = option(0.2, "How far the clipped ratio may fall.", low=0, high=1)
    clip_high: float = option(0.2, "How far the clipped ratio may rise.", low=0)
    dual_clip: float | None = option(None, "Caps the ratio where the advantage is negative.", low=1)
    sampler_cap: float | None = option(
        None, "Weight tokens by the learner's probability over the sampler's, up to this; None for no weights.", low=1
    )
    aggregation: Aggregation = option("token_mean", "token_mean, sequence_mean, sequence_sum or fixed_length.")
    kl_weight: float = option(0.0, "Weight of the KL from the initial model; 0 keeps no copy of it.", low=0)
    kl_estimator: LossEstimator = option("k3", "The estimator of that KL: k2 or k3.")

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        return Collected([row for rows in self.credit(actor.attempt(problems)) for row in rows])

    def credit(
        self, groups: Sequence[Group], role: str = "attempt", rewards: Sequence[Numeric] | None = None
    ) -> list[list[Row]]:
        """Each group's rows, with their advantages. A sample without a reward is masked out.

        `rewards`, `[G]` for each group and NaN for none, take the place of the verifier's scores.
        """
        table = np.full((len(groups), max((len(group.samples) for group in groups), default=0)), np.nan)
        for index, group in enumerate(groups):
            own = group.rewards if rewards is None else rewards[index]
            table[index, : len(group.samples)] = own - self.penalties(group)
        scaling = {"scale": self.advantage_scale, "ddof": self.advantage_ddof, "eps": self.advantage_eps}
        advantages = group_advantages(table, leave_one_out=self.leave_one_out, **scaling)  # type: ignore[arg-type]

        def row(member: Graded, index: int, reward: float, advantage: float) -> Row:
            paid = None if np.isnan(reward) else float(reward)
            return member.row(role, index, advantages=float(advantage), mask=paid is not None, reward=paid)

        return [
            [
                row(member, index, *own)
                for member, *own in zip(group.members, table[index], advantages[index], strict=False)
            ]
            for index, group in enumerate(groups)
        ]

    def normaliser(self, rollout: Rollout) -> dict[str, Any]:
        """The arguments that make a term aggregate as this method does."""
        return {"aggregation": self.aggregation, "max_length": rollout.max_new_tokens}

    def clips(self) -> dict[str, Any]:
        """The arguments of this method's `PolicyGradient`."""
        names = "objective", "clip_low", "clip_high", "dual_clip", "sampler_cap"
        return {name: getattr(self, name) for name in names}

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        shared = self.normaliser(rollout)
        policy = PolicyGradient(**self.clips(), **shared)
        if not self.kl_weight:
            return [policy]
        return [policy, ReferenceKL(weight=self.kl_weight, estimator=self.kl_estimator, **shared)]

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {**super().snapshots(), **({"reference": Snapshot()} if self.kl_weight else {})}
