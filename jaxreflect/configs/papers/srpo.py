"""The batch, length, learning rate and accuracy filter are SRPO's, at 7B. Warm the model up with sft first."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "srpo") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B")
    config.rollout.update(prompts=128, group_size=8, max_new_tokens=2048)
    config.optimizer.learning_rate = 1e-6
    if method == "srpo":
        config.method.update(min_accuracy=0.1, max_accuracy=0.9)
    return config
