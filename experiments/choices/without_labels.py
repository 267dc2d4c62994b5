"""Two methods that need no labels beside GRPO with them, on the first lab, for long enough to see a collapse.

python -m experiments without-labels
"""

from jaxreflect.lab import Sweep

RATES = {"grpo": 4e-4, "restrain": 4e-4, "covo": 2e-4}  # From rates.py. For GRPO, see budgets.py.


def get_sweep() -> Sweep:
    arms = {name: {"method": name, "optimizer.learning_rate": rate} for name, rate in RATES.items()}
    return Sweep("lab", arms, shared={"steps": 160, "eval.every": 40, "checkpoint.every": 0})
