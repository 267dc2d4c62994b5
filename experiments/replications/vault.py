"""A guarding game beside GRPO. Both start from plain requests, and are tested on disguised ones.

python -m experiments learners
"""

import terms

from jaxreflect.lab import Sweep


def get_sweep() -> Sweep:
    task = {"data.train": "vault", "rollout.max_new_tokens": 12}
    return terms.fair("puzzles", terms.named("grpo", "self_redteam"), {**task, **terms.budgets(160, 32)})
