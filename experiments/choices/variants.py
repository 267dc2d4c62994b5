"""The policy-gradient variants and the self-judging methods beside GRPO, as the config `lab` sets them, for 40 steps.

make variants
"""

from jaxreflect.lab import Sweep, grid

NAMES = ("grpo", "dr_grpo", "rloo", "minirl", "gspo", "cispo", "mdpo", "discovered_po", "laser", "dro_r3")


def get_sweep() -> Sweep:
    arms = grid(NAMES)
    arms["grpo, two updates"] = {"method": "grpo", "optimizer.minibatches": 2, "optimizer.learning_rate": 2e-4}
    shared = {"steps": 40, "method.mix_from": 20, "method.shrink_steps": 40, "checkpoint.every": 0, "eval.every": 0}
    return Sweep("lab", arms, shared=shared | {"eval.problems": 128, "eval.samples": 8})
