"""The step's samples are dealt out by each problem's accuracy `s` on its last visit, to maximise the sum of

    Value(n, s) = (1 - s^n - (1 - s)^n) * s (1 - s)^2

A first visit gets `rollout.group_size`, so a run needs more than one epoch. `reward` then counts hard problems more
often, and can fall while the model improves.

**Our reading.** We had third parties' notes. A problem that was never solved has no value. Such problems share what is
left once the others have, between them, enough samples for a 90% chance of both outcomes each. The cap on advantages is
that of a reimplementation.
"""

import dataclasses
from typing import Literal

from jaxreflect.methods.grpo import GRPO


@dataclasses.dataclass(frozen=True)
class KnapsackRL(GRPO):
    """Gives each problem as many samples as its last accuracy makes worthwhile."""

    paper = "arXiv 2509.25849"

    budget: Literal["uniform", "knapsack"] = "knapsack"
    advantage_cap: float | None = 5.0
