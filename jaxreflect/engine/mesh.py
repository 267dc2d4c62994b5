"""The `data x fsdp x tensor` mesh, and where each array lives on it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxreflect.errors import UserError
from jaxreflect.model.config import Architecture
from jaxreflect.model.decoder import Params, logical_axes, param_shapes
from jaxreflect.options import option

BATCH = ("data", "fsdp")
_MESH_AXIS = {"embed": "fsdp", "heads": "tensor", "mlp": "tensor", "vocab": "tensor"}


@dataclasses.dataclass(frozen=True)
class MeshConfig:
    data: int = option(1, "Devices that split the batch and copy the weights; -1 for all that remain.", low=-1)
    fsdp: int = option(-1, "Devices that split the batch and the weights; -1 for all that remain.", low=-1)
    tensor: int = option(1, "Devices that split each layer; -1 for all that remain.", low=-1)


def make_mesh(config: MeshConfig, arch: Architecture, devices: Sequence[Any] | None = None) -> Mesh:
    """Lays the mesh over the first devices, or over all of them if an axis is -1."""
    devices = list(devices or jax.devices())
    sizes = dataclasses.asdict(config)
    wanted = ", ".join(f"mesh.{axis}={size}" for axis, size in sizes.items())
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
    shape = tuple(sizes.values())
    if math.prod(shape) < len(devices):
        return Mesh(np.reshape(devices[: math.prod(shape)], shape), tuple(sizes))
    return Mesh(mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True), tuple(sizes))


def data_shards(mesh: Mesh) -> int:
    """`B`: into how many parts a batch is split."""
    return math.prod(mesh.shape[axis] for axis in BATCH)


def batch_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(BATCH))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def param_shardings(mesh: Mesh, arch: Architecture) -> Params:
    """Splits each parameter along its logical axes. An axis that the mesh does not divide stays whole."""

    def sharding(path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct) -> NamedSharding:
        axes = [_MESH_AXIS.get(name or "") for name in logical_axes(tuple(entry.key for entry in path))]
        pairs = zip(axes, leaf.shape, strict=True)
        return NamedSharding(
            mesh, PartitionSpec(*(axis if axis and size % mesh.shape[axis] == 0 else None for axis, size in pairs))
        )

    return jax.tree.map_with_path(sharding, param_shapes(arch))
