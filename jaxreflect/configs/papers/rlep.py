"""The batch, mini-batches and length are RLEP's."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "rlep") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B", steps=800)
    config.rollout.update(prompts=512, group_size=16, max_new_tokens=3072)
    config.optimizer.minibatches = 8
    return config
