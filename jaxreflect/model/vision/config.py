"""A vision tower's shape and its preprocessing, read from `config.json` and `preprocessor_config.json`."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal

from jaxreflect.errors import UserError, unknown

Config = Mapping[str, Any]
Family = Literal["smolvlm", "qwen2_5_vl", "qwen3_vl"]

FROZEN, TRAINED = "tower", "trained_tower"  # Its name in the parameter tree, which thus says what is trained.
TOWERS = frozenset({FROZEN, TRAINED})
FAMILIES: dict[str, Family] = {
    "idefics3": "smolvlm",
    "smolvlm": "smolvlm",
    "qwen2_5_vl": "qwen2_5_vl",
    "qwen3_vl": "qwen3_vl",
}
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")


@dataclasses.dataclass(frozen=True)
class Tiling:
    """SmolVLM scales an image to `longest` pixels, and cuts it into squares of `tile` if it `splits`."""

    longest: int | None
    tile: int
    splits: bool


@dataclasses.dataclass(frozen=True)
class Area:
    """Qwen's models keep an image whole, with its number of pixels between these."""

    fewest: int
    most: int


@dataclasses.dataclass(frozen=True)
class Vision:
    family: Family
    width: int
    mlp_width: int
    layers: int
    heads: int
    norm_eps: float
    patch: int  # Pixels on a side.
    merge: int  # Patches on the side of the block that becomes one token.
    out_width: int
    sizing: Tiling | Area
    resample: int  # One of Pillow's filters.
    mean: tuple[float, ...]
    std: tuple[float, ...]
    table: int = 0  # Learned positions on a side.
    frames: int = 0  # The depth in time of the patches' kernel, which a still image fills with copies.
    window: int = 0  # Blocks on the side of a window.
    whole_layers: tuple[int, ...] = ()  # Those that see beyond a window.
    deep_layers: tuple[int, ...] = ()  # DeepStack: their outputs are added after the decoder's first layers.
    theta: float = 1e4
    trained: bool = False

    @property
    def key(self) -> str:
        return TRAINED if self.trained else FROZEN

    @property
    def has_grid_positions(self) -> bool:
        """Whether the decoder has M-RoPE, in which an image's tokens have a row and a column."""
        return self.family != "smolvlm"


_QWEN_TOWER = {"num_heads": 16, "spatial_merge_size": 2, "temporal_patch_size": 2, "out_hidden_size": 3584}
# What transformers assumes where a file leaves a field out.
_TOWERS: dict[Family, Config] = {
    "smolvlm": {"hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 16}
    | {"image_size": 224, "patch_size": 32, "hidden_act": "gelu_pytorch_tanh"},
    "qwen2_5_vl": _QWEN_TOWER
    | {"depth": 32, "hidden_size": 3584, "intermediate_size": 3420, "patch_size": 14, "hidden_act": "silu"}
    | {"window_size": 112, "fullatt_block_indexes": [7, 15, 23, 31]},
    "qwen3_vl": _QWEN_TOWER
    | {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "patch_size": 16}
    | {"hidden_act": "gelu_pytorch_tanh", "num_position_embeddings": 2304, "deepstack_visual_indexes": [8, 16, 24]},
}
_DECODERS: dict[Family, Config] = {
    "smolvlm": {"model_type": "llama"},
    "qwen2_5_vl": {"rope_theta": 1e6, "rms_norm_eps": 1e-5, "num_key_value_heads": 8, "max_window_layers": 80},
    "qwen3_vl": {"rope_theta": 5e5, "max_position_embeddings": 128_000},
}
_DECODER_TYPES = {"qwen2_5_vl": "qwen2", "qwen3_vl": "qwen3"}  # By the whole model's type.
_CLIP = {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}
_TILES = {"size": {"longest_edge": 1456}, "max_image_size": {"longest_edge": 364}, "do_image_splitting": True}
_WHOLE = {"size": {"shortest_edge": 56**2, "longest_edge": 28**2 * 1280}, "min_pixels": None, "max_pixels": None}


def decoder_config(config: Config) -> dict[str, Any]:
    """That of the language model within, as a model without a tower would have it."""
    family, inner = FAMILIES[config["model_type"]], config.get("text_config") or config
    tied = config.get("tie_word_embeddings") or (family == "qwen2_5_vl" and inner.get("tie_word_embeddings"))
    outer: dict[str, Any] = {"architectures": None, "tie_word_embeddings": bool(tied)}
    outer |= {key: config[key] for key in ("quantization_config", "auto_map") if config.get(key)}
    if family != "smolvlm":
        outer["model_type"] = _DECODER_TYPES[config["model_type"]]
    return {**_DECODERS[family], **inner, **outer}


def rope_axes(config: Config, frequencies: int) -> tuple[int, ...]:
    """M-RoPE: for each of the decoder's frequencies, whether it turns with time (0), the row (1) or the column (2)."""
    inner, is_interleaved = decoder_config(config), FAMILIES[config["model_type"]] == "qwen3_vl"
    given = inner.get("rope_scaling") or inner.get("rope_parameters") or {}
    sections = given.get("mrope_section", [24, 20, 20] if is_interleaved else [16, 24, 24])
    if not (_are_whole(sections) and len(sections) == 3 and sum(sections) == frequencies):
        raise UserError(f"mrope_section must be three numbers that add up to {frequencies}, not {sections!r:.60}.")
    if is_interleaved:
        return tuple(index % 3 if index < 3 * sections[index % 3] else 0 for index in range(frequencies))
    return tuple(axis for axis, count in enumerate(sections) for _ in range(count))


def _are_whole(values: Any, low: int = 0) -> bool:
    return isinstance(values, list | tuple) and all(type(value) is int and low <= value < 2**31 for value in values)


def _size(fields: Any, name: str, place: str = "") -> int:
    value = fields.get(name) if isinstance(fields, Mapping) else None
    if not _are_whole([value], 1):
        raise UserError(f"{place}{name} must be a whole number above 0, not {value!r:.60}.")
    return int(value or 0)


def _layers(tower: Config, name: str) -> tuple[int, ...]:
    if not _are_whole(layers := tower.get(name, ())):
        raise UserError(f"vision_config.{name} must list layers by their numbers, not {layers!r:.60}.")
    return tuple(layers)


def _colours(processor: Config, name: str) -> tuple[float, ...]:
    values = processor[name]
    if not isinstance(values, list) or len(values) != 3 or not all(type(value) in (int, float) for value in values):
        raise UserError(f"the image processor's {name} must be three numbers, not {values!r:.60}.")
    return tuple(values)


def option_names(vision: Vision) -> set[str]:
    """`model.image_options` may hold the processor's keys that set an image's size."""
    return set(_TILES if vision.family == "smolvlm" else _WHOLE)


def check_options(vision: Vision | None, options: Config) -> None:
    if vision is None:
        raise UserError("model.image_options does nothing, since this model takes no images. Remove it.")
    for name in sorted(options.keys() - option_names(vision)):
        raise unknown("key of model.image_options for this model:", name, option_names(vision))


def _sizing(family: Family, processor: Config, block: int) -> Tiling | Area:
    if family == "smolvlm":
        longest = _size(processor["size"], "longest_edge", "size.") if processor.get("do_resize", True) else None
        tile, splits = _size(processor["max_image_size"], "longest_edge", "max_image_size."), "do_image_splitting"
        if not isinstance(processor[splits], bool):
            raise UserError(f"{splits} must be true or false, not {processor[splits]!r:.60}.")
        if tile < block:
            raise UserError(f"max_image_size.longest_edge must be at least {block}, which makes one token.")
        return Tiling(longest, tile, processor[splits])
    fewest, most = (
        _size(processor, name) if processor[name] is not None else _size(processor["size"], edge, "size.")
        for name, edge in (("min_pixels", "shortest_edge"), ("max_pixels", "longest_edge"))
    )
    if fewest > most:
        raise UserError(f"min_pixels ({fewest}) must not exceed max_pixels ({most}).")
    return Area(fewest, most)


def read_vision(config: Config, processor: Config, out_width: int) -> Vision:
    """Implements or refuses each field that changes what the decoder gets of an image."""
    family = FAMILIES[config["model_type"]]
    is_tiled, tower = family == "smolvlm", {**_TOWERS[family], **(config.get("vision_config") or {})}
    halves = dict.fromkeys(_CLIP, [0.5] * 3)
    usual = {**_TILES, **halves, "resample": 1} if is_tiled else {**_WHOLE, **_CLIP, "resample": 3}
    processor = {**usual, **processor}
    fixed = {"do_rescale": True, "do_normalize": True, "rescale_factor": 1 / 255}
    for name, value in (fixed if is_tiled else fixed | {"do_resize": True}).items():
        if processor.get(name, value) != value:
            raise UserError(f"the image processor's {name} = {processor[name]!r:.60} is not supported.")
    if tower["hidden_act"] != _TOWERS[family]["hidden_act"]:
        raise UserError(f"vision_config.hidden_act = {tower['hidden_act']!r:.60} is not supported.")

    def size(name: str) -> int:
        return _size(tower, name, "vision_config.")

    patch = size("patch_size")
    merge = _size({"scale_factor": 2, **config}, "scale_factor") if is_tiled else size("spatial_merge_size")
    vision = Vision(
        family=family,
        width=size("hidden_size"),
        mlp_width=size("intermediate_size"),
        layers=size("num_hidden_layers" if is_tiled else "depth"),
        heads=size("num_attention_heads" if is_tiled else "num_heads"),
        norm_eps=tower.get("layer_norm_eps", 1e-6),
        patch=patch,
        merge=merge,
        out_width=out_width,
        sizing=_sizing(family, processor, patch * merge),
        resample=processor["resample"],
        mean=_colours(processor, "image_mean"),
        std=_colours(processor, "image_std"),
    )
    if isinstance(vision.sizing, Tiling):
        if vision.sizing.tile // patch % merge:
            raise UserError(f"max_image_size.longest_edge must be a multiple of {patch * merge}.")
        return dataclasses.replace(vision, table=size("image_size") // patch)
    theta = (tower.get("rope_parameters") or {}).get("rope_theta", 1e4)
    vision = dataclasses.replace(vision, frames=size("temporal_patch_size"), theta=theta)
    if family == "qwen2_5_vl":
        window = size("window_size") // (patch * merge)
        return dataclasses.replace(vision, window=window, whole_layers=_layers(tower, "fullatt_block_indexes"))
    table = math.isqrt(size("num_position_embeddings"))
    return dataclasses.replace(vision, table=table, deep_layers=_layers(tower, "deepstack_visual_indexes"))
