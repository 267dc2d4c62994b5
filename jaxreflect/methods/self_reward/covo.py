"""After each line of a reply, the policy scores each of the group's answers. The line agrees if the reply's own answer
has the lowest perplexity. `Con` is the share of lines that agree, and `Vol` how late the last one comes that does not.

    r = [length of the mean of Con (cos Vol, sin Vol), over the replies with this answer, >= min_consistency]
    c = mean over lines of (-mean log p - ln(1 + KL(P || uniform)))     P is p over the line's tokens, normalised
    R = r + curiosity_weight * c
    A = (R - mean R) / std R                                            over all tokens of the batch

A unanimous group, and one whose `r` are all 0, is dropped. Since the baseline is the batch's, a group whose answers all
pass is pushed up. Scoring takes up to `group_size^2 * most_steps` passes over a reply for each problem, which can cost
far more than sampling.

**Paper and code.** The defaults are the released script's: the threshold, lines counted from 1, and no curiosity.
`min_consistency=None` and `curiosity_weight=1` give the README's formulas. The code's own bonus is a flat 0.4 above a
limit on a like measure, and is not offered. `whitens=False scores_every_line=False` compares rewards within each group,
and leaves out the line that holds the answer. `leave_one_out` and `reward=soft_votes` have a baseline within the group,
so they turn the whitening off too.

**Departures.** The KL is a loss, where the authors charge it to each token's reward. Lines are merged evenly, without
regard to displayed formulas.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxreflect.methods.base import Collected, State
from jaxreflect.methods.grpo import GRPO, Draw
from jaxreflect.methods.parts import advantages, consistency, dynamic_sampling
from jaxreflect.methods.parts.rewards import Source
from jaxreflect.options import corrected, option
from jaxreflect.rollout import Actor, Group, Problem, grouping


@dataclasses.dataclass(frozen=True)
class CoVo(GRPO):
    """Rewards the answers whose reasoning leans to them early and steadily."""

    paper = "arXiv 2506.08745"

    whitens: bool = option(True, "Standardise rewards over the batch's tokens, and not within groups.", formerly=False)
    curiosity_weight: float = option(0.0, "Weight of the bonus for unlikely lines in a reply with an answer.", low=0)
    reward: Source = "consistency"
    scores_every_line: bool = corrected(True, formerly=False)
    kl_weight: float = 0.0001

    def learn_from(self, actor: Actor, groups: Sequence[Group], state: State) -> Collected:
        rewards = [self._with_curiosity(actor, group) for group in groups] if self.curiosity_weight else None
        rows = grouping.flat(self.credit(groups, rewards=rewards))
        return Collected(advantages.whitened(rows, self) if self.is_whitened else rows, state)

    @property
    def is_whitened(self) -> bool:
        return self.whitens and not self.leave_one_out and self.reward != "soft_votes"

    def _with_curiosity(self, actor: Actor, group: Group) -> np.ndarray:
        answered = [verdict.answer is not None for verdict in group.verdicts]
        bonuses = np.array([consistency.curiosity(actor, sample, self) for sample in group.samples])  # c
        actor.note("consistency/curiosity", *bonuses[answered])
        return group.rewards + self.curiosity_weight * bonuses * answered

    def fill(self, actor: Actor, problems: Sequence[Problem], draw: Draw) -> tuple[list[Group], list[Group]]:
        """Against the batch's baseline, equal rewards teach too. Only a dropped group needs a refill."""
        if not self.is_whitened:
            return super().fill(actor, problems, draw)
        return dynamic_sampling.fill(actor, problems, draw, lambda group: not np.isnan(group.accuracy), self)
