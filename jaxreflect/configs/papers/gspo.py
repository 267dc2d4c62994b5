"""The four mini-batches are GSPO's."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "gspo") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B")
    config.rollout.update(prompts=128, group_size=8, max_new_tokens=8192)
    config.optimizer.minibatches = 4
    return config
