"""GRPO without its two divisions: by the group's deviation, and by a length that depends on what was sampled.

    A = r - mean r
    L = sum of all l_t / (responses * rollout.max_new_tokens)

So neither an easy or hard problem nor a short response counts more than another.
"""

import dataclasses

from jaxreflect.losses.advantages import Scale
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.methods.grpo import GRPO


@dataclasses.dataclass(frozen=True)
class DrGRPO(GRPO):
    """GRPO with neither the deviation nor the sampled lengths as divisors."""

    paper = "arXiv 2503.20783"

    advantage_scale: Scale = "none"
    aggregation: Aggregation = "fixed_length"
