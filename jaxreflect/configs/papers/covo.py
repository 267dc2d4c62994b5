"""The batch and learning rate are CoVo's."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "covo") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B")
    config.rollout.update(prompts=16, group_size=16, max_new_tokens=2048)
    config.optimizer.learning_rate = 5e-7
    return config
