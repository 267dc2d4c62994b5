"""We know only that ExPO uses models of 3B, on maths."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "expo") -> ConfigDict:
    config = _qwen3.for_paper(method, "1.7B")
    config.rollout.update(prompts=64, group_size=8, max_new_tokens=1024)
    config.optimizer.learning_rate = 1e-6
    return config
