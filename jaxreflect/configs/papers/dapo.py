"""The batch, mini-batches and length are DAPO's."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "dapo") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B")
    config.rollout.update(prompts=512, group_size=16, max_new_tokens=20_480)
    config.optimizer.minibatches = 16
    return config
