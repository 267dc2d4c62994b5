"""Checks the types and ranges of the values in a `config.json`."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jaxreflect.errors import UserError


class _Kind(NamedTuple):
    description: str
    fits: Callable[[Any], bool]

    def or_null(self) -> "_Kind":
        return self._replace(fits=lambda value: value is None or self.fits(value))


def _whole(low: int, high: int) -> _Kind:
    return _Kind(f"a whole number from {low} to {high}", lambda value: type(value) is int and low <= value <= high)


def _above(low: float) -> _Kind:
    return _Kind(f"a number above {low}", lambda value: type(value) in (int, float) and low < value < 1e30)


_SIZE = _whole(1, 2**31 - 1)
_SMALL = _whole(1, 2**16)  # Far beyond any model. A table with an entry for each is built before weights are seen.
_FLAG = _Kind("true or false", lambda value: isinstance(value, bool)).or_null()
_NUMBER = _Kind("a number", lambda value: type(value) in (int, float) and -math.inf < value < math.inf).or_null()
_OBJECT = _Kind("an object", lambda value: isinstance(value, Mapping))
_NAME = _Kind("text", lambda value: isinstance(value, str))
_NAMES = _Kind("a list of names", lambda value: isinstance(value, list | tuple) and all(map(_NAME.fits, value)))
_SWITCHES = _Kind(
    "a list of 0 and 1", lambda value: isinstance(value, list | tuple) and all(it in (0, 1) for it in value)
)

_FIELDS = {
    **dict.fromkeys(("vocab_size", "intermediate_size", "max_position_embeddings", "sliding_window_pattern"), _SIZE),
    **dict.fromkeys(("hidden_size", "num_hidden_layers", "num_attention_heads"), _SMALL),
    **dict.fromkeys(("num_key_value_heads", "head_dim"), _SMALL.or_null()),
    **dict.fromkeys(("rms_norm_eps", "query_pre_attn_scalar"), _above(0)),
    **dict.fromkeys(("rope_theta", "rope_local_base_freq"), _above(1)),
    **dict.fromkeys(("tie_word_embeddings", "attention_bias", "mlp_bias", "use_sliding_window"), _FLAG),
    **dict.fromkeys(("hidden_act", "hidden_activation"), _NAME),
    **dict.fromkeys(("architectures", "layer_types"), _NAMES.or_null()),
    **dict.fromkeys(("rope_parameters", "rope_scaling"), _OBJECT.or_null()),
    **dict.fromkeys(("text_config", "vision_config", "full_attention", "sliding_attention"), _OBJECT),
    **dict.fromkeys(("num_experts", "num_local_experts", "num_experts_per_tok", "no_rope_layer_interval"), _SMALL),
    "moe_intermediate_size": _SIZE,
    "norm_topk_prob": _FLAG,
    "no_rope_layers": _SWITCHES.or_null(),
    "sliding_window": _SIZE.or_null(),
    "max_window_layers": _whole(0, 2**16),
}
_ROPE_FIELDS = {
    **dict.fromkeys(("factor", "low_freq_factor", "high_freq_factor"), _above(0)),
    **dict.fromkeys(("beta_fast", "beta_slow", "attention_factor"), _above(0).or_null()),
    **dict.fromkeys(("mscale", "mscale_all_dim"), _NUMBER),
    **dict.fromkeys(("rope_type", "type"), _NAME.or_null()),
    "rope_theta": _above(1),
    "original_max_position_embeddings": _SIZE.or_null(),
    "truncate": _FLAG,
}


def _check(values: Mapping[str, Any], kinds: Mapping[str, _Kind], place: str = "") -> None:
    for name, kind in kinds.items():
        if name in values and not kind.fits(values[name]):
            raise UserError(f"{place}{name} must be {kind.description}, not {values[name]!r:.60}.")


def check_fields(config: Mapping[str, Any]) -> None:
    _check(config, _FIELDS)
    _check(config.get("rope_parameters") or {}, _FIELDS, "in rope_parameters, ")


def check_rope(settings: Mapping[str, Any]) -> None:
    _check(settings, _ROPE_FIELDS, "in the RoPE settings, ")
    if "llama3" in (settings.get("rope_type"), settings.get("type")):
        _check(settings, {"original_max_position_embeddings": _SIZE}, "in the RoPE settings, ")
        if settings["high_freq_factor"] <= settings["low_freq_factor"]:
            raise UserError("in the RoPE settings, high_freq_factor must be above low_freq_factor.")
