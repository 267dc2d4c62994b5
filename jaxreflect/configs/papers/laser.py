"""The batch and learning rate are LaSeR's."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "laser") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B", steps=1000)
    config.rollout.update(prompts=128, group_size=8, max_new_tokens=8192)
    config.optimizer.learning_rate = 1e-6
    return config
