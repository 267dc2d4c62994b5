"""Safetensors files to the decoder's parameter tree and back, a part at a time."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from jaxreflect.errors import UserError
from jaxreflect.model.config import Architecture
from jaxreflect.model.decoder import EXPERTS, Params, is_matrix, param_shapes
from jaxreflect.model.lora import SCALAR_HEAD
from jaxreflect.model.vision import parameters as tower

Tensors = Mapping[str, Any]  # By checkpoint name; each has a `shape` and can be sliced.

_FILE_BYTES = 2**31
FLOATS = ("F64", "F32", "F16", "BF16")


class _Stored:
    """A tensor on disk, read only where it is sliced."""

    def __init__(self, file: Path, name: str, header: Any) -> None:
        self._file, self._name, self.shape, self.kind = file, name, tuple(header.get_shape()), header.get_dtype()

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        with safetensors.safe_open(self._file, "numpy") as opened:
            return opened.get_slice(self._name)[index]


@dataclasses.dataclass(frozen=True)
class _Expert:
    """One expert's matrix, within a tensor that stacks all of a layer's."""

    stack: _Stored
    number: int
    first_row: int
    shape: tuple[int, int]

    @property
    def kind(self) -> str:
        return str(self.stack.kind)

    def __getitem__(self, index: Any) -> np.ndarray:
        which, rows = slice(self.number, self.number + 1), slice(self.first_row, self.first_row + self.shape[0])
        return self.stack[which, rows][0][index]


def _by_expert(tensors: dict[str, Any]) -> Tensors:
    """With each expert's own tensors, where a checkpoint stacks them."""
    for stem in [name.removesuffix(".gate_up_proj") for name in tensors if name.endswith(f".{EXPERTS}.gate_up_proj")]:
        both, down = tensors[f"{stem}.gate_up_proj"], tensors.get(f"{stem}.down_proj")
        if down is None or len(down.shape) != 3:
            continue
        count, width, inner = down.shape
        if both.shape != (count, 2 * inner, width):
            raise UserError(f"The tensors {stem}.gate_up_proj {both.shape} and down_proj {down.shape} do not match.")
        del tensors[f"{stem}.gate_up_proj"], tensors[f"{stem}.down_proj"]
        for number in range(count):
            tensors[f"{stem}.{number}.gate_proj.weight"] = _Expert(both, number, 0, (inner, width))
            tensors[f"{stem}.{number}.up_proj.weight"] = _Expert(both, number, inner, (inner, width))
            tensors[f"{stem}.{number}.down_proj.weight"] = _Expert(down, number, 0, (width, inner))
    return tensors


def open_tensors(folder: Path, whole: str = "model.safetensors") -> Tensors:
    """The tensors of a model folder, in the one file `whole` or in several."""
    index = folder / f"{whole}.index.json"
    tensors: dict[str, _Stored] = {}
    file = folder / whole
    try:
        sharded = index.exists() and not file.exists()
        for name in sorted(set(json.loads(index.read_bytes())["weight_map"].values())) if sharded else [file.name]:
            file = folder / name
            with safetensors.safe_open(file, "numpy") as opened:
                keys = opened.keys()
                tensors |= {key: _Stored(file, key, opened.get_slice(key)) for key in keys}
    except FileNotFoundError:
        raise UserError(f"{folder} has no {file.name}. Weights must be in the safetensors format.") from None
    except (safetensors.SafetensorError, ValueError, KeyError) as error:
        raise UserError(f"The weights in {folder} are damaged ({file.name}: {error}). Copy them again.") from None
    return _by_expert(tensors)


def text_tensors(tensors: Tensors) -> Tensors:
    """The language model's tensors among those of a model with a vision tower, under their usual names."""
    text = {name: tensor for name, tensor in tensors.items() if "language_model." in name or "lm_head." in name}
    return {name.replace("language_model.", "", 1): tensor for name, tensor in text.items()}


def tensor_names(path: tuple[Any, ...], arch: Architecture) -> list[str]:
    """The checkpoint tensors that make up the parameter at `path`: one, or one for each layer and expert."""
    first, *rest = (entry.key for entry in path)
    if arch.vision and first == arch.vision.key:
        return tower.tensor_names(arch.vision, rest)
    if first == "layers":
        names = [".".join([decoder_root(arch), first, str(layer), *rest]) for layer in range(arch.layers)]
        if arch.experts and EXPERTS in rest:
            return [name.replace(EXPERTS, f"{EXPERTS}.{it}") for name in names for it in range(arch.experts.count)]
        return names
    return [".".join([first, *rest] if first in ("lm_head", SCALAR_HEAD) else [decoder_root(arch), first, *rest])]


def decoder_root(arch: Architecture) -> str:
    if not arch.vision:
        return "model"
    return "model.text_model" if arch.vision.family == "smolvlm" else "model.language_model"


def _stacked(path: tuple[Any, ...]) -> int:
    """How many of the parameter's first axes count tensors: the layers of the decoder or the tower, and the experts."""
    return int(path[0].key == "layers" or path[1].key == "blocks") + any(entry.key == EXPERTS for entry in path)


def tensor_shapes(arch: Architecture) -> dict[str, tuple[int, ...]]:
    """Every tensor that a checkpoint of this architecture holds."""
    return {
        name: leaf.shape[_stacked(path) :]
        for path, leaf in jax.tree.leaves_with_path(param_shapes(arch))
        for name in tensor_names(path, arch)
    }


def check_tensors(tensors: Tensors, arch: Architecture) -> None:
    """Every stored tensor must be used, and have the right type and shape."""
    expected = tensor_shapes(arch)
    for name, shape in expected.items():
        if name not in tensors:
            raise UserError(f"The checkpoint lacks the tensor {name}, which its config.json calls for.")
        if tensors[name].kind not in FLOATS:
            raise UserError(
                f"The tensor {name} has the type {tensors[name].kind}. Quantised weights are not supported, so use "
                "the model's release in bfloat16, float16 or float32."
            )
        if tensors[name].shape != shape:
            raise UserError(f"The tensor {name} has shape {tensors[name].shape}; config.json calls for {shape}.")
    for name in sorted(tensors.keys() - expected.keys()):
        if name == "lm_head.weight":
            whole = (slice(None),)
            if not np.array_equal(tensors[name][whole], tensors[f"{decoder_root(arch)}.embed_tokens.weight"][whole]):
                raise UserError(
                    "config.json ties lm_head.weight to the embedding, but the two tensors differ. "
                    "Set tie_word_embeddings to false."
                )
        elif not name.endswith("rotary_emb.inv_freq"):  # Older files store what we compute.
            raise UserError(f"The checkpoint has a tensor {name}, for which its config.json has no place.")


def read_params(tensors: Tensors, arch: Architecture, shardings: Params, dtype: str = "float32") -> Params:
    """Parameters for `shardings`, which may be a part of the tree. A host reads only its own shards.

    Matrices get `dtype`, and norms and biases float32.
    """
    shapes = dict(jax.tree.leaves_with_path(param_shapes(arch)))

    def finite(name: str, index: Any) -> np.ndarray:
        if not np.isfinite(values := np.array(tensors[name][index], np.float32)).all():
            raise UserError(f"The tensor {name} has values that are NaN or infinite, so this model cannot be used.")
        return values

    def read(path: tuple[Any, ...], sharding: jax.sharding.Sharding) -> jax.Array:
        axes, held = _stacked(path), dtype if is_matrix(path) else "float32"
        names = np.reshape(tensor_names(path, arch), shapes[path].shape[:axes])

        def shard(index: Any) -> np.ndarray:
            chosen = np.asarray(names[index[:axes]])
            parts = [finite(str(name), index[axes:]).astype(held, copy=False) for name in chosen.flat]
            return np.stack(parts).reshape(*chosen.shape, *parts[0].shape) if axes else parts[0]

        return jax.make_array_from_callback(shapes[path].shape, sharding, shard)

    return jax.tree.map_with_path(read, shardings)


def lossless_dtype(params: Params) -> str:
    """bfloat16 if that holds the parameters exactly, as it does those of most published models."""
    exact = all((leaf.astype("bfloat16") == leaf).all() for leaf in jax.tree.leaves(params))
    return "bfloat16" if exact else "float32"


def on_this_host(tensor: jax.Array, dtype: str) -> np.ndarray:
    if not tensor.is_fully_addressable:
        assert isinstance(tensor.sharding, jax.NamedSharding)
        tensor = jax.device_put(tensor.astype(dtype), jax.NamedSharding(tensor.sharding.mesh, jax.P()))
    return np.asarray(tensor).astype(dtype)


def tensor_files(
    params: Params, arch: Architecture, dtype: str, file_bytes: int = _FILE_BYTES
) -> Iterator[tuple[str, bytes]]:
    """Plain parameters as the files that transformers writes. A host holds one file's tensors at a time.

    A parameter needs only a `size` and indexing. If it spans hosts, every host must go through all the files.
    """
    files: list[dict[str, tuple[Any, Any]]] = [{}]
    sizes = [0]
    for path, leaf in jax.tree.leaves_with_path(params):
        names = tensor_names(path, arch)
        size = leaf.size // len(names) * np.dtype(dtype).itemsize
        stack = (arch.layers, len(names) // arch.layers) if _stacked(path) == 2 else (len(names),) * _stacked(path)
        for place, name in zip(np.ndindex(stack), names, strict=True):
            if files[-1] and sizes[-1] + size > file_bytes:
                files.append({})
                sizes.append(0)
            files[-1][name] = leaf, place or ...
            sizes[-1] += size
    places: dict[str, str] = {}
    for number, parts in enumerate(files, 1):
        file = f"model-{number:05}-of-{len(files):05}.safetensors" if len(files) > 1 else "model.safetensors"
        tensors = {name: on_this_host(leaf[index], dtype) for name, (leaf, index) in parts.items()}
        yield file, safetensors.numpy.save(tensors, {"format": "pt"})
        places |= dict.fromkeys(parts, file)
        del tensors
    if len(files) > 1:
        index = {"metadata": {"total_size": sum(sizes)}, "weight_map": places}
        yield "model.safetensors.index.json", json.dumps(index, indent=2).encode()
