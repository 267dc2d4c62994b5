"""The batch, length and learning rate are SRT's."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "srt") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B")
    config.rollout.update(prompts=16, group_size=32, max_new_tokens=3072)
    config.optimizer.learning_rate = 1e-6
    return config
