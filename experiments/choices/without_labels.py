"""The methods that need no labels beside GRPO with them, on the lab, for long enough to see a collapse.

make without-labels
"""

from jaxreflect.lab import Sweep

# Co-Reward samples two groups for a problem, so half the problems give it as many tokens a step.
ARMS = {"grpo": {}, "srt": {}, "co_reward": {"rollout.prompts": 4}, "restrain": {}, "covo": {}}
RATES: dict[str, float] = {}  # From rates.py, where it is not the config's.


def get_sweep() -> Sweep:
    arms = {name: {"method": name, "optimizer.learning_rate": RATES.get(name, 4e-4), **ARMS[name]} for name in ARMS}
    return Sweep("lab", arms, shared={"steps": 240, "checkpoint.every": 0})
