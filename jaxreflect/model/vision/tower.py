"""The one vision tower: a transformer over a crop's patches, whose blocks are merged into the decoder's width.

Shapes, beside the decoder's: `N` patches, `F` features of a token. The first of those takes the place of the token's
embedding, and any others are added after the decoder's first layers.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreflect.model.rope import rotate
from jaxreflect.model.vision.config import Vision
from jaxreflect.model.vision.patches import Patches

Params = dict[str, Any]

_QUERIES = 1024  # Scores exist for so many queries at a time.


def _linear(x: jax.Array, layer: Params) -> jax.Array:
    y = jnp.einsum("...i,oi->...o", x, layer["weight"].astype(x.dtype))
    return y + layer["bias"].astype(x.dtype) if "bias" in layer else y


def _norm(vision: Vision, x: jax.Array, layer: Params) -> jax.Array:
    """LayerNorm if it has a bias, and else RMSNorm."""
    exact = x.astype(jnp.float32)
    exact -= exact.mean(-1, keepdims=True) if "bias" in layer else 0
    exact *= jax.lax.rsqrt(jnp.mean(exact**2, -1, keepdims=True) + vision.norm_eps)
    return (exact * layer["weight"] + layer.get("bias", 0)).astype(x.dtype)


def _attend(queries: jax.Array, keys: jax.Array, values: jax.Array, real: jax.Array) -> jax.Array:
    """Among `[..., N, H, E]`, without a causal mask."""
    scores = jnp.einsum("...qhe,...khe->...hqk", queries, keys, preferred_element_type=jnp.float32)
    weights = jax.nn.softmax(jnp.where(real[..., None, None, :], scores * queries.shape[-1] ** -0.5, -1e30))
    return jnp.einsum("...hqk,...khe->...qhe", weights.astype(values.dtype), values)


def _over_crop(queries: jax.Array, keys: jax.Array, values: jax.Array, real: jax.Array) -> jax.Array:
    if len(queries) <= _QUERIES:
        return _attend(queries, keys, values, real)
    parts = queries.reshape(-1, math.gcd(len(queries), _QUERIES), *queries.shape[1:])
    return jax.lax.map(jax.checkpoint(lambda part: _attend(part, keys, values, real)), parts).reshape(queries.shape)


def _within_windows(size: int, *arrays: jax.Array) -> jax.Array:
    return _attend(*(array.reshape(-1, size, *array.shape[1:]) for array in arrays)).reshape(arrays[0].shape)


def _rope_table(vision: Vision, coordinates: jax.Array) -> jax.Array:
    """Half the frequencies turn with a patch's row, and half with its column."""
    half = vision.width // vision.heads // 2
    frequencies = (vision.theta ** -(np.arange(0, half, 2) / half)).astype(np.float32)
    angles = (coordinates[..., None] * frequencies).reshape(len(coordinates), 1, -1)
    return jnp.stack([jnp.cos(angles), jnp.sin(angles)])


def _layer(vision: Vision, patches: Patches, x: jax.Array, weights: Params, layer: jax.Array) -> jax.Array:
    normed = _norm(vision, x, weights["norm1"])
    if "qkv" in weights:
        projected = jnp.split(_linear(normed, weights["qkv"]), 3, -1)
    else:
        projected = [_linear(normed, weights[name]) for name in "qkv"]
    queries, keys, values = (array.reshape(len(x), vision.heads, -1) for array in projected)
    if vision.has_grid_positions:
        queries, keys = (rotate(array, _rope_table(vision, patches.coordinates)) for array in (queries, keys))
    if vision.window:
        is_whole = jnp.isin(layer, np.array(vision.whole_layers, int))
        windowed = functools.partial(_within_windows, (vision.window * vision.merge) ** 2)
        mixed = jax.lax.cond(is_whole, _over_crop, windowed, queries, keys, values, patches.real)
    else:
        mixed = _over_crop(queries, keys, values, patches.real)
    x += _linear(mixed.reshape(x.shape), weights["out"])
    normed = _norm(vision, x, weights["norm2"])
    inner = _linear(normed, weights["up"])
    inner = inner * jax.nn.silu(_linear(normed, weights["gate"])) if "gate" in weights else jax.nn.gelu(inner)
    return x + _linear(inner, weights["down"])


def _merged(vision: Vision, x: jax.Array, merger: Params) -> jax.Array:
    """One token for each block. The norm's own size says whether it acts on a patch or on a block."""
    x = _norm(vision, x.reshape(-1, len(merger["norm"]["weight"])), merger["norm"])
    x = x.reshape(-1, vision.width * vision.merge**2)
    x = jax.nn.gelu(_linear(x, merger["up"]), approximate=False) if "up" in merger else x
    return _linear(x, merger["down"])


def encode(vision: Vision, dtype: str, params: Params, patches: Patches) -> jax.Array:
    """The features `[blocks, F, D]` of one crop."""
    colours = patches.pixels.reshape(len(patches.pixels), 3, -1) / 255
    colours = (colours - np.array(vision.mean, "f4")[:, None]) / np.array(vision.std, "f4")[:, None]
    kernel = params["patch"]["weight"].sum(2) if vision.frames else params["patch"]["weight"]
    embedding = {**params["patch"], "weight": kernel.reshape(vision.width, -1)}
    x = _linear(colours.reshape(len(colours), -1).astype(dtype), embedding)
    if vision.table:
        x += (params["positions"]["weight"][patches.entries] * patches.shares[..., None]).sum(1).astype(dtype)

    def step(carry: tuple[jax.Array, list[jax.Array]], inputs: tuple[Params, jax.Array]) -> tuple[Any, None]:
        x = _layer(vision, patches, carry[0], *inputs)
        return (
            x,
            [jnp.where(inputs[1] == at, x, old) for at, old in zip(vision.deep_layers, carry[1], strict=True)],
        ), None

    start, layers = (x, [x] * len(vision.deep_layers)), (params["blocks"], jnp.arange(vision.layers))
    x, deep = jax.lax.scan(jax.checkpoint(step, prevent_cse=False), start, layers)[0]
    deeper = (_merged(vision, state, params[f"deep{index}"]) for index, state in enumerate(deep))
    return jnp.stack([_merged(vision, x, params["merger"]), *deeper], 1)


def encode_each(vision: Vision, dtype: str, params: Params, patches: Patches) -> jax.Array:
    """`[B, blocks, F, D]` for one crop on each data shard."""
    return jax.vmap(functools.partial(encode, vision, dtype, params))(patches)


def add_gradient(
    vision: Vision, dtype: str, total: Params, params: Params, patches: Patches, cotangent: jax.Array
) -> Params:
    _, backward = jax.vjp(lambda params: encode_each(vision, dtype, params, patches), params)
    return jax.tree.map(jnp.add, total, *backward(cotangent.astype(dtype)))
