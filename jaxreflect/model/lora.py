"""Low-rank adapters (arXiv 2106.09685): a layer computes `x W^T + (alpha / rank) x A^T B^T`.

`A` and `B` stand beside `W` in the parameter tree, as `lora_a` and `lora_b`. Where a tree has adapters, only
they and any scalar head are trained, and all copies of the policy share the one frozen base.
"""

import dataclasses
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxreflect.errors import UserError
from jaxreflect.model.vision.config import FROZEN
from jaxreflect.options import option

Params = dict[str, Any]
SCALAR_HEAD = "score"  # Its name in the parameter tree, and in transformers.
Target = Literal["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


@dataclasses.dataclass(frozen=True)
class Lora:
    rank: int = option(0, "The rank of the adapters; 0 trains all weights instead.", low=0)
    alpha: float = option(32.0, "An adapter's output is scaled by alpha / rank.", low=1e-6)
    targets: tuple[Target, ...] = option(get_args(Target), "The layers that get an adapter.")
    base_dtype: Literal["float32", "bfloat16"] = option(
        "float32",
        "The dtype in which the frozen base's matrices are held. bfloat16 halves their memory, and is exact for a "
        "model that was published in bfloat16.",
    )

    def __post_init__(self) -> None:
        if not self.targets:
            raise UserError("lora.targets must name at least one layer.")

    @property
    def scale(self) -> float:
        return self.alpha / self.rank


def trainable(params: Params) -> Params:
    """What is added to the base if there are adapters, else all but a frozen tower. The leaves may be of any kind."""
    added = {path: leaf for path, leaf in flatten_dict(params).items() if _is_added(path)}
    if any(path[0] != SCALAR_HEAD for path in added):
        return unflatten_dict(added)
    return {part: leaves for part, leaves in params.items() if part != FROZEN} if FROZEN in params else params


def _is_added(path: tuple[str, ...]) -> bool:
    return path[-1].startswith("lora_") or path[0] == SCALAR_HEAD


def frozen(params: Params) -> Params:
    """The base of an adapted model."""
    return unflatten_dict({path: leaf for path, leaf in flatten_dict(params).items() if not _is_added(path)})


def combine(params: Params, trained: Params) -> Params:
    """`params` with the leaves of `trained` put in. No array is copied."""
    return unflatten_dict(flatten_dict(params) | flatten_dict(trained))


def new_adapters(shapes: Params, shardings: Params, seed: int) -> Params:
    """`B` starts at 0, so the adapted model starts as the base."""
    rng = np.random.default_rng(seed)

    def initial(path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct, sharding: Any) -> jax.Array:
        bound = leaf.shape[-1] ** -0.5 if path[-1].key == "lora_a" else 0
        return jax.device_put(rng.uniform(-bound, bound, leaf.shape).astype(np.float32), sharding)

    return jax.tree.map_with_path(initial, *({"layers": trainable(tree["layers"])} for tree in (shapes, shardings)))


def merge(params: Params, lora: Lora) -> Params:
    """Plain parameters that compute what the adapted ones do, merged in float32."""
    flat = flatten_dict(params)
    for module in [path[:-1] for path in flat if path[-1] == "lora_a"]:
        change = jnp.matmul(flat.pop((*module, "lora_b")), flat.pop((*module, "lora_a")), precision="highest")
        flat[(*module, "weight")] += lora.scale * change
    return unflatten_dict(flat)
