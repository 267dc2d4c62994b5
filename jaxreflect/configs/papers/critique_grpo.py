"""The batch, length and learning rate are Critique-GRPO's, on Qwen2.5-7B. It splits a batch in two."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "critique_grpo") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B")
    config.rollout.update(prompts=128, group_size=8, max_new_tokens=6144)
    config.optimizer.learning_rate = 1e-6
    return config
