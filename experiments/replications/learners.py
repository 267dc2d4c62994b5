"""A critic, pairs, and one paper each on preferences, judges and self-play beside GRPO, on the walks of `puzzles`.

python -m experiments learners
"""

import terms

from jaxreflect.lab import Sweep


def get_sweep() -> Sweep:
    return terms.fair("puzzles", terms.named("grpo", "ppo", "online_dpo", "rlrf", "sirlc", "serl"), terms.budgets())
