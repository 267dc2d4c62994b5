"""The `data x fsdp x expert x tensor` mesh, and where each array lives on it."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxreflect.errors import UserError
from jaxreflect.model.config import Architecture
from jaxreflect.model.decoder import EXPERTS, Params, logical_axes, param_shapes
from jaxreflect.model.execution import BATCH
from jaxreflect.options import option

_AXES = ("data", "fsdp", "expert", "tensor")
_SAMPLER_BYTES = 2**30  # The most weights that a device should have to read for each token.
_MESH_AXIS = {"embed": "fsdp", "heads": "tensor", "mlp": "tensor", "vocab": "tensor", "experts": "expert"}


@dataclasses.dataclass(frozen=True)
class MeshConfig:
    data: int = option(1, "Devices that split the batch and copy the weights; -1 for all that remain.", low=-1)
    fsdp: int = option(-1, "Devices that split the batch and the weights; -1 for all that remain.", low=-1)
    tensor: int = option(1, "Devices that split each layer; -1 for all that remain.", low=-1)
    sampler_tensor: int = option(0, "As tensor, while sampling; 0 chooses it from the model's size.", low=0)
    platform: Literal["any", "tpu", "gpu", "cpu"] = option("any", "Refuse to run on other devices: tpu, gpu or cpu.")
    expert: int = option(
        1,
        "Expert parallelism: devices that split the experts of a mixture and exchange their tokens. They split the "
        "batch and all other weights as fsdp does.",
        low=1,
    )


def require_platform(config: MeshConfig, devices: Sequence[Any] | None = None) -> None:
    found = (devices or jax.devices())[0].platform
    if config.platform not in ("any", found):
        extra = " On a TPU, install the extra: pip install '.[tpu]'." if config.platform == "tpu" else ""
        raise UserError(
            f"This config is for a {config.platform.upper()}, but JAX found only {found.upper()} devices.{extra} "
            "To run here all the same, set mesh.platform=any."
        )


def make_mesh(config: MeshConfig, arch: Architecture, devices: Sequence[Any] | None = None) -> Mesh:
    """Lays the mesh over the first devices, or over all of them if an axis is -1."""
    devices = list(devices or jax.devices())
    require_platform(config, devices)
    sizes = {axis: getattr(config, axis) for axis in _AXES}
    wanted = ", ".join(f"mesh.{axis}={size}" for axis, size in named_sizes(sizes).items())
    fixed = math.prod(size for size in sizes.values() if size != -1)
    free = [axis for axis, size in sizes.items() if size == -1]
    if not 0 < fixed <= len(devices) or (free and len(devices) % fixed):
        raise UserError(
            f"The mesh ({wanted}) does not fit the {len(devices)} {devices[0].platform} device(s) here. "
            f"Choose sizes whose product is {len(devices)}."
        )
    sizes |= dict.fromkeys(free, 1) | dict.fromkeys(free[:1], len(devices) // fixed)
    if arch.kv_heads % sizes["tensor"]:
        good = [size for size in range(1, arch.kv_heads + 1) if arch.kv_heads % size == 0]
        raise UserError(
            f"mesh.tensor={sizes['tensor']} does not divide the model's {arch.kv_heads} key-value heads. "
            f"Choose one of {good}."
        )
    if arch.experts and arch.experts.count % config.expert:
        raise UserError(f"mesh.expert={config.expert} does not divide the model's {arch.experts.count} experts.")
    shape = tuple(sizes.values())
    alike = math.prod(shape) // (config.expert if arch.experts else 1)  # The devices that hold the same experts.
    if config.sampler_tensor not in (0, *(good := _tensor_sizes(arch, alike))):
        raise UserError(
            f"mesh.sampler_tensor={config.sampler_tensor} must divide both the model's {arch.kv_heads} key-value "
            f"heads and the {alike} device(s). Choose one of {good}."
        )
    if math.prod(shape) < len(devices):
        if jax.process_count() > 1:
            raise UserError(f"The mesh ({wanted}) must use all {len(devices)} devices of the hosts. Set one to -1.")
        return Mesh(np.reshape(devices[: math.prod(shape)], shape), tuple(sizes))
    data, fsdp, expert, tensor = shape
    return Mesh(device_grid((data, fsdp * expert, tensor), devices).reshape(shape), tuple(sizes))


def named_sizes(sizes: Mapping[str, int]) -> dict[str, int]:
    """The axes that a message shows."""
    return {axis: size for axis, size in sizes.items() if (axis, size) != ("expert", 1)}


def device_grid(shape: tuple[int, ...], devices: Sequence[Any]) -> np.ndarray:
    """TPU slices are joined by a slower network, which `data` crosses first, then `fsdp`, and `tensor` never."""
    is_tpu = devices[0].platform == "tpu"
    slices = len({getattr(device, "slice_index", 0) for device in devices}) if is_tpu else 1
    if slices == 1:
        return mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    data, fsdp, tensor = shape
    if data * fsdp % slices:
        raise UserError(f"mesh.tensor={tensor} must divide the {len(devices) // slices} devices of one TPU slice.")
    between = math.gcd(data, slices), slices // math.gcd(data, slices), 1
    within = [size // part for size, part in zip(shape, between, strict=True)]
    return mesh_utils.create_hybrid_device_mesh(within, between, devices, allow_split_physical_axes=True)


def _tensor_sizes(arch: Architecture, devices: int) -> list[int]:
    return [size for size in range(1, devices + 1) if arch.kv_heads % size == devices % size == 0]


def parameter_count(arch: Architecture) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(param_shapes(arch)))


def expert_parameters(arch: Architecture) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(param_shapes(arch)["layers"]["mlp"].get(EXPERTS)))


def sampler_parameters(arch: Architecture, expert: int) -> float:
    """Those that one data shard of the sampler holds, on a mesh with an `expert` axis of this size."""
    return parameter_count(arch) - expert_parameters(arch) * (1 - 1 / expert)


def sampling_mesh(mesh: Mesh, arch: Architecture, tensor: int = 0) -> Mesh:
    """The same devices without an `fsdp` axis, which would gather every weight for each token."""
    expert = mesh.shape["expert"] if arch.experts else 1
    sizes = [size for size in _tensor_sizes(arch, mesh.size // expert) if size >= mesh.shape["tensor"]]
    roomy = (size for size in sizes if 2 * sampler_parameters(arch, expert) <= size * _SAMPLER_BYTES)
    return Mesh(mesh.devices.reshape(-1, 1, expert, tensor or next(roomy, sizes[-1])), _AXES)


def inefficiencies(mesh: Mesh, arch: Architecture, completions: int) -> list[str]:
    """What the mesh does not divide. The run is still correct, but wastes devices or memory."""
    found, shards = [], data_shards(mesh)
    if mesh.shape["expert"] > 1 and not arch.experts:
        found.append("This model has no experts, so mesh.expert acts as mesh.fsdp does.")
    if completions % shards:
        axes = " x ".join(f"mesh.{axis}" for axis in named_sizes(mesh.shape) if axis in BATCH)
        found.append(
            f"{axes} = {shards} does not divide the {completions} completions of a step, so some "
            f"devices will compute padding. Make rollout.prompts x rollout.group_size a multiple of {shards}."
        )
    sizes = [
        ("fsdp", "width", arch.width),
        ("tensor", "MLP", arch.mlp_width),
        ("tensor", "vocabulary", arch.vocab_size),
    ]
    for axis, name, size in sizes:
        if size % mesh.shape[axis]:
            found.append(
                f"mesh.{axis}={mesh.shape[axis]} does not divide the model's {name} of {size}, so those weights are "
                f"copied and not split. Choose a size that does, such as {math.gcd(size, mesh.shape[axis])}, and "
                "give the other devices to mesh.data."
            )
    return found


def data_shards(mesh: Mesh) -> int:
    """`B`: into how many parts a batch is split."""
    return math.prod(mesh.shape[axis] for axis in BATCH)


def batch_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(BATCH))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def param_shardings(mesh: Mesh, arch: Architecture, sampling: bool = False) -> Params:
    """Splits each parameter along its logical axes. An axis that the mesh does not divide stays whole.

    The `expert` axis also splits the width of all other weights, but not for `sampling`, which must not gather any.
    """
    both = mesh.shape["fsdp"] * mesh.shape["expert"]

    def sharding(path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct) -> NamedSharding:
        axes = [_MESH_AXIS.get(name or "") for name in logical_axes(tuple(entry.key for entry in path))]
        is_spare = mesh.shape["expert"] > 1 and "expert" not in axes and not sampling

        def split(axis: str | None, size: int) -> Any:
            if axis == "fsdp" and is_spare and size % both == 0:
                return "fsdp", "expert"
            return axis if axis and size % mesh.shape[axis] == 0 else None

        return NamedSharding(mesh, PartitionSpec(*map(split, axes, leaf.shape)))

    return jax.tree.map_with_path(sharding, param_shapes(arch))
