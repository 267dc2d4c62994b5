"""For tasks with a reference text and no verifier. A reply's outcome is replaced by the problem's answer `y*`, and its
reasoning `c` is paid by how likely it makes that. The tokens count most on which the group's traces differ:

    l_ij = log p(y*_j | x, c_i, y*_<j)
    R_i  = sum over j of std_i(l_ij) l_ij - length_weight * |length of the outcome / length of y* - 1|

A reply that is cut off, or lacks `reasoning_end`, is masked. The verifier's verdicts reach only the logs.

Before the first step, and then every `filter_every` steps, the policy samples a group on each of `filter_problems`
problems. The steps until the next round train on those that pass two stages, and on a tenth of the last round's:

    within reach    after some trace, the reference's hardest tokens have a mean rank of at most max_rank
    not too easy    its largest std_i(l_ij) is not among the lowest steady_share of those within reach

A round's samples count in `tokens/sampled` and are not trained. If no problem is left, the steps train on unfiltered
ones. `filter_every=0` turns the filter off, and so does `rollout.lag`, which begins replies ahead of any round.

**Departures.** `fading` is the paper's first variant. Its second, a baseline with the trace masked, cancels within a
group and is left out. The rubrics of the paper's later versions are not offered.

**Our reading.** The paper says only that the weight grows with the deviation, and gives neither `fading` nor
`length_weight`. Of the filter it gives the two stages and the tenth. The interval and all cut-offs are ours, and so is
that a round examines a random part of the data unless `filter_problems` covers all of it.
"""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from jaxreflect.methods.base import Collected
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts import problem_filter
from jaxreflect.methods.parts.rewards import Source
from jaxreflect.rollout import Actor, Problem

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class DROR3(problem_filter.FilterOptions, GRPO):
    """Pays a reply's reasoning by how likely it makes the reference's telling tokens."""

    paper = "arXiv 2506.13351"

    reward: Source = "reference"
    kl_weight: float = 0.001

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        state = {} if state is None else state
        if self.filters and (kept := problem_filter.filtered(actor, state, self)):
            actor = dataclasses.replace(actor, problems=kept)  # So that refills draw from them too.
            problems = problem_filter.batch(actor, kept, self)
        return super().collect(actor, problems, state)

    @property
    def filters(self) -> bool:
        return self.filter_every > 0 and self.reward == "reference"

    @property
    def picks_problems(self) -> bool:
        return self.filters or super().picks_problems

    def lagging(self) -> GRPO:
        if not self.filters:
            return super().lagging()
        logger.warning("With rollout.lag the problems cannot be filtered. Set method.filter_every=0, or rollout.lag=0")
        return dataclasses.replace(self, filter_every=0).lagging()
