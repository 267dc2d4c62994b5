"""The model, batch, lengths, learning rate and steps are SDAR's. Give a column `skill`, or method.skills."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "sdar") -> ConfigDict:
    config = _qwen3.for_paper(method, "1.7B", steps=150)
    config.rollout.update(prompts=16, group_size=8, max_prompt_tokens=4096, max_new_tokens=512)
    config.optimizer.learning_rate = 1e-6
    return config
