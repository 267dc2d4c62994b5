"""Any optimiser's state: where it lives on the mesh, and how a checkpoint holds it."""

import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxreflect.errors import UserError
from jaxreflect.model.decoder import Params

_WORTH_SPLITTING = 4096  # Entries.


def shardings(mesh: Mesh, state: Any, params: Params, param_shardings: Params) -> Any:
    """An array that mirrors a weight is split as that weight is. Any other is split along its longest axes."""
    weights = list(zip(jax.tree.leaves_with_path(params), jax.tree.leaves(param_shardings), strict=True))

    def sharding(path: tuple[Any, ...], leaf: Any) -> NamedSharding:
        for (name, weight), placed in weights:
            if leaf.shape == weight.shape and any(path[at : at + len(name)] == name for at in range(len(path))):
                return placed
        return NamedSharding(mesh, _split(mesh, leaf.shape) if leaf.size >= _WORTH_SPLITTING else PartitionSpec())

    return jax.tree.map_with_path(sharding, state)


def _split(mesh: Mesh, shape: tuple[int, ...]) -> PartitionSpec:
    sizes, axes = list(shape), [list[str]() for _ in shape]
    for name in ("fsdp", "tensor", *["expert"] * (mesh.shape["expert"] > 1)):
        if divisible := [axis for axis, size in enumerate(sizes) if size % mesh.shape[name] == 0]:
            longest = max(divisible, key=sizes.__getitem__)
            sizes[longest] //= mesh.shape[name]
            axes[longest].append(name)
    return PartitionSpec(*(tuple(names) or None for names in axes))


def size_in_bytes(state: Any) -> int:
    """Over all devices, without counters."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state) if leaf.ndim)


def _name(path: tuple[Any, ...]) -> str:
    return "state-" + jax.tree_util.keystr(path, simple=True, separator="-")


def to_stored(state: Any) -> dict[str, Any]:
    """The state as plain dicts, which need none of its classes. The leaves may be arrays, shapes or shardings."""
    if isinstance(state, optax.ScaleByAdamState):
        return state._asdict()
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


def from_stored(stored: Mapping[str, Any], like: Any) -> Any:
    """The inverse of `to_stored`, for a state with the structure of `like`."""
    if isinstance(like, optax.ScaleByAdamState):
        return optax.ScaleByAdamState(**stored)
    return jax.tree.map_with_path(lambda path, _: stored[_name(path)], like)


def layout(state: Any) -> str:
    """A hash of the names, shapes and types in a state. A checkpoint can be restored into one that has the same."""
    leaves = [(_name(path), leaf.shape, str(leaf.dtype)) for path, leaf in jax.tree.leaves_with_path(state)]
    return hashlib.sha256(repr(leaves).encode()).hexdigest()[:16]


def require_layout(state: Any, stored: str | None) -> None:
    """Refuses to restore into `state` from a checkpoint with another `layout`. One that notes none is AdamW's."""
    if stored != layout(state) and not (stored is None and isinstance(state, optax.ScaleByAdamState)):
        raise UserError(
            "The optimiser's state in the checkpoint has other arrays than this optimiser keeps. Go on with the "
            "optimiser that wrote it, or start a new run from its weights with model.name=RUN@STEP."
        )
