"""The lab for images: a model of half a million parameters that sees. Offline, in a minute or two on a CPU.

    jaxreflect train --config lab_vision:jigsaw --workdir runs/jigsaw
    jaxreflect train --config lab_vision:trace --workdir runs/vision-trace

The name is a visual task, which GRPO trains with its paper's group size and KL weight, or a method to run on `shapes`.
docs/results/vision.md describes the model, and gives the scores to expect.
"""

from typing import NamedTuple

from ml_collections import ConfigDict

from jaxreflect.configs import _lab, _vision_papers
from jaxreflect.tasks.vision import shapes


class Setting(NamedTuple):
    source: str  # At the sizes that the model has seen.
    group_size: int = 8
    kl_weight: float = 0.0


TASKS = {
    "shapes": Setting("shapes:side=32"),
    "jigsaw": Setting("jigsaw:grid=2:side=16", 16),
    "spatial_ssrl": Setting("spatial_ssrl:side=16", 5, 0.01),
    "video_ssr": Setting("video_ssr:frames=4:clips=4:side=16", 8, 0.001),
    "viss_r1": Setting("viss_r1:side=32", 8, 0.04),
    "ui_shift": Setting("ui_shift:grid=2:side=16", 8, 0.04),  # We did not find this paper's KL weight.
    "click": Setting("click:grid=2:side=16", 8, 0.004),  # As in the name of the authors' run.
}
_OPTIONS = {
    **dict.fromkeys(("key_labels", "error_labels"), tuple(shapes.TASK.kinds)),
    "coverage": 0.5,  # A reply may be one word and its end, of which a quarter is no token.
}


def get_config(name: str = "shapes") -> ConfigDict:
    if name in _vision_papers.KEYS:
        return _vision_papers.get_config(name)
    setting = TASKS.get(name, TASKS["shapes"])
    config = _lab.shared("grpo", {"kl_weight": setting.kl_weight}) if name in TASKS else _lab.shared(name, _OPTIONS)
    answers_twice = "instruction_prompt" in config.method
    config.steps = 60
    config.model.name = "lab-vision"
    config.data.train = setting.source
    config.rollout.update(group_size=setting.group_size, max_new_tokens=64 if answers_twice else 16)
    config.optimizer.learning_rate /= 2
    config.engine.update(micro_batch=None, micro_batch_tokens=384, squeeze=False)  # Compiling is most of a run.
    config.checkpoint.every = 20
    config.eval.problems = 256
    return config
