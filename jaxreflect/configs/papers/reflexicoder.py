"""The model, group, length, steps and learning rate are ReflexiCoder's. Its decay is a cosine, and ours a line."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "reflexicoder") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B", steps=400)
    config.rollout.update(prompts=32, group_size=8, max_new_tokens=8192)
    config.optimizer.update(learning_rate=5e-6, decay_steps=400, final_fraction=0.0)
    return config
