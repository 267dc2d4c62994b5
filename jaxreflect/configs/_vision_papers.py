"""The task, wording and schedule of each paper on images, for the model `lab-vision`."""

from typing import Any

from ml_collections import ConfigDict

from jaxreflect.configs import _lab
from jaxreflect.tasks.lab import prompts

KEYS: dict[str, dict[str, Any]] = {
    "reinforce_pp": {
        "data.train": "shapes:count:side=32",
        "rollout.prompts": 64,
        "rollout.group_size": 1,
        "rollout.max_new_tokens": 8,
    },
    "sc_captioner": {
        "data.train": "shapes:caption:side=32",
        "rollout.prompts": 16,
        "rollout.group_size": 4,
        "rollout.max_new_tokens": 16,
    },
    "grpo_csv": {
        "data.train": "levels",
        "verifier": "unscored",  # A level has no answer for it, and is scored by the environment.
        "env.name": "frame_search",
        "env.rules": "",
        "env.options": {"found": 1, "side": 16},
        "method.answer_again_prompt": prompts.CONCLUDE,
        "rollout.max_turns": 3,
        "rollout.turn_tokens": 6,
        "rollout.max_new_tokens": 64,
    },
    "vision_zero": {
        "data.train": "levels",
        "env.name": "spy",
        "env.rules": "",
        "env.options": {"rounds": 1, "shapes": 1, "side": 16},
        "rollout.prompts": 16,
        "rollout.history": 0,
        "rollout.max_turns": 1,
        "rollout.turn_tokens": 4,
        "rollout.max_new_tokens": 48,
    },
}


def get_config(method: str) -> ConfigDict:
    config, keys = _lab.shared(method, {}), {"model.name": "lab-vision", "eval.problems": 256, **KEYS[method]}
    config.update_from_flattened_dict(keys)
    return config
