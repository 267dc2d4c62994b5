"""The batch, temperature and learning rate are ERL's. It uses Qwen3-4B, on games and search."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "erl") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B")
    config.rollout.update(prompts=64, group_size=4, max_new_tokens=4096, temperature=0.7)
    config.optimizer.learning_rate = 1e-6
    return config
