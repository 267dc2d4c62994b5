"""One paper each on self-correction, curricula, the policy gradient and brevity beside GRPO, on the walks of `puzzles`.

python -m experiments credit
"""

import terms

from jaxreflect.lab import Sweep


def get_sweep() -> Sweep:
    shared = {**terms.budgets(), "rollout.group_size": 8, "engine.squeeze": False}
    return terms.fair("puzzles", terms.named("grpo", "barl", "her", "pipo", "rapo"), shared)
