"""The group and length are those of TRL's recipe for Dr. GRPO."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "dr_grpo") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B")
    config.rollout.update(prompts=128, group_size=8, max_new_tokens=3000)
    return config
