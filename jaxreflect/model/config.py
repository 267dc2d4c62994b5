"""The decoder's shape and flags, read from a Hugging Face `config.json`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxreflect.errors import UserError, unknown
from jaxreflect.model.rope import Rope, make_rope


@dataclasses.dataclass(frozen=True)
class Architecture:
    vocab_size: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    max_positions: int
    rope: Rope
    norm_eps: float
    tied: bool
    attention_bias: bool
    mlp_bias: bool


# Fields that would change the maths, and the only values that the decoder implements.
_ONLY: dict[str, tuple[Any, ...]] = {
    "hidden_act": ("silu", "swish"),
    "attention_dropout": (0,),
    "rope_interleaved": (False,),
    "partial_rotary_factor": (1,),
    "sliding_window": (),
    "quantization_config": (),
    "auto_map": (),
}


def read_architecture(config: Mapping[str, Any]) -> Architecture:
    """Implements or refuses each field of `config.json` that changes the maths."""
    if config.get("model_type") != "llama":
        raise unknown("architecture (model_type)", str(config.get("model_type")), ["llama"])
    for field, allowed in _ONLY.items():
        if config.get(field) is not None and config[field] not in allowed:
            raise UserError(f"{field} = {config[field]!r} is not supported.")
    try:
        heads = config["num_attention_heads"]
        head_size = config.get("head_dim") or config["hidden_size"] // heads
        max_positions = config.get("max_position_embeddings", 2048)
        rope = {"rope_theta": config.get("rope_theta", 10_000)}
        rope |= config.get("rope_scaling") or config.get("rope_parameters") or {}
        return Architecture(
            vocab_size=config["vocab_size"],
            width=config["hidden_size"],
            mlp_width=config["intermediate_size"],
            layers=config["num_hidden_layers"],
            heads=heads,
            kv_heads=config.get("num_key_value_heads") or heads,
            head_size=head_size,
            max_positions=max_positions,
            rope=make_rope(rope, head_size, max_positions),
            norm_eps=config.get("rms_norm_eps", 1e-6),
            tied=config.get("tie_word_embeddings", False),
            attention_bias=config.get("attention_bias", False),
            mlp_bias=config.get("mlp_bias", False),
        )
    except KeyError as error:
        raise UserError(f"config.json has no field {error}.") from None
