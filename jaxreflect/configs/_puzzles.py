"""What the two configs of the second lab share. Its model knows the first lab's wording too."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jaxreflect.configs import _lab
from jaxreflect.tasks.lab.prompts import VERIFY
from jaxreflect.tasks.puzzles import prompts, walks

SHOWN = prompts.SHOWN.format(problem="{problem}", solution="{response}")
_OPTIONS = {
    "key_labels": walks.LABELS,
    "error_labels": walks.LABELS,
    "paraphrase_tokens": 144,
    "judge_prompt": SHOWN + VERIFY,
    "judge_tokens": 4,
    "judge_sees_thinking": True,  # All the steps are in there.
    "judge_fences": False,
    "compare_prompt": prompts.COMPARE,
    "judging_tokens": 4,
    "proposal_tokens": 96,
    # Schedules for a run of 60 steps.
    "first_stage_steps": 8,
    "mix_from": 30,
    "shrink_steps": 60,
    **dict.fromkeys(("seed_steps", "explore_steps", "tuning_steps"), 10),
}
# These pass over the data, or remember how each problem went, so they get a set that a run sees several times.
_REVISITING = ("drift", "dro_r3", "knapsack_rl", "rlep", "rloop", "sage", "star")


def shared(method: str, options: Mapping[str, Any]) -> ConfigDict:
    """`options` come before those above."""
    config = _lab.shared(method, {**_OPTIONS, **options})
    config.steps = 60
    config.optimizer.learning_rate /= 2
    config.checkpoint.every = 20
    config.model.name = "puzzles"
    config.data.train = "puzzles:size=80" if method in _REVISITING else "puzzles"
    config.rollout.max_new_tokens = max(config.rollout.max_new_tokens, 40)  # The hard tier's, with three waits.
    if config.method.get("teacher") == "model":
        config.method.teacher_model = "puzzles-teacher"
    return config
