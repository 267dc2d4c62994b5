"""The config keys that each Python function takes, so that none is given without effect."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxreflect.engine.sampler import Decoding
from jaxreflect.errors import UserError, unknown

_DECODING = [field.name for field in dataclasses.fields(Decoding)]

# A name that ends in a dot stands for a whole section.
PLACING = ("engine.", "mesh.")
_PROMPTING = (
    *("model.chat", "model.template_options", "model.image_options", "data.system"),
    *("rollout.max_new_tokens", "rollout.max_prompt_tokens", "rollout.stop"),
)
LOADING = (*PLACING, *_PROMPTING, "endpoint.")
GENERATING = (*LOADING, "method.", "seed", "rollout.min_new_tokens", *(f"rollout.{name}" for name in _DECODING))
EVALUATING = (
    *(*LOADING, "method.", "seed", "verifier", "grading.", "env.", "data.columns."),
    *(f"eval.{name}" for name in (*_DECODING, "problems", "samples", "attempts")),
    *(f"rollout.{name}" for name in ("cut_off", "cut_off_score", "max_turns", "turn_tokens", "history")),
)


def merged(
    function: str, allowed: tuple[str, ...], overrides: Mapping[str, Any] | None, arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """The checked `overrides`, with those of the function's `arguments`, by key, that are not None."""
    if not isinstance(overrides, Mapping | None):
        raise UserError(
            f"`overrides` must be a dict of dotted keys, such as {{'mesh.fsdp': 1}}, not {overrides!r:.60}."
        )
    keys = dict(overrides or {})
    for key in keys:
        if not any(f"{key}.".startswith(f"{name.rstrip('.')}.") and f"{key}." != name for name in allowed):
            raise unknown(f"key for {function}:", str(key), [name + "*" * name.endswith(".") for name in allowed])
    for key, value in arguments.items():
        if value is not None and keys.setdefault(key, value) is not value:
            raise UserError(f"{key} is given both as an argument and in `overrides`. Leave out one of them.")
    return keys
