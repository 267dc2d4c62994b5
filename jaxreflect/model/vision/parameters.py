"""The tower's parameters: their shapes, and their names in each family's checkpoints."""

import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import jax
from flax.traverse_util import unflatten_dict

from jaxreflect.model.vision.config import Vision

T = TypeVar("T")


class _Module(NamedTuple):
    name: str  # In a checkpoint, with {} for a layer's number.
    shape: tuple[int, ...]  # Of its weight.
    has_bias: bool = True


def _smolvlm(vision: Vision) -> dict[str, _Module]:
    width, inner, root = vision.width, vision.mlp_width, "model.vision_model"
    layer = root + ".encoder.layers.{}"
    return {
        "patch": _Module(f"{root}.embeddings.patch_embedding", (width, 3, vision.patch, vision.patch)),
        "positions": _Module(f"{root}.embeddings.position_embedding", (vision.table**2, width), False),
        **{f"blocks/norm{n}": _Module(f"{layer}.layer_norm{n}", (width,)) for n in "12"},
        **{f"blocks/{n}": _Module(f"{layer}.self_attn.{n}_proj", (width, width)) for n in ("q", "k", "v", "out")},
        "blocks/up": _Module(f"{layer}.mlp.fc1", (inner, width)),
        "blocks/down": _Module(f"{layer}.mlp.fc2", (width, inner)),
        "merger/norm": _Module(f"{root}.post_layernorm", (width,)),
        "merger/down": _Module(
            "model.connector.modality_projection.proj", (vision.out_width, width * vision.merge**2), False
        ),
    }


def _qwen(vision: Vision) -> dict[str, _Module]:
    width, inner, joined, root = vision.width, vision.mlp_width, vision.width * vision.merge**2, "model.visual"
    layer, is_third = root + ".blocks.{}", vision.family == "qwen3_vl"

    def merger(ours: str, theirs: str, norm_size: int) -> dict[str, _Module]:
        norm, up, down = ("norm", "linear_fc1", "linear_fc2") if is_third else ("ln_q", "mlp.0", "mlp.2")
        return {
            f"{ours}/norm": _Module(f"{root}.{theirs}.{norm}", (norm_size,), is_third),
            f"{ours}/up": _Module(f"{root}.{theirs}.{up}", (joined, joined)),
            f"{ours}/down": _Module(f"{root}.{theirs}.{down}", (vision.out_width, joined)),
        }

    modules = {
        "patch": _Module(f"{root}.patch_embed.proj", (width, 3, vision.frames, vision.patch, vision.patch), is_third),
        **{f"blocks/norm{n}": _Module(f"{layer}.norm{n}", (width,), is_third) for n in "12"},
        "blocks/qkv": _Module(f"{layer}.attn.qkv", (3 * width, width)),
        "blocks/out": _Module(f"{layer}.attn.proj", (width, width)),
        "blocks/up": _Module(f"{layer}.mlp.{'linear_fc1' if is_third else 'up_proj'}", (inner, width)),
        "blocks/down": _Module(f"{layer}.mlp.{'linear_fc2' if is_third else 'down_proj'}", (width, inner)),
        **merger("merger", "merger", width),
    }
    if not is_third:
        return modules | {"blocks/gate": _Module(f"{layer}.mlp.gate_proj", (inner, width))}
    for index in range(len(vision.deep_layers)):
        modules |= merger(f"deep{index}", f"deepstack_merger_list.{index}", joined)
    return modules | {"positions": _Module(f"{root}.pos_embed", (vision.table**2, width), False)}


@functools.cache
def _modules(vision: Vision) -> dict[str, _Module]:
    return _smolvlm(vision) if vision.family == "smolvlm" else _qwen(vision)


def shapes(vision: Vision) -> dict[str, Any]:
    """The tower's tree of `ShapeDtypeStruct`s. Those under `blocks` have the layers as their first axis."""
    leaves = {}
    for path, module in _modules(vision).items():
        stack = (vision.layers,) * path.startswith("blocks/")
        leaves[f"{path}/weight"] = jax.ShapeDtypeStruct(stack + module.shape, "float32")
        if module.has_bias:
            leaves[f"{path}/bias"] = jax.ShapeDtypeStruct(stack + module.shape[:1], "float32")
    return unflatten_dict(leaves, sep="/")


def is_matrix(path: tuple[str, ...]) -> bool:
    """For the parameter at this path within the tower."""
    return path[-1] == "weight" and not path[-2].startswith(("norm", "patch"))


def logical_axes(path: tuple[str, ...]) -> tuple[str | None, ...]:
    """Only its matrices are split, by their inputs. The axes after those that are named stay whole."""
    return (None,) * (1 + (path[0] == "blocks")) + ("embed",) if is_matrix(path) else ()


def tensor_names(vision: Vision, path: list[str]) -> list[str]:
    """For the parameter at this path within the tower: one, or one for each layer."""
    name = f"{_modules(vision)['/'.join(path[:-1])].name}.{path[-1]}"
    return [name.format(layer) for layer in range(vision.layers if path[0] == "blocks" else 1)]


def with_present_names(vision: Vision | None, tensors: Mapping[str, T]) -> Mapping[str, T]:
    """Qwen2.5-VL was published with `visual.*` and `model.*`, which transformers now puts under `model`."""
    if vision is None or vision.family != "qwen2_5_vl":
        return tensors

    def present(name: str) -> str:
        name = re.sub(r"^model\.(?!language_model|visual)", "model.language_model.", name)
        return re.sub(r"^visual\.", "model.visual.", name)

    return {present(name): tensor for name, tensor in tensors.items()}
