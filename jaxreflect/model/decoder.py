"""The one decoder. Parameters have the names and the `[out, in]` layout of Hugging Face checkpoints.

Shapes: `B` data shards, `X` tokens in a shard, `D` width, `H` query heads, `K` key-value heads,
`E` head size, `L` layers, `V` vocabulary.

The decoder treats its `X` tokens alike. Which token sees which is up to the `attend` function that the
caller passes, so that training, prefill and decoding share every other line.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding

from jaxreflect.model.config import Architecture
from jaxreflect.model.rope import rotate

Params = dict[str, Any]

# (queries [B, X, H, E], keys [B, X, K, E], values, cache, layer) -> (outputs [B, X, H, E], cache)
Attend = Callable[[jax.Array, jax.Array, jax.Array, Any, Any], tuple[jax.Array, Any]]

# The logical axes of each module's weight.
_AXES = {
    "embed_tokens": ("vocab", "embed"),
    "lm_head": ("vocab", "embed"),
    "q_proj": ("heads", "embed"),
    "k_proj": ("heads", "embed"),
    "v_proj": ("heads", "embed"),
    "o_proj": ("embed", "heads"),
    "gate_proj": ("mlp", "embed"),
    "up_proj": ("mlp", "embed"),
    "down_proj": ("embed", "mlp"),
}
_INIT = nn.initializers.normal(0.02)
_FEW_TOKENS = 48


@dataclasses.dataclass(frozen=True)
class Execution:
    """How the decoder runs. Apart from rounding, none of this changes its result."""

    dtype: str = "float32"
    remat: bool = False
    activations: NamedSharding | None = None
    # For decoding on a CPU, where a scan copies each layer's weights at every token. Takes `unstack(params)`.
    unrolled: bool = False


def project(x: jax.Array, weight: jax.Array, execution: Execution, dtype: Any = None) -> jax.Array:
    """`x [..., in]` times `weight [out, in]`, with the result in `dtype`."""
    weight = weight.astype(x.dtype)
    if execution.unrolled and math.prod(x.shape[:-1]) <= _FEW_TOKENS:
        # XLA's CPU kernel repacks its right operand, which for a few tokens costs as much as the product.
        # The barrier stops the compiler from swapping the operands back.
        product = jnp.einsum("oi,ni->on", weight, x.reshape(-1, x.shape[-1]), preferred_element_type=dtype)
        return jax.lax.optimization_barrier(product).T.reshape(*x.shape[:-1], -1)
    return jnp.einsum("...i,oi->...o", x, weight, preferred_element_type=dtype)


class Linear(nn.Module):
    arch: Architecture
    execution: Execution
    features: int
    bias: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = project(x, self.param("weight", _INIT, (self.features, x.shape[-1])), self.execution)
        if self.bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,)).astype(y.dtype)
        if (lora := self.arch.lora) and self.name in lora.targets:
            down = project(x, self.param("lora_a", _INIT, (lora.rank, x.shape[-1])), self.execution)
            up = self.param("lora_b", nn.initializers.zeros, (self.features, lora.rank))
            y += project(down * lora.scale, up, self.execution)
        return y


class Table(nn.Module):
    arch: Architecture

    @nn.compact
    def __call__(self) -> jax.Array:
        return self.param("weight", _INIT, (self.arch.vocab_size, self.arch.width))


class Norm(nn.Module):
    arch: Architecture

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        weight = self.param("weight", nn.initializers.constant(1 - self.arch.norm_offset), x.shape[-1:])
        exact = x.astype(jnp.float32)
        exact *= jax.lax.rsqrt(jnp.mean(exact**2, -1, keepdims=True) + self.arch.norm_eps)
        return (exact * (weight + self.arch.norm_offset)).astype(x.dtype)


class Attention(nn.Module):
    arch: Architecture
    execution: Execution

    @nn.compact
    def __call__(self, x: jax.Array, rope: jax.Array, attend: Attend, cache: Any, layer: Any) -> tuple[jax.Array, Any]:
        arch, linear = self.arch, functools.partial(Linear, self.arch, self.execution)

        def heads(name: str, count: int) -> jax.Array:
            return linear(count * arch.head_size, arch.qkv_bias, name=name)(x).reshape(*x.shape[:-1], count, -1)

        queries, keys = heads("q_proj", arch.heads), heads("k_proj", arch.kv_heads)
        if arch.qk_norm:
            queries, keys = Norm(arch, name="q_norm")(queries), Norm(arch, name="k_norm")(keys)
        queries, keys = rotate(queries, rope) * arch.query_scale, rotate(keys, rope)
        mixed, cache = attend(queries, keys, heads("v_proj", arch.kv_heads), cache, layer)
        return linear(arch.width, arch.output_bias, name="o_proj")(mixed.reshape(*x.shape[:-1], -1)), cache


class Mlp(nn.Module):
    arch: Architecture
    execution: Execution

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        arch, linear = self.arch, functools.partial(Linear, self.arch, self.execution, bias=self.arch.mlp_bias)
        activation = jax.nn.gelu if arch.activation == "gelu_pytorch_tanh" else jax.nn.silu
        gate = activation(linear(arch.mlp_width, name="gate_proj")(x))
        return linear(arch.width, name="down_proj")(gate * linear(arch.mlp_width, name="up_proj")(x))


class Block(nn.Module):
    arch: Architecture
    execution: Execution
    attend: Attend

    @nn.compact
    def __call__(
        self, carry: tuple[jax.Array, Any], layer: Any, ropes: tuple[jax.Array, ...]
    ) -> tuple[tuple[jax.Array, Any], None]:
        arch, (x, cache) = self.arch, carry
        if self.execution.activations is not None:
            x = jax.lax.with_sharding_constraint(x, self.execution.activations)
        rope = jnp.where(jnp.asarray(arch.windowed)[layer], ropes[1], ropes[0]) if arch.window_rope else ropes[0]

        def norm(name: str, value: jax.Array) -> jax.Array:
            return Norm(arch, name=f"{name}_layernorm")(value)

        attention, mlp = Attention(arch, self.execution, name="self_attn"), Mlp(arch, self.execution, name="mlp")
        mixed, cache = attention(norm("input", x), rope, self.attend, cache, layer)
        if arch.post_norms:
            x += norm("post_attention", mixed)
            x += norm("post_feedforward", mlp(norm("pre_feedforward", x)))
        else:
            x += mixed
            x += mlp(norm("post_attention", x))
        return (x, cache), None


class Decoder(nn.Module):
    """Maps tokens and positions `[B, X]` to final hidden states `[B, X, D]` and the updated cache."""

    arch: Architecture
    execution: Execution = Execution()

    @nn.compact
    def __call__(
        self, tokens: jax.Array, positions: jax.Array, attend: Attend, cache: Any = None
    ) -> tuple[jax.Array, Any]:
        arch, execution = self.arch, self.execution
        if self.is_initializing() and not arch.tied:
            Table(arch, name="lm_head")()  # Only `logits` uses it.
        embedded = Table(arch, name="embed_tokens")()[tokens] * arch.embedding_scale
        carry = (embedded.astype(execution.dtype), cache)
        ropes = tuple(rope.table(positions) for rope in (arch.rope, arch.window_rope) if rope)
        if execution.unrolled:
            for layer in range(arch.layers):
                carry, _ = Block(arch, execution, attend, name=f"layers_{layer}")(carry, layer, ropes)
        else:
            stack = nn.scan(
                nn.remat(Block, prevent_cse=False) if execution.remat else Block,
                variable_axes={"params": 0},
                split_rngs={"params": True},
                in_axes=(0, nn.broadcast),
            )
            carry, _ = stack(arch, execution, attend, name="layers")(carry, jnp.arange(arch.layers), ropes)
        return Norm(arch, name="norm")(carry[0]), carry[1]


def window_of(arch: Architecture, layer: Any) -> jax.Array | None:
    """How many tokens `layer` sees, or None if no layer of this model has a window."""
    if arch.window is None:
        return None
    return jnp.where(jnp.asarray(arch.windowed)[layer], arch.window, jnp.iinfo(jnp.int32).max)


def output_matrix(params: Params) -> jax.Array:
    """`[V, D]`: the embedding itself where the two are tied."""
    return params["lm_head" if "lm_head" in params else "embed_tokens"]["weight"]


def logits(hidden: jax.Array, matrix: jax.Array, execution: Execution) -> jax.Array:
    """Float32 logits `[..., V]` of hidden states `[..., D]`."""
    return project(hidden, matrix, execution, jnp.float32)


def unstack(params: Params) -> Params:
    """The parameters with one entry for each layer, for `Execution.unrolled`."""
    leaves, structure = jax.tree.flatten(params["layers"])
    layers = zip(*map(jnp.unstack, leaves), strict=True)
    others = {name: value for name, value in params.items() if name != "layers"}
    return others | {f"layers_{index}": jax.tree.unflatten(structure, layer) for index, layer in enumerate(layers)}


@functools.cache
def param_shapes(arch: Architecture) -> Params:
    """The parameter tree, with a `ShapeDtypeStruct` for each array."""

    def init() -> Params:
        tokens = jnp.zeros((1, 1), jnp.int32)
        return dict(Decoder(arch).init(jax.random.key(0), tokens, tokens, lambda q, *_: (q, None))["params"])

    return jax.eval_shape(init)


def logical_axes(path: tuple[str, ...]) -> tuple[str | None, ...]:
    """Names each axis of the parameter at `path`. None marks an axis that is never split."""
    axes = _AXES.get(path[-2], (None,))
    own = {"weight": axes, "bias": axes[:1], "lora_a": (None, axes[-1]), "lora_b": (axes[0], None)}
    return (None,) * (path[0] == "layers") + own[path[-1]]
