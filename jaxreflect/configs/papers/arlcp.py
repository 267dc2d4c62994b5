"""The batch, length and learning rate are ARLCP's, for a thinking model of 1.5B."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "arlcp") -> ConfigDict:
    config = _qwen3.for_paper(method, "1.7B", thinking=True)
    config.rollout.update(prompts=128, group_size=16, max_new_tokens=16_384)
    config.optimizer.learning_rate = 2e-6
    return config
