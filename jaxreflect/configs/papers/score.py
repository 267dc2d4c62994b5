"""The 512 samples a step, the steps and the learning rate are SCoRe's, for maths. The split of the stages is ours."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "score") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B", steps=3000)
    config.rollout.update(prompts=64, group_size=8, max_new_tokens=2048)
    config.optimizer.learning_rate = 5e-6
    if method == "score":
        config.method.update(first_stage_steps=1000, second_stage_steps=500)
    return config
