"""The group, top-p and learning rate are DRO's."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "dro_r3") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B")
    config.rollout.update(prompts=32, group_size=16, max_new_tokens=4096, top_p=0.95)
    config.optimizer.learning_rate = 1e-6
    config.model.template_options = {"enable_thinking": True}
    return config
