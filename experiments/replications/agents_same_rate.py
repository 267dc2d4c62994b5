"""GRPO on `keys` at the rate that GiGPO chose. Its own choice was higher, and damaged some of its runs.

python -m experiments agents
"""

import agents

from jaxreflect.lab import Sweep


def get_sweep() -> Sweep:
    tuned = agents.get_sweep()
    arm = {"method": "grpo", "optimizer.learning_rate": 2.5e-4}
    return Sweep(tuned.config, {"grpo, at GiGPO's rate": arm}, tuned.seeds, tuned.shared)
