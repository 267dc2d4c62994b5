"""SPEAR beside GRPO, on held-out levels of `keys`.

python -m experiments credit
"""

import terms

from jaxreflect.lab import Sweep

# Its schedules and its store are scaled to a run of 32 steps.
_SPEAR = {"method": "spear", "method.tool_steps": 16, "method.replay_steps": 16, "method.replay_rows": 32}


def get_sweep() -> Sweep:
    shared = {**terms.budgets(128, tokens_a_problem=118), "engine.squeeze": False}
    return terms.fair("puzzles_agents", {**terms.named("grpo"), "spear": _SPEAR}, shared)
