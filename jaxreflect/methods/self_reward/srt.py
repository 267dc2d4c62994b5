"""The group's commonest answer is taken as the label. A tie goes to the first, and a reply without an answer casts no
vote.

    R    = [a = the commonest answer] - kl_weight * sum over t of min(k3_t, 10)
    k3_t = r_t - log r_t - 1,  r_t = p_ref / p_old
    A    = R - mean of the other R

The paper finds that long training ends in one confident answer to every problem. `min_share` is its threshold.
`penalty_estimator=k1` charges `log(p_old / p_ref)` in place of `k3`.

**Departures.** A group under that threshold leaves the normaliser too. Answers are equal if their numbers or their
texts are, so `x + 1` and `1 + x` are not. Its remedies, a fixed subset of problems or votes made beforehand, are data
for `grpo`.
"""

import dataclasses
from typing import Literal

from jaxreflect.losses.advantages import Scale
from jaxreflect.losses.kl_penalty import PenaltyEstimator
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts.rewards import Source
from jaxreflect.options import corrected


@dataclasses.dataclass(frozen=True)
class SRT(GRPO):
    """Takes the group's majority answer as the label."""

    paper = "arXiv 2505.21444"

    reward: Source = "majority"
    advantage_scale: Scale = "none"
    leave_one_out: bool = True
    kl_weight: float = 0.001
    kl_enters: Literal["loss", "reward"] = "reward"
    penalty_estimator: PenaltyEstimator = corrected("k3", formerly="k1")
