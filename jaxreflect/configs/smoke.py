"""A tiny random model learns to answer in digits. It needs no network and takes seconds.

    jaxreflect train --config smoke --workdir runs/smoke

The reward is the share of digits in a reply, so even a random model has a gradient at its first step.
The methods that need neither an environment nor a task of their own run on it, as in `smoke:trace`.
"""

from ml_collections import ConfigDict

from jaxreflect.run.config import default_config

# A method gets each of these options that it has.
_SHORT = {
    "partial_credit": True,
    "reflect_prompt": "Why wrong?",
    "retry_prompt": "Again.",
    "reflection_tokens": 8,
    "hint_tokens": 8,
    "feedback_characters": 32,
    "thinking_end": None,
    "votes_on": "whole",
    "paraphrase_column": None,
    "paraphrase_prompt": "Say: {problem}",
    "paraphrase_tokens": 8,
    "score_scale": 1.0,
    "seed_steps": 10,
    "pool_samples": 4,
    "explore_steps": 5,
    "tuning_steps": 5,
    "cost": "tokens",
}


def get_config(method: str = "grpo") -> ConfigDict:
    config = default_config(method)
    config.steps = 20
    config.model.name = "tiny"
    config.data.train = "digits"
    config.rollout.update(prompts=4, group_size=8, max_new_tokens=8)
    config.rollout.cut_off = "grade"  # A random model does not end its turn.
    config.optimizer.learning_rate = 1e-2
    config.engine.micro_batch = 32
    config.checkpoint.every = 10
    config.eval.update(every=10, problems=16)
    if method == "trace":  # A random model cannot annotate, and is never right at first.
        config.method.update(annotator="random", error_spans="reverse", hold_steps=2, decay_steps=6)
        config.method.update(teacher_refresh=2, labels_prompt="Mind: {labels}")
    elif "teacher" in config.method:  # Nor has it right siblings or advice to offer.
        config.method.update(teacher_sees="reference", solution_prompt="Like {solution}")
        config.method.teacher_model = "tiny" if config.method.teacher == "model" else None
    if config.method.get("pairs") == "data":
        config.method.pairs = "reference"
    config.method.update({key: value for key, value in _SHORT.items() if key in config.method})
    return config
