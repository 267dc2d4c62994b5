"""A frozen copy of the initial model reads each answer, and says whether it is correct. Yes earns 1, and anything else
0. The loss has an entropy bonus and a KL from the initial model.

The paper's second prompt, which asks for a quality from 1 to 10, is `judge_scale=score` with `judge_range=1,10` and a
`judge_prompt` to match.

**Departures.** The baseline is the group's mean, where the paper has PPO's critic. The prompt is ours.

**Our reading.** We read no formula and no defaults, so both weights are ours.
"""

import dataclasses
from collections.abc import Sequence

from jaxreflect.engine.terms import Term
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts import judges, policy_loss
from jaxreflect.methods.parts.rewards import Source
from jaxreflect.methods.parts.terms import EntropyBonus
from jaxreflect.options import option
from jaxreflect.rollout import Rollout


@dataclasses.dataclass(frozen=True)
class SIRLC(GRPO):
    """Takes the initial model's yes or no on each answer as the reward."""

    paper = "arXiv 2305.14483"

    entropy_weight: float = option(0.001, "The weight of the entropy bonus.", low=0)
    reward: Source = "judge"
    judged_by: judges.Who = "reference"
    unread_score: float | None = 0.0
    kl_weight: float = 0.01

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        bonus = EntropyBonus(weight=self.entropy_weight, **policy_loss.normaliser(rollout, self))
        return [*super().terms(rollout), *([bonus] if self.entropy_weight else [])]
