"""A mixture of experts: a router picks a few of many MLPs for each token, and only those are computed.

Shapes, beside the decoder's: `M` experts of inner width `F`, of which `A` are active for a token.

The pairs of a token and an expert are sorted by expert and cut into tiles, each of which has one expert. A loop then
multiplies the tiles that are in use. No token is dropped, however uneven the routing. `jax.lax.ragged_dot` would do
the same, but on a CPU and a GPU it is compiled to a product of every token with every expert.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import PartitionSpec

from jaxreflect.model.attention import SHARDS, on_each_device
from jaxreflect.model.execution import Execution
from jaxreflect.model.products import Selected

CHOICES = "chosen experts"  # The backward pass keeps them, since recomputing could round to others.

_FEW_TOKENS = 512  # An accelerator multiplies these with an expert in about the time that it takes to read it.

Activation = Callable[[jax.Array], jax.Array]
Matrices = tuple[Any, Any, Any]  # gate_proj and up_proj [M, F, D], and down_proj [M, D, F].


@dataclasses.dataclass(frozen=True)
class Experts:
    count: int
    active: int
    normalised: bool  # Whether the chosen experts' probabilities are divided by their sum.

    @property
    def index_dtype(self) -> np.dtype:
        """The smallest that holds each expert's number, and -1."""
        return np.min_scalar_type(-self.count)


class Routing(NamedTuple):
    choices: Any  # [..., A]
    probabilities: Any  # [..., M]


def route(experts: Experts, logits: jax.Array, given: jax.Array | None = None) -> tuple[Routing, jax.Array]:
    """The routing for `logits [..., M]`, and the chosen experts' weights `[..., A]`.

    `given [..., A]` replaces the router's choices where it is not negative. Their weights are the router's either way.
    """
    probabilities = jax.nn.softmax(logits)
    choices = jax.lax.top_k(jax.lax.stop_gradient(logits), experts.active)[1]
    choices = checkpoint_name(choices if given is None else jnp.where(given < 0, choices, given), CHOICES)
    # The gradient of a gather would be a scatter, which is slow on a GPU that must repeat its results.
    is_chosen = choices[..., None] == jnp.arange(experts.count)
    chosen = jnp.where(is_chosen, (logits if experts.normalised else probabilities)[..., None, :], 0).sum(-1)
    return Routing(choices, probabilities), jax.nn.softmax(chosen) if experts.normalised else chosen


def mix(
    execution: Execution,
    activation: Activation,
    x: jax.Array,
    choices: jax.Array,
    weights: jax.Array,
    matrices: Matrices,
) -> jax.Array:
    """For tokens `x [B, X, D]`, the sum of their experts' outputs. `choices` and their `weights` are `[B, X, A]`.

    Along the mesh's `expert` axis, each device gets the tokens of all and applies the experts that it holds.
    """
    (count, inner, _), mesh = matrices[0].shape, execution.mesh
    is_spread = mesh is not None and mesh.shape["expert"] > 1
    tensor = "tensor" if mesh and mesh.shape["tensor"] > 1 and inner % mesh.shape["tensor"] == 0 else None

    def local(routed: tuple[jax.Array, ...], matrices: Matrices) -> jax.Array:
        routed = jax.lax.all_gather(routed, "expert", tiled=True) if is_spread else routed
        x, choices, weights = (array.reshape(-1, array.shape[-1]) for array in routed)
        choices -= jax.lax.axis_index("expert") * matrices[0].shape[0] if is_spread else 0
        if execution.platform != "cpu" and len(x) <= _FEW_TOKENS:
            y = _with_every_expert(activation, x, choices, weights, matrices)
        else:
            tiles = _tiles(choices, matrices[0].shape[0], *_tile_sizes(execution.platform, choices.size, count))
            ragged = _ragged.fun if isinstance(matrices[0], Selected) else _ragged  # Those have no gradient.
            y = ragged(activation, tiles, x, weights, matrices)
        y = y.reshape(routed[0].shape)
        y = jax.lax.psum_scatter(y, "expert", tiled=True) if is_spread else y
        return jax.lax.psum(y, tensor) if tensor else y

    inward, outward = PartitionSpec("expert", tensor), PartitionSpec("expert", None, tensor)
    split = on_each_device(execution, local, (SHARDS, (inward, inward, outward)), SHARDS)
    return split((x, choices, weights), matrices)


def _mlps(activation: Activation, x: jax.Array, weights: jax.Array, matrices: Matrices) -> jax.Array:
    """Each of `N` experts on its own tokens `x [N, T, D]`, times `weights [N, T]`."""
    gate, up, down = (matrix.astype(x.dtype) for matrix in matrices)
    product = functools.partial(jnp.einsum, "nti,noi->nto")
    return product((activation(product(x, gate)) * product(x, up) * weights[..., None]).astype(x.dtype), down)


def _with_every_expert(
    activation: Activation, x: jax.Array, choices: jax.Array, weights: jax.Array, matrices: Matrices
) -> jax.Array:
    """For decoding, which is bound by reading the weights. It needs no sort, no copy of an expert and no loop."""
    held = len(matrices[0])
    by_expert = jnp.where(choices == jnp.arange(held)[:, None, None], weights, 0).sum(-1)
    return _mlps(activation, jnp.broadcast_to(x, (held, *x.shape)), by_expert, matrices).sum(0)


class _Tiles(NamedTuple):
    """The pairs of a token and an expert, in room for `I` rounds of `N` tiles of `T`."""

    owners: jax.Array  # [I, N]: each tile's expert.
    pairs: jax.Array  # [I, N, T]: indices into the flattened choices, and past their end for padding.
    places: jax.Array  # [X, A]: each pair's index into the flattened tiles, and past their end if it is not here.
    rounds: jax.Array  # How many are in use.


def _tile_sizes(platform: str, pairs: int, experts: int) -> tuple[int, int]:
    """The tiles of a round, and the pairs of a tile. A tile copies its expert, and an expert pads half a tile."""
    load = 1 << max(pairs // experts, 1).bit_length() - 1
    return (1, min(max(load // 2, 8), 256)) if platform == "cpu" else (16, min(max(load, 128), 1024))


def _tiles(choices: jax.Array, held: int, together: int, size: int) -> _Tiles:
    """For `choices [X, A]`, of which those from 0 to `held` are this device's."""
    experts = jnp.where((choices >= 0) & (choices < held), choices, held).reshape(-1)
    order = jnp.argsort(experts, stable=True)
    counts = (experts == jnp.arange(held)[:, None]).sum(1)
    needed = -(-counts // size)
    starts, ends = jnp.cumsum(counts) - counts, jnp.cumsum(needed)
    shifts = (ends - needed) * size - starts  # From a sorted pair's index to its place.

    together, most = min(together, held), len(choices) * min(choices.shape[1], held)
    room = -(-(most // size + min(held, most)) // together)
    tiles = jnp.arange(room * together).reshape(room, together)
    owners = jnp.minimum((tiles[..., None] >= ends).sum(-1), held - 1)
    ranks = (tiles * size - shifts[owners])[..., None] + jnp.arange(size)
    pairs = jnp.where(ranks < (starts + counts)[owners][..., None], order.at[ranks].get(mode="clip"), len(order))
    places = jnp.where(experts < held, jnp.argsort(order) + shifts.at[experts].get(mode="clip"), pairs.size)
    return _Tiles(owners, pairs, places.reshape(choices.shape), -(-ends[-1] // together))


def _rows(array: jax.Array, indices: jax.Array) -> jax.Array:
    return array.at[indices].get(mode="fill", fill_value=0)


def _of_experts(matrix: jax.Array | Selected, owners: jax.Array) -> jax.Array:
    if isinstance(matrix, Selected):
        return jax.lax.switch(matrix.layer, [functools.partial(_of_experts, each, owners) for each in matrix.matrices])
    return matrix.at[owners].get(mode="promise_in_bounds", indices_are_sorted=True)


def _operands(tiles: _Tiles, index: jax.Array, x: jax.Array, weights: jax.Array, matrices: Matrices) -> Any:
    """The arguments of `_mlps` in one round."""
    pairs, chosen = tiles.pairs[index], tuple(_of_experts(matrix, tiles.owners[index]) for matrix in matrices)
    return _rows(x, pairs // weights.shape[1]), _rows(weights.reshape(-1), pairs), chosen


def _by_token(tiled: jax.Array, tiles: _Tiles) -> jax.Array:
    """The sums `[X, D]` of `tiled [I, N, T, D]` over each token's pairs."""
    return _rows(tiled.reshape(-1, tiled.shape[-1]), tiles.places).sum(1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _ragged(activation: Activation, tiles: _Tiles, x: jax.Array, weights: jax.Array, matrices: Matrices) -> jax.Array:
    def one_round(index: jax.Array, outputs: jax.Array) -> jax.Array:
        return outputs.at[index].set(_mlps(activation, *_operands(tiles, index, x, weights, matrices)))

    # The filling is never read. Were it a constant, a GPU would allocate that of every unrolled layer at the start.
    empty = jnp.full((*tiles.pairs.shape, x.shape[-1]), tiles.rounds.astype(x.dtype))
    return _by_token(jax.lax.fori_loop(0, tiles.rounds, one_round, empty), tiles)


def _add_to_experts(owners: jax.Array, total: jax.Array, of_tiles: jax.Array) -> jax.Array:
    """An expert's tiles are summed first. With a repeated index, a deterministic GPU would sort every entry."""
    is_same, order = owners[:, None] == owners, jnp.arange(len(owners))
    sums = jnp.einsum("mn,noi->moi", is_same.astype(of_tiles.dtype), of_tiles, preferred_element_type=total.dtype)
    targets = jnp.where(is_same.argmax(1) == order, owners, len(total) + order)
    return total.at[targets].add(sums, mode="drop", unique_indices=True)


def _ragged_backward(activation: Activation, given: Any, cotangent: jax.Array) -> tuple[Any, ...]:
    """JAX cannot reverse a loop whose length is data. Each round is recomputed, so nothing but the inputs is kept."""
    tiles, x, weights, matrices = given

    def one_round(index: jax.Array, totals: Any) -> Any:
        _, backward = jax.vjp(functools.partial(_mlps, activation), *_operands(tiles, index, x, weights, matrices))
        of_x, of_weights, of_matrices = backward(_rows(cotangent, tiles.pairs[index] // weights.shape[1]))
        sums = jax.tree.map(functools.partial(_add_to_experts, tiles.owners[index]), totals[2], of_matrices)
        return totals[0].at[index].set(of_x), totals[1].at[index].set(of_weights), sums

    zeros = (
        jnp.zeros((*tiles.pairs.shape, x.shape[-1]), x.dtype),
        jnp.zeros(tiles.pairs.shape, weights.dtype),
        tuple(jnp.zeros(matrix.shape, jnp.float32) for matrix in matrices),
    )
    of_x, of_weights, sums = jax.lax.fori_loop(0, tiles.rounds, one_round, zeros)
    of_matrices = tuple(total.astype(matrix.dtype) for total, matrix in zip(sums, matrices, strict=True))
    return None, _by_token(of_x, tiles), _rows(of_weights.reshape(-1), tiles.places), of_matrices


_ragged.defvjp(lambda activation, *given: (_ragged.fun(activation, *given), given), _ragged_backward)
