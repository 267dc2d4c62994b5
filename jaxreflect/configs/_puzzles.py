"""What the two configs of the second lab share. Its model knows the first lab's wording too."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jaxreflect.configs import _lab
from jaxreflect.tasks.puzzles import walks

_OPTIONS = {
    "key_labels": walks.LABELS,
    "error_labels": walks.LABELS,
    "paraphrase_tokens": 144,
}


def shared(method: str, options: Mapping[str, Any]) -> ConfigDict:
    """`options` come before those above."""
    config = _lab.shared(method, {**_OPTIONS, **options})
    config.model.name = "puzzles"
    config.data.train = "puzzles"
    config.rollout.max_new_tokens = max(config.rollout.max_new_tokens, 40)  # The hard tier's, with three waits.
    if config.method.get("teacher") == "model":
        config.method.teacher_model = "puzzles-teacher"
    return config
