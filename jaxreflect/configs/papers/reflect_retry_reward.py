"""The batch and learning rate are Reflect-Retry-Reward's as we recall them, unconfirmed. It uses 1.5B to 8B."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "reflect_retry_reward") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B")
    config.rollout.update(prompts=256, group_size=8, max_new_tokens=1024)
    config.optimizer.learning_rate = 5e-7
    return config
