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

# The logical axes of each module's weight. A bias has the first of them.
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
    features: int
    bias: bool
    execution: Execution

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = project(x, self.param("weight", _INIT, (self.features, x.shape[-1])), self.execution)
        if self.bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,)).astype(y.dtype)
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
        weight = self.param("weight", nn.initializers.ones, x.shape[-1:])
        exact = x.astype(jnp.float32)
        exact *= jax.lax.rsqrt(jnp.mean(exact**2, -1, keepdims=True) + self.arch.norm_eps)
        return (exact * weight).astype(x.dtype)


class Attention(nn.Module):
    arch: Architecture
    execution: Execution

    @nn.compact
    def __call__(self, x: jax.Array, rope: jax.Array, attend: Attend, cache: Any, layer: Any) -> tuple[jax.Array, Any]:
        arch = self.arch

        def heads(name: str, count: int) -> jax.Array:
            linear = Linear(count * arch.head_size, arch.attention_bias, self.execution, name=name)
            return linear(x).reshape(*x.shape[:-1], count, arch.head_size)

        queries = rotate(heads("q_proj", arch.heads), rope) * arch.head_size**-0.5
        keys = rotate(heads("k_proj", arch.kv_heads), rope)
        mixed, cache = attend(queries, keys, heads("v_proj", arch.kv_heads), cache, layer)
        output = Linear(arch.width, arch.attention_bias, self.execution, name="o_proj")
        return output(mixed.reshape(*x.shape[:-1], -1)), cache


class Mlp(nn.Module):
    arch: Architecture
    execution: Execution

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        linear = functools.partial(Linear, bias=self.arch.mlp_bias, execution=self.execution)
        gate = jax.nn.silu(linear(self.arch.mlp_width, name="gate_proj")(x))
        return linear(self.arch.width, name="down_proj")(gate * linear(self.arch.mlp_width, name="up_proj")(x))


class Block(nn.Module):
    arch: Architecture
    execution: Execution
    attend: Attend

    @nn.compact
    def __call__(self, carry: tuple[jax.Array, Any], layer: Any, rope: jax.Array) -> tuple[tuple[jax.Array, Any], None]:
        x, cache = carry
        if self.execution.activations is not None:
            x = jax.lax.with_sharding_constraint(x, self.execution.activations)
        attention = Attention(self.arch, self.execution, name="self_attn")
        mixed, cache = attention(Norm(self.arch, name="input_layernorm")(x), rope, self.attend, cache, layer)
        x += mixed
        x += Mlp(self.arch, self.execution, name="mlp")(Norm(self.arch, name="post_attention_layernorm")(x))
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
        carry = (Table(arch, name="embed_tokens")()[tokens].astype(execution.dtype), cache)
        rope = arch.rope.table(positions)
        if execution.unrolled:
            for layer in range(arch.layers):
                carry, _ = Block(arch, execution, attend, name=f"layers_{layer}")(carry, layer, rope)
        else:
            stack = nn.scan(
                nn.remat(Block, prevent_cse=False) if execution.remat else Block,
                variable_axes={"params": 0},
                split_rngs={"params": True},
                in_axes=(0, nn.broadcast),
            )
            carry, _ = stack(arch, execution, attend, name="layers")(carry, jnp.arange(arch.layers), rope)
        return Norm(arch, name="norm")(carry[0]), carry[1]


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
    return (None,) * (path[0] == "layers") + (axes[:1] if path[-1] == "bias" else axes)
