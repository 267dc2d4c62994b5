"""The decoder's shape and flags, read from a Hugging Face `config.json`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, get_args

from jaxreflect.errors import UserError, unknown
from jaxreflect.model.experts import Experts
from jaxreflect.model.fields import check_fields, check_rope
from jaxreflect.model.lora import Lora, Target
from jaxreflect.model.rope import Rope, make_rope
from jaxreflect.model.vision.config import FAMILIES, Vision, decoder_config, read_vision, rope_axes

Config = Mapping[str, Any]

WRITING, SCORING = "ForCausalLM", "ForSequenceClassification"  # How the names of transformers' classes end.


@dataclasses.dataclass(frozen=True)
class Architecture:
    vocab_size: int
    width: int
    mlp_width: int  # With experts, that of each.
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    max_positions: int
    norm_eps: float
    tied: bool
    activation: str
    query_scale: float
    rope: Rope
    window: int | None  # How many tokens a windowed layer sees, the query's own included.
    windowed: tuple[bool, ...]  # For each layer.
    window_rope: Rope | None = None  # For the windowed layers, where theirs differs.
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    qk_norm: bool = False  # Normalise each query and key head.
    post_norms: bool = False  # Normalise the output of attention and MLP, as well as their input.
    norm_offset: float = 0.0  # Added to each norm's weight.
    embedding_scale: float = 1.0
    lora: Lora | None = None
    scalar_head: bool = False  # One number at each place, as a critic or a reward model gives.
    vision: Vision | None = None
    experts: Experts | None = None  # In place of every layer's MLP.
    unrotated: tuple[bool, ...] = ()  # For each layer, if some go without RoPE.

    def __post_init__(self) -> None:
        named = set(self.lora.targets) if self.lora else set()
        if named != set(get_args(Target)) and (left_out := named - set(self.adapted_modules)):
            raise UserError(
                f"lora.targets names {', '.join(sorted(left_out))}, but in a mixture of experts only attention gets "
                "adapters. Remove those, or set lora.rank=0 to train the experts."
            )

    @property
    def adapted_modules(self) -> list[str]:
        """Those of `lora.targets` that get an adapter."""
        targets = dict.fromkeys(self.lora.targets if self.lora else ())
        return [name for name in targets if not (self.experts and name in ("gate_proj", "up_proj", "down_proj"))]

    @property
    def has_frozen_weights(self) -> bool:
        """Which a run stores once, and not in each checkpoint."""
        return bool(self.lora or (self.vision and not self.vision.trained))


_QWEN = {"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28}
# What transformers assumes, for each family, where a config.json leaves a field out.
_DEFAULTS: dict[str, Config] = {
    "llama": {"max_position_embeddings": 2048},
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
    "qwen3_moe": _QWEN
    | {"num_key_value_heads": 4, "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768},
    "mistral": {"max_position_embeddings": 131_072, "num_key_value_heads": 8, "sliding_window": 4096},
    "smollm3": {
        "vocab_size": 128_256,
        "num_key_value_heads": 4,
        "max_position_embeddings": 32768,
        "tie_word_embeddings": True,
        "rope_theta": 2e6,
        "no_rope_layer_interval": 4,
    },
    "gemma3_text": {
        "vocab_size": 262_208,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 131_072,
        "tie_word_embeddings": True,
        "hidden_activation": "gelu_pytorch_tanh",
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "rope_theta": 1e6,
        "rope_local_base_freq": 1e4,
    },
}
# Fields that would change the maths, and the only values that the decoder implements.
_ONLY: dict[str, tuple[Any, ...]] = {
    "hidden_act": ("silu", "swish", "gelu_pytorch_tanh"),
    "hidden_activation": ("silu", "swish", "gelu_pytorch_tanh"),
    "attention_dropout": (0,),
    "rope_interleaved": (False,),
    "partial_rotary_factor": (1,),
    "use_bidirectional_attention": (False,),
    "is_causal": (True,),
    "attn_logit_softcapping": (),
    "final_logit_softcapping": (),
    "dual_chunk_attention_config": (),
    "per_layer_config": ({},),
    "quantization_config": (),
    "auto_map": (),
    "mlp_only_layers": ([], ()),  # Layers are scanned, so all have the same form.
    "decoder_sparse_step": (1,),
}
_RECURRENT = (
    "qwen3_next qwen3_5 qwen3_5_text qwen3_5_moe qwen3_5_moe_text mamba mamba2 falcon_mamba falcon_h1 jamba bamba "
    "zamba2 nemotron_h granitemoehybrid olmo_hybrid kimi_linear minimax lfm2 lfm2_moe recurrent_gemma rwkv xlstm"
)
_CLASS_STEMS = {"gemma3_text": "Gemma3Text", "qwen3_moe": "Qwen3Moe", "smollm3": "SmolLM3"}


def read_architecture(config: Config, processor: Config | None = None) -> Architecture:
    """Implements or refuses each field of `config.json`, and of an image `processor`, that changes the maths."""
    family = str(config.get("model_type"))
    if family in _RECURRENT.split():
        raise UserError(
            f"the architecture {family} has recurrent layers, which are not supported: the sampler and the learner "
            "share a prompt by its keys and values, and cannot branch a running state."
        )
    if family not in (known := [*_DEFAULTS, *FAMILIES]):
        raise unknown("architecture (model_type)", family, known)
    check_fields(config)
    if family in FAMILIES:
        return _with_tower(config, processor or {})
    for field, allowed in _ONLY.items():
        if config.get(field) is not None and config[field] not in allowed:
            raise UserError(f"{field} = {config[field]!r} is not supported.")
    try:
        arch = _read(family, {**_DEFAULTS[family], **config})
    except KeyError as error:
        raise UserError(f"config.json has no field {error}.") from None
    return without_output_matrix(arch) if _gives_a_score(config) else arch


def _with_tower(config: Config, processor: Config) -> Architecture:
    arch = read_architecture(decoder_config(config))
    vision = read_vision(config, processor, arch.width)
    axes = rope_axes(config, arch.head_size // 2) if vision.has_grid_positions else ()
    arch = dataclasses.replace(arch, vision=vision, rope=dataclasses.replace(arch.rope, axes=axes))
    is_scoring = any(name.endswith(SCORING) for name in config.get("architectures") or ())
    return without_output_matrix(arch) if is_scoring and _gives_a_score(config) else arch


def _gives_a_score(config: Config) -> bool:
    names = config.get("architectures") or ()
    labels = len(config.get("id2label") or ()) or config.get("num_labels", 2)
    for name in names:
        if not (name.endswith(WRITING) or (name.endswith(SCORING) and labels == 1)):
            raise UserError(
                f"the architecture {name} is not a causal language model, or a reward model with one label."
            )
    return any(name.endswith(SCORING) for name in names)


def without_output_matrix(arch: Architecture) -> Architecture:
    """A reward model as transformers stores it: a scalar head in place of the one for tokens."""
    return dataclasses.replace(arch, scalar_head=True, tied=True)


def as_scoring(config: Config, last_id: int) -> dict[str, Any]:
    """The `config.json` of a model's trunk with a scalar head.

    transformers reads the score at the last token that is not padding, so `last_id`, which ends a chat, must not pad.
    """
    padding = {"pad_token_id": None} if config.get("pad_token_id") == last_id else {}
    stem = _CLASS_STEMS.get(config["model_type"], config["model_type"].capitalize())
    labels = {"id2label": {"0": "LABEL_0"}, "label2id": {"LABEL_0": 0}}
    return {**config, **padding, "architectures": [stem + SCORING], **labels}


def _read(family: str, config: Config) -> Architecture:
    heads, max_positions = config["num_attention_heads"], config["max_position_embeddings"]
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    kv_heads = config.get("num_key_value_heads") or heads
    if heads % kv_heads:
        raise UserError(f"num_attention_heads ({heads}) must be a multiple of num_key_value_heads ({kv_heads}).")
    if head_size % 2 or not head_size:
        raise UserError(f"head_dim, or hidden_size / num_attention_heads, must be even and above 0, not {head_size}.")
    windowed, biased = _windowed(family, config), bool(config.get("attention_bias"))

    def rope(layer_type: str, theta: float, scaling: Config | None) -> Rope:
        given = config.get("rope_parameters") or {}
        settings = given.get(layer_type, {}) if "full_attention" in given else given
        check_rope(settings := {"rope_theta": theta, **settings, **(scaling or {})})
        return make_rope(settings, head_size, max_positions)

    arch = Architecture(
        vocab_size=config["vocab_size"],
        width=config["hidden_size"],
        mlp_width=config["moe_intermediate_size" if family == "qwen3_moe" else "intermediate_size"],
        layers=config["num_hidden_layers"],
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        max_positions=max_positions,
        norm_eps=config.get("rms_norm_eps", 1e-6),
        tied=config.get("tie_word_embeddings", False),
        activation=config.get("hidden_act", "silu"),
        query_scale=head_size**-0.5,
        rope=rope("full_attention", config.get("rope_theta", 1e4), config.get("rope_scaling")),
        window=config["sliding_window"] if any(windowed) else None,
        windowed=windowed,
        qkv_bias=biased,
        output_bias=biased,
        mlp_bias=bool(config.get("mlp_bias")),
    )
    if family == "qwen2":
        return dataclasses.replace(arch, qkv_bias=True, output_bias=False)
    if family == "qwen3":
        return dataclasses.replace(arch, qk_norm=True)
    if family == "qwen3_moe":
        return dataclasses.replace(arch, qk_norm=True, mlp_bias=False, experts=_experts(config))
    if family == "smollm3":
        return dataclasses.replace(arch, unrotated=_unrotated(config))
    if family == "gemma3_text":
        return dataclasses.replace(
            arch,
            activation=config["hidden_activation"],
            query_scale=config["query_pre_attn_scalar"] ** -0.5,
            window_rope=rope("sliding_attention", config["rope_local_base_freq"], None),
            qk_norm=True,
            post_norms=True,
            norm_offset=1.0,
            embedding_scale=arch.width**0.5,
        )
    return arch


def _experts(config: Config) -> Experts:
    count, active = config.get("num_local_experts", config["num_experts"]), config["num_experts_per_tok"]
    if active > count:
        raise UserError(f"num_experts_per_tok ({active}) must not exceed the number of experts ({count}).")
    return Experts(count, active, bool(config.get("norm_topk_prob")))


def _unrotated(config: Config) -> tuple[bool, ...]:
    """Despite its name, `no_rope_layers` has a 1 for each layer with RoPE."""
    layers, rotates = range(config["num_hidden_layers"]), config.get("no_rope_layers")
    if rotates is None:
        return tuple((layer + 1) % config["no_rope_layer_interval"] == 0 for layer in layers)
    if len(rotates) < len(layers):
        raise UserError("no_rope_layers must have an entry for each layer.")
    return tuple(not rotates[layer] for layer in layers)


def _windowed(family: str, config: Config) -> tuple[bool, ...]:
    layers, kinds = range(config["num_hidden_layers"]), config.get("layer_types")
    if kinds and (len(kinds) != len(layers) or set(kinds) - {"full_attention", "sliding_attention"}):
        raise UserError("layer_types must say full_attention or sliding_attention for each layer.")
    if family == "llama" and config.get("sliding_window") is not None:
        raise UserError("sliding_window is not supported in a Llama model.")
    has_window = config.get("sliding_window") is not None and (
        family in ("gemma3_text", "mistral") or config.get("use_sliding_window") or (family == "smollm3" and kinds)
    )
    if not has_window:
        return (False,) * len(layers)
    if kinds and family != "qwen3_moe":
        return tuple(kind == "sliding_attention" for kind in kinds)
    if family in ("mistral", "qwen3_moe"):
        return (True,) * len(layers)
    if family == "smollm3":
        return _unrotated(config)
    if family == "gemma3_text":
        return tuple((layer + 1) % config["sliding_window_pattern"] != 0 for layer in layers)
    return tuple(layer >= config["max_window_layers"] for layer in layers)


def text_part(config: Config) -> dict[str, Any]:
    """The config of the language model inside a Gemma 3 that also has a vision tower."""
    check_fields(config)
    outer = {
        key: config[key]
        for key in ("eos_token_id", "tie_word_embeddings", "quantization_config")
        if config.get(key) is not None
    }
    return {
        **config.get("text_config", {}),
        **outer,
        "model_type": "gemma3_text",
        "architectures": ["Gemma3ForCausalLM"],
    }
