"""A reward model learns from the best and the worst of the untrained model's walks, and is tested on other maps.

python -m experiments reward-model
"""

from jaxreflect.lab import Sweep


def get_sweep() -> Sweep:
    keys = {"steps": 20, "eval.every": 0, "eval.problems": 256, "checkpoint.every": 0}
    return Sweep("puzzles", {"reward_model": {"method": "reward_model"}}, 5, keys)
