"""RetroAgent with and without its lessons beside GRPO, on the terms of frozen.py.

python -m experiments memory
"""

import terms

from jaxreflect.lab import Sweep

ARMS = {
    "grpo": {"method": "grpo"},
    "retroagent": {"method": "retroagent"},
    "retroagent, weights alone": {"method": "retroagent", "eval.memory": False},
}
TUNED = {"optimizer.learning_rate": (1e-4, 2.5e-4, 6e-4), "method.min_similarity": (0.0, 0.4)}


def get_sweep() -> Sweep:
    return terms.fair(ARMS, TUNED)
