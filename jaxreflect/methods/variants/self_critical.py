"""REINFORCE whose baseline is the model's own greedy reply, which is not trained. There is no ratio and no deviation:

    A = r(sampled) - r(greedy),   L = token mean of (-A log p - entropy_bonus_weight * entropy)

The paper summarises, with `verifier=rouge_l`, from a supervised model and with `rollout.group_size=1`.

**Departures.** This is its RL stage, and not its memory network. Its loss can also imitate the reference, which is
`expert_below` above the group size here.

**Our reading.** The code leaves both of those weights at 0. We take 1 for the policy loss and 0 for the reference.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxreflect.engine.terms import Term
from jaxreflect.methods.base import Collected, Load, Method, Snapshot
from jaxreflect.methods.parts import imitation, policy_loss
from jaxreflect.methods.parts.credit import RewardPart, credit_by_parts
from jaxreflect.methods.parts.terms import Objective
from jaxreflect.rollout import Actor, Problem, Rollout, grouping


@dataclasses.dataclass(frozen=True)
class SelfCritical(imitation.ImitationOptions, policy_loss.LossOptions, Method):
    """Reinforces a reply by how far it scores above the model's greedy one."""

    objective: Objective = "reinforce"
    entropy_bonus_weight: float = 1e-4

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        groups = actor.attempt(problems)
        greedy = actor.verify(problems, actor.sample([*map(actor.prompt, problems)], temperature=0.0))
        baselines = np.repeat([group.rewards[0] for group in greedy], actor.rollout.group_size)
        rewards = np.where(np.isnan(baselines), np.nan, np.concatenate([group.rewards for group in groups]))
        actor.note("greedy_reward", *baselines[~np.isnan(baselines)])
        rows = credit_by_parts(groups, [RewardPart(rewards, baseline=baselines)])
        return Collected(rows + grouping.logged(greedy, "greedy") + imitation.expert_rows(actor, groups, self))

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return policy_loss.terms(rollout, self) + imitation.terms(self)

    def __post_init__(self) -> None:
        policy_loss.check_options(self)

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        imitation.check_problem(actor, problem, self)

    def snapshots(self) -> Mapping[str, Snapshot]:
        return policy_loss.snapshots(self)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        [attempt] = super().loads(rollout, prompt_tokens)
        return [attempt, *[attempt._replace(name=imitation.EXPERT, samples=1, sampled=False)] * bool(self.expert_below)]
