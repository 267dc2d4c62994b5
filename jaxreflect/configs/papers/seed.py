"""The group, learning rate and length of a skill are SEED's. Its model is Qwen2.5-3B, fine-tuned to write skills."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "seed") -> ConfigDict:
    config = _qwen3.for_paper(method, "1.7B")
    config.rollout.update(prompts=16, group_size=8, max_new_tokens=512)
    config.optimizer.learning_rate = 1e-6
    if method == "seed":
        config.method.coach_tokens = 4096
    return config
