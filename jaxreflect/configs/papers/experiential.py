"""The batch, lengths, learning rate and the absence of thinking are those of Experiential Learning."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "experiential") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B")
    config.rollout.update(prompts=256, group_size=8, max_prompt_tokens=8192, max_new_tokens=4096)
    config.optimizer.learning_rate = 1e-6
    if method == "experiential":  # The prompts need no answers.
        config.verifier = "unscored"
        config.eval.problems = 0
    return config
