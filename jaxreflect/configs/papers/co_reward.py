"""The batch and peak learning rate are Co-Reward's. Its rate falls on a cosine, and this one in a line."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "co_reward") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B", steps=180)
    config.rollout.update(prompts=128, group_size=8, max_new_tokens=3072)
    config.optimizer.update(learning_rate=3e-6, warmup_steps=18, decay_start=18, decay_steps=162, final_fraction=0.0)
    return config
