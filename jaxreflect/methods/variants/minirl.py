"""The plainest gradient that is right for a sampler `mu` that differs from the learner. A token is masked where PPO
would clip it, and nothing is divided by a length.

    A   = r - mean r
    l_t = -M_t sg(min(p / mu, sampler_cap)) A log p(y_t)

With several updates on each batch, the paper also fixes each token's experts in a mixture of experts.
`rollout.routing_replay=True` fixes them to the sampler's, which it calls R3.

**Departures.** There is no R2, which takes the experts from the learner's first pass instead.

**Our reading.** We had third parties' notes. The clips and the cap were not in them.
"""

import dataclasses

from jaxreflect.losses.advantages import Scale
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts.terms import Objective


@dataclasses.dataclass(frozen=True)
class MiniRL(GRPO):
    """A masked policy gradient, weighted by the learner's probability over the sampler's."""

    paper = "arXiv 2512.01374"

    advantage_scale: Scale = "none"
    objective: Objective = "masked"
    clip_high: float = 0.27
    sampler_cap: float | None = 5.0
    aggregation: Aggregation = "sequence_sum"
