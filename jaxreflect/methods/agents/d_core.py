"""GRPO in which a reply that has no advantage is paid for its uncertain tokens. That brings back the second thoughts
which fine-tuning on tidy traces has removed. With `H_t` the entropy at a token, which gets no gradient:

    A_t = z(r) where that is not 0, and otherwise min(entropy_scale * H_t, entropy_cap)

As in the authors' code, the test is for exactly 0, so a group that is all wrong is lifted too.

**Departures.** This is the second stage. The first fine-tunes on traces that the model wrote by splitting a request
into subtasks: train `sft` on yours, and give that run as `model.name`. `H_t` is the sampler's.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxreflect.methods.base import Collected, State
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts.credit import entropies
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, grouping


@dataclasses.dataclass(frozen=True)
class DCore(GRPO):
    """Gives a reply without an advantage its tokens' entropy instead."""

    paper = "arXiv 2602.02160"

    entropy_scale: float = option(0.1, "The advantage for each nat (alpha).", low=0)
    entropy_cap: float = option(0.5, "The largest such advantage (delta).", low=0)
    kl_weight: float = 0.001

    def learn_from(self, actor: Actor, groups: Sequence[Group], state: State) -> Collected:
        rows = grouping.flat(self.credit(groups))
        actor.note("lifted", *(row.advantages == 0 for row in rows))
        for place, (row, attempt) in enumerate(zip(rows, grouping.members(groups), strict=True)):
            lift = np.minimum(self.entropy_scale * entropies(attempt.sample), self.entropy_cap)
            rows[place] = row if row.advantages else row.replace(advantages=lift)
        return Collected(rows, state)
