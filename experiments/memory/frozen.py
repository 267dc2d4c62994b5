"""Three methods that change no weights beside plain retries, on held-out levels of `keys`.

python -m experiments memory
"""

import terms

from jaxreflect.lab import Sweep

ARMS = {
    "no memory": {"method": "re_trac", "steps": 1, "eval.memory": False, **terms.ONCE},  # The model alone.
    "reflexion": {"method": "reflexion", "steps": 1, **terms.ONCE},  # It has nothing to keep from training.
    "erl_heuristics": {"method": "erl_heuristics", "steps": 200, **terms.ONCE},
    "meta_reflection": {"method": "meta_reflection", "steps": 200, **terms.ONCE},
}
TUNED = {"method.remembered": (1, 2), "method.shown": (2, 4, 8), "method.trial_problems": (16, 48, 112)}


def get_sweep() -> Sweep:
    return terms.fair(ARMS, TUNED, tune_metric={"reflexion": "eval/within@3"}, tune_seeds=2)
