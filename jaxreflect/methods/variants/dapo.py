"""GRPO with a wider upper clip, a penalty on replies that near the length limit, and dynamic sampling: groups with
equal rewards are dropped, and further problems are sampled until the batch is full.

    R = r - max(0, length - (1 - overlong_share) limit) / (overlong_share * limit)

`reward` and `flat_groups` cover all that was sampled, and `refill/filled` says how full the batch was.

**Our reading.** A refill is a whole batch of problems, drawn at random from the training set. After `refills` of them
the step trains on the groups that it has. Groups are compared before the penalty, and those beyond a full batch are
only logged. A reply that is cut off is wrong, and not masked.
"""

import dataclasses

from jaxreflect.methods.grpo import GRPO


@dataclasses.dataclass(frozen=True)
class DAPO(GRPO):
    """GRPO with a wider upper clip, a length penalty, and fresh problems in place of flat groups."""

    paper = "arXiv 2503.14476"

    clip_high: float = 0.28
    overlong_share: float = 0.2
    refills: int = 3
