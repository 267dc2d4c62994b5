"""GRPO, and imitation of the reference `y*` on the problems where fewer than `expert_below` answers are right:

    L = L_GRPO - mean over problems of [right answers < expert_below] * mean over t of log p(y*_t | x, y*_<t)

The reference has no ratio and no advantage, and stays out of the baseline. A problem without one gets plain GRPO.

**Departures.** The paper also writes one sum with a shared divisor, which weights the two parts differently. Where a
problem has no `solution`, its bare answer is imitated.
"""

import dataclasses

from jaxreflect.methods.grpo import GRPO


@dataclasses.dataclass(frozen=True)
class AHPO(GRPO):
    """Adds imitation of the reference wherever a group has too few right answers."""

    paper = "arXiv 2510.08540"

    expert_below: int = 2
