"""Chooses each method's learning rate in compare.py, by its last accuracy on the validation split and another seed.

make smollm-rates
"""

from compare import OPTIONS, TASK, arm
from examples import FOLDER

from jaxreflect.lab import Sweep


def get_sweep() -> Sweep:
    arms = {f"{name} {rate:g}": arm(name, rate) for name in OPTIONS for rate in (1.5e-5, 5e-5)}
    return Sweep("quickstart", arms, seeds=[100], shared=TASK | {"data.eval": f"{FOLDER}/validation.jsonl"})
