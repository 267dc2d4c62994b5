"""The terms on which the methods that learn in text are compared: the same levels, training turns and attempts."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxreflect.lab import Sweep

SEEDS, TURNS = 5, 4000  # The turns include those of trials.
SHARED = {
    "env.options": {"traps": 3},
    "turn_budget": TURNS,
    "eval.every": 0,
    "eval.problems": 512,
    "checkpoint.every": 0,
}
ONCE = {"rollout.prompts": 16, "rollout.group_size": 1}


def fair(arms: Mapping[str, Mapping[str, Any]], tune: Mapping[str, Sequence[Any]], **tuning: Any) -> Sweep:
    return Sweep("puzzles_agents", arms, SEEDS, SHARED, tune=tune, tune_shared={"eval.problems": 256}, **tuning)
