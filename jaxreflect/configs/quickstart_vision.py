"""SmolVLM-256M learns by GRPO to count the shapes in a picture.

    jaxreflect train --config quickstart_vision --workdir runs/quickstart-vision

docs/results/vision.md gives the time and the accuracy to expect, and two controls with shuffled pictures.
"""

from ml_collections import ConfigDict

from jaxreflect.run.config import default_config

_SIDE = 256  # Half of the model's own tile, so the tower has a quarter of the patches.


def get_config(method: str = "grpo") -> ConfigDict:
    config, task, tile = default_config(method), f"shapes:count:side={_SIDE}", {"longest_edge": _SIDE}
    config.steps = 48
    config.model.name = "HuggingFaceTB/SmolVLM-256M-Instruct"
    config.model.image_options = {"do_image_splitting": False, "size": tile, "max_image_size": tile}
    config.lora.rank = 16
    config.data.train = f"{task}:size=96"
    config.data.eval = f"{task}:test:size=128"
    config.rollout.update(prompts=8, group_size=8, max_new_tokens=8, cut_off="grade")  # So rambling costs no accuracy.
    config.optimizer.learning_rate = 1e-4
    config.checkpoint.update(every=20, keep=1)
    return config
