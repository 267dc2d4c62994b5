"""The batch is AHPO's."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "ahpo") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B")
    config.rollout.update(prompts=128, group_size=5, max_new_tokens=8192)
    return config
