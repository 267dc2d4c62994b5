"""The one decoder. Parameters have the names and the `[out, in]` layout of Hugging Face checkpoints.

Shapes: `B` data shards, `X` tokens in a shard, `D` width, `H` query heads, `K` key-value heads,
`E` head size, `L` layers, `V` vocabulary, `M` experts, `A` active experts.

The decoder treats its `X` tokens alike. Which token sees which is up to the `attend` function that the
caller passes, so that training, prefill and decoding share every other line.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxreflect.model import experts, flash, lora
from jaxreflect.model.config import Architecture
from jaxreflect.model.execution import BATCH, Execution
from jaxreflect.model.experts import Routing
from jaxreflect.model.lora import Params
from jaxreflect.model.products import Selected, project
from jaxreflect.model.rope import rotate, unturned
from jaxreflect.model.views import Window
from jaxreflect.model.vision import parameters as tower
from jaxreflect.model.vision.config import TOWERS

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
_ROUTER, EXPERTS = "gate", "experts"  # The modules' names.
_VOCABULARY = ("fsdp", "expert", "tensor")
# Even without `remat`, all but the weights' products and attention is cheaper to recompute than to keep.
_PRODUCTS = jax.checkpoint_policies.save_from_both_policies(
    jax.checkpoint_policies.dots_with_no_batch_dims_saveable,
    jax.checkpoint_policies.save_only_these_names(flash.KEPT, experts.CHOICES),
)
_LEAST = jax.checkpoint_policies.save_only_these_names(experts.CHOICES)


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
        if (adapter := self.arch.lora) and self.name in adapter.targets:
            down = project(x, self.param("lora_a", _INIT, (adapter.rank, x.shape[-1])), self.execution)
            up = self.param("lora_b", nn.initializers.zeros, (self.features, adapter.rank))
            y += project(down * adapter.scale, up, self.execution)
        return y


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


def _activation(arch: Architecture) -> experts.Activation:
    return jax.nn.gelu if arch.activation == "gelu_pytorch_tanh" else jax.nn.silu


class Mlp(nn.Module):
    arch: Architecture
    execution: Execution

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        arch, linear = self.arch, functools.partial(Linear, self.arch, self.execution, bias=self.arch.mlp_bias)
        gate = _activation(arch)(linear(arch.mlp_width, name="gate_proj")(x))
        return linear(arch.width, name="down_proj")(gate * linear(arch.mlp_width, name="up_proj")(x))


class Weight(nn.Module):
    @nn.compact
    def __call__(self, *shape: int) -> jax.Array:
        return self.param("weight", _INIT, shape)


class ExpertMatrices(nn.Module):
    @nn.compact
    def __call__(self, count: int, inner: int, width: int) -> experts.Matrices:
        gate, up = (Weight(name=name)(count, inner, width) for name in ("gate_proj", "up_proj"))
        return gate, up, Weight(name="down_proj")(count, width, inner)


class Mixture(nn.Module):
    """The router stays in float32, since its rounding decides between experts."""

    arch: Architecture
    execution: Execution

    @nn.compact
    def __call__(self, x: jax.Array, given: jax.Array | None) -> tuple[jax.Array, Routing]:
        arch = self.arch
        assert arch.experts
        router = Weight(name=_ROUTER)(arch.experts.count, arch.width)
        scores = jnp.einsum("...d,md->...m", x.astype(jnp.float32), router, precision="highest")
        routing, weights = experts.route(arch.experts, scores, given)
        matrices = ExpertMatrices(name=EXPERTS)(arch.experts.count, arch.mlp_width, arch.width)
        return experts.mix(self.execution, _activation(arch), x, routing.choices, weights, matrices), routing


class Block(nn.Module):
    arch: Architecture
    execution: Execution
    attend: Attend

    @nn.compact
    def __call__(
        self, x: jax.Array, cache: Any, layer: Any, ropes: tuple[jax.Array, ...], routes: jax.Array | None = None
    ) -> tuple[jax.Array, Any, Routing | None]:
        arch, x = self.arch, self.execution.constrain(x, BATCH)
        rope = jnp.where(jnp.asarray(arch.windowed)[layer], ropes[1], ropes[0]) if arch.window_rope else ropes[0]
        if any(arch.unrotated):
            rope = jnp.where(jnp.asarray(arch.unrotated)[layer], unturned(rope), rope)

        def norm(name: str, value: jax.Array) -> jax.Array:
            return Norm(arch, name=f"{name}_layernorm")(value)

        attention = Attention(arch, self.execution, name="self_attn")
        mixed, cache = attention(norm("input", x), rope, self.attend, cache, layer)
        if arch.experts:
            x, given = x + mixed, None if routes is None else routes[..., layer, :]
            output, routing = Mixture(arch, self.execution, name="mlp")(norm("post_attention", x), given)
            return x + output, cache, routing
        mlp = Mlp(arch, self.execution, name="mlp")
        if arch.post_norms:
            x += norm("post_attention", mixed)
            x += norm("post_feedforward", mlp(norm("pre_feedforward", x)))
        else:
            x += mixed
            x += mlp(norm("post_attention", x))
        return x, cache, None


class ImageInputs(NamedTuple):
    """What a vision tower adds to tokens `[B, X]`, in which -1 marks an image's."""

    features: Any  # [B, X, F, D], and 0 in text.
    coordinates: Any  # [B, X, 3], for M-RoPE.


class Pass(NamedTuple):
    hidden: jax.Array  # [B, X, D]
    cache: Any
    sink: Params | None
    routing: Routing | None = None  # The choices `[B, X, L, A]`, and the layers' mean probabilities `[B, X, M]`.


@dataclasses.dataclass(frozen=True)
class Decoder:
    arch: Architecture
    execution: Execution = Execution()

    def __call__(
        self,
        params: Params,
        tokens: jax.Array,
        positions: jax.Array,
        attend: Attend,
        cache: Any = None,
        sink: Params | None = None,
        images: ImageInputs | None = None,
        routes: jax.Array | None = None,
    ) -> Pass:
        """Maps tokens and positions `[B, X]` to final hidden states. Layers are scanned, so each is compiled once.

        `sink` has the shape of the trainable part of `params["layers"]`, and comes back unchanged. In the backward
        pass each layer adds its gradient to the sink's cotangent in place, so that a sum over micro-batches needs no
        second copy of the gradient.

        A layers' matrix may also be a tuple with an array for each layer, so that decoding never copies it out of a
        stack. The layers are then unrolled if the execution says so, and otherwise choose theirs; see `Selected`.

        `routes [B, X, L, A]` replace the routers' choices of experts where they are not negative.
        """
        arch, execution = self.arch, self.execution
        embedded = params["embed_tokens"]["weight"][tokens].astype(jnp.float32) * arch.embedding_scale
        if images:
            embedded = jnp.where(tokens[..., None] < 0, images.features[..., 0, :], embedded)
        ropes = tuple(
            rope.table(positions, images and images.coordinates) for rope in (arch.rope, arch.window_rope) if rope
        )
        flat = flatten_dict(params["layers"])
        separate = {path: leaf for path, leaf in flat.items() if isinstance(leaf, tuple)}

        def step(carry: Pass, inputs: tuple[Any, Any]) -> tuple[Pass, None]:
            (x, cache, sink, routing), (weights, layer) = carry, inputs
            weights = unflatten_dict({path: Selected(each, layer) for path, each in separate.items()} | weights)
            if sink is not None:
                sink, tapped = _tap(sink, lora.trainable(weights), layer)
                weights = lora.combine(weights, tapped)
            block: Any = Block(arch, execution, attend)
            x, cache, routed = block.apply({"params": weights}, x, cache, layer, ropes, routes)
            if routing:
                choices = routing.choices.at[..., layer, :].set(routed.choices.astype(routing.choices.dtype))
                routing = Routing(choices, routing.probabilities + routed.probabilities / arch.layers)
            if images and (deep := images.features.shape[-2] - 1):
                x += jnp.where(layer < deep, images.features[..., jnp.minimum(layer + 1, deep), :], 0)
            return Pass(x, cache, sink, routing), None

        end = Pass(embedded.astype(execution.dtype), cache, sink, no_routing(arch, *tokens.shape))
        if separate and execution.unrolls:
            for layer in range(arch.layers):
                end = step(end, ({path: leaf[layer] for path, leaf in flat.items()}, layer))[0]
        else:
            layers = {path: leaf for path, leaf in flat.items() if path not in separate}, jnp.arange(arch.layers)
            kept = _LEAST if execution.remat else _PRODUCTS
            end = jax.lax.scan(jax.checkpoint(step, prevent_cse=False, policy=kept), end, layers)[0]
        return end._replace(hidden=Norm(arch).apply({"params": params["norm"]}, end.hidden))  # type: ignore[arg-type]


def no_routing(arch: Architecture, *shape: int) -> Routing | None:
    """Zeros in the form of `Pass.routing`."""
    if arch.experts is None:
        return None
    choices = jnp.zeros((*shape, arch.layers, arch.experts.active), arch.experts.index_dtype)
    return Routing(choices, jnp.zeros((*shape, arch.experts.count)))


@jax.custom_vjp
def _tap(sink: Params, weights: Params, layer: jax.Array) -> tuple[Params, Params]:
    return sink, weights


def _add_to_sink(layer: jax.Array, cotangents: tuple[Params, Params]) -> tuple[Params, None, None]:
    def add(total: jax.Array, gradient: jax.Array) -> jax.Array:
        return jax.lax.dynamic_update_index_in_dim(total, total[layer] + gradient, layer, 0)

    return jax.tree.map(add, *cotangents), None, None


_tap.defvjp(lambda sink, weights, layer: ((sink, weights), layer), _add_to_sink)


def window_of(arch: Architecture, layer: Any) -> Window | None:
    """None if no layer of this model has a window."""
    return Window(arch.window, jnp.asarray(arch.windowed)[layer]) if arch.window else None


def output_matrix(params: Params) -> jax.Array:
    """`[V, D]`: the embedding itself where the two are tied."""
    return params["lm_head" if "lm_head" in params else "embed_tokens"]["weight"]


def by_vocabulary(matrix: jax.Array, execution: Execution) -> jax.Array:
    """The output matrix as `logits` reads it. Made once, it spares every chunk of tokens the gathering of weights."""
    return execution.constrain(matrix, _VOCABULARY)


def logits(hidden: jax.Array, matrix: jax.Array, execution: Execution) -> jax.Array:
    """Float32 logits `[B, X, V]` of hidden states `[B, X, D]`. A device has a part of `V`, for many shards' tokens."""
    product = project(execution.constrain(hidden, "data"), matrix, execution, jnp.float32)
    return execution.constrain(product, "data", None, _VOCABULARY)


def scalars(hidden: jax.Array, head: jax.Array) -> jax.Array:
    """Float32 values `[B, X]` of hidden states `[B, X, D]`, under the scalar head's weight `[1, D]`."""
    return (hidden.astype(jnp.float32) * head[0]).sum(-1)


def head_weight(params: Params) -> jax.Array | None:
    return params[lora.SCALAR_HEAD]["weight"] if lora.SCALAR_HEAD in params else None


@functools.cache
def param_shapes(arch: Architecture) -> Params:
    """The parameter tree, with a `ShapeDtypeStruct` for each array."""

    def init() -> Params:
        x, key = jnp.zeros((1, 1, arch.width)), jax.random.key(0)
        ropes = (arch.rope.table(jnp.zeros((1, 1))),) * 2
        block = Block(arch, Execution(), lambda q, *_: (q, None)).init(key, x, None, 0, ropes)["params"]
        table = {"weight": jnp.zeros((arch.vocab_size, arch.width))}
        return {
            "embed_tokens": table,
            "layers": jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (arch.layers, *leaf.shape)), block),
            "norm": Norm(arch).init(key, x)["params"],
            **({} if arch.tied else {"lm_head": table}),
            **({lora.SCALAR_HEAD: {"weight": jnp.zeros((1, arch.width))}} if arch.scalar_head else {}),
        }

    shapes = jax.eval_shape(lambda: narrowed(held_dtype(arch), init()))
    return shapes | ({arch.vision.key: tower.shapes(arch.vision)} if arch.vision else {})


def without_tower(params: Params) -> Params:
    return {part: leaves for part, leaves in params.items() if part not in TOWERS} if params.keys() & TOWERS else params


def held_dtype(arch: Architecture) -> str:
    """Of the matrices between passes. Only frozen ones may be bfloat16, in which small updates would vanish."""
    return arch.lora.base_dtype if arch.lora else "float32"


def narrowed(dtype: str, params: Params) -> Params:
    """With the float32 matrices in `dtype`."""

    def cast(path: tuple[Any, ...], leaf: jax.Array) -> jax.Array:
        return leaf.astype(dtype) if is_matrix(path) and leaf.dtype == jnp.float32 else leaf

    return jax.tree.map_with_path(cast, params)


def is_matrix(path: tuple[Any, ...]) -> bool:
    """Whether the parameter at this key path is one of the large ones, which are used in the activations' type."""
    return path[-1].key == "weight" and path[-2].key in _AXES


def logical_axes(path: tuple[str, ...]) -> tuple[str | None, ...]:
    """Names each axis of the parameter at `path`. None marks an axis that is never split."""
    if path[0] in TOWERS:
        return tower.logical_axes(path[1:])
    axes = _AXES.get(path[-2], (None,) * (2 if path[-2] in (lora.SCALAR_HEAD, _ROUTER) else 1))
    by_name = {"weight": axes, "bias": axes[:1], "lora_a": (None, axes[-1]), "lora_b": (axes[0], None)}
    return (None,) * (path[0] == "layers") + ("experts",) * (EXPERTS in path) + by_name[path[-1]]
