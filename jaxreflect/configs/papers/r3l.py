"""The batch, learning rate and gradient clip are R3L's, at 1.5B."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "r3l") -> ConfigDict:
    config = _qwen3.for_paper(method, "1.7B")
    config.rollout.update(prompts=96, group_size=8, max_new_tokens=2048)
    config.optimizer.learning_rate = 1e-6
    return config
