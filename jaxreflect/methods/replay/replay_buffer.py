"""Fresh rows enter a first-in, first-out buffer with their advantages. Each step draws `reuse` times as many from it,
uniformly and without their groups, and takes the ratio against the policy that sampled them:

    l_t = -min(rho_t A, clip(rho_t) A),   rho = p / p_sampler

`success_share` keeps that share of the buffer for older right answers (the paper has 0.5). Its AsymRE loss is
`objective=reinforce`, `advantage_scale=none` and `advantage_shift=0.1`. The buffer is checkpointed.

`replay_from` adds Replay Across Experiments (arXiv 2311.15951). An earlier run's attempts are then a second store,
which never changes, and `earlier_share` of each step's draws come from it. Give that run's temperature. With
`earlier_share=None` its latest attempts only fill the buffer at the start, and fresh rows soon replace them.

**Departures.** Sampling and training take turns on the same devices, so the paper's cost for separate workers does not
apply: what is saved is sampling. Rows are drawn with replacement, and each computes its own prompt. The second store
takes one earlier run, and at most `buffer_size` of its attempts, which are picked uniformly.

**Our reading.** We had third parties' notes on both papers. Replay Across Experiments was shown with off-policy
actor-critics in control tasks, and its use with this loss is ours.
"""

import dataclasses
from typing import Literal

from jaxreflect.methods.grpo import GRPO
from jaxreflect.options import corrected


@dataclasses.dataclass(frozen=True)
class ReplayBuffer(GRPO):
    """Trains on rows drawn from a bounded buffer, so that each sample is used several times."""

    paper = "arXiv 2604.08706"

    replay: Literal["none", "successes", "buffer"] = "buffer"
    earlier_share: float | None = corrected(0.5, formerly=None)
