"""The batch and learning rate are SDRL's. It uses Qwen3-4B-Base."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "sdrl") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B")
    config.rollout.update(prompts=256, group_size=8, max_new_tokens=4096)
    config.optimizer.learning_rate = 1e-6
    return config
