"""The group and learning rate are SVR-R1's, for its smaller data set. It uses a vision model of 3B."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "svr_r1") -> ConfigDict:
    config = _qwen3.for_paper(method, "1.7B")
    config.rollout.update(prompts=64, group_size=16, max_new_tokens=1024)
    config.optimizer.learning_rate = 1e-6
    return config
