"""Fresh rows enter a first-in, first-out buffer with their advantages. Each step draws `reuse` times as many from it,
uniformly and without their groups, and takes the ratio against the policy that sampled them:

    l_t = -min(rho_t A, clip(rho_t) A),   rho = p / p_sampler

`success_share` keeps that share of the buffer for older right answers (the paper has 0.5). Its AsymRE loss is
`objective=reinforce`, `advantage_scale=none` and `advantage_shift=0.1`. The buffer is checkpointed, and `replay_from`
fills it with an earlier run's latest attempts; give that run's temperature.

**Departures.** Sampling and training take turns on the same devices, so the paper's cost for separate workers does not
apply: what is saved is sampling. Rows are drawn with replacement, and each computes its own prompt.

**Our reading.** We had third parties' notes.
"""

import dataclasses
from typing import Literal

from jaxreflect.methods.grpo import GRPO


@dataclasses.dataclass(frozen=True)
class ReplayBuffer(GRPO):
    """Trains on rows drawn from a bounded buffer, so that each sample is used several times."""

    paper = "arXiv 2604.08706"

    replay: Literal["none", "successes", "buffer"] = "buffer"
