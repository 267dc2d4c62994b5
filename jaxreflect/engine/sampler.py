"""The sampler: one prefill for each prompt, then one loop over tokens for all its samples."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

from jaxreflect.engine import draw
from jaxreflect.engine.head import token_logprobs
from jaxreflect.engine.mesh import BATCH
from jaxreflect.errors import UserError
from jaxreflect.model import attention
from jaxreflect.model.attention import Memory, Placement, Tree
from jaxreflect.model.decoder import Decoder, Params, logits, output_matrix, unstack, window_of
from jaxreflect.options import option


@dataclasses.dataclass(frozen=True)
class Sampling:
    max_new_tokens: int = option(256, "The longest reply, its stop token included.", low=1)
    min_new_tokens: int = option(0, "No stop token is sampled before this many tokens.", low=0)
    temperature: float = option(1.0, "Divides the logits; 0 is greedy.", low=0)
    top_k: int = option(0, "Sample among the k likeliest tokens; 0 for all.", low=0)
    top_p: float = option(1.0, "Sample among the likeliest tokens that hold this probability.", low=1e-6, high=1)

    def __post_init__(self) -> None:
        if self.min_new_tokens > self.max_new_tokens:
            raise UserError(
                f"min_new_tokens ({self.min_new_tokens}) must not exceed max_new_tokens ({self.max_new_tokens})."
            )

    @property
    def scoring_temperature(self) -> float:
        """The temperature of the reported log-probabilities, which is 1 for greedy decoding."""
        return self.temperature or 1.0


class Wave(NamedTuple):
    """The sequences that are decoded together."""

    prompts: Tree
    last_tokens: Any  # [B, P]: each context's last token, which `prompts` leaves out.
    live: Any  # [B, P, G]: false for padding.
    uniforms: Any  # [B, P, G, T]: the random numbers.


class Decoded(NamedTuple):
    tokens: Any  # [B, P, G, T]
    logprobs: Any  # [B, P, G, T]: tempered, and before top-k, top-p and the ban on stopping.
    entropies: Any  # [B, P, G, T], of the same distribution.
    lengths: Any  # [B, P, G]


class _State(NamedTuple):
    step: jax.Array
    previous: jax.Array  # [B, P, G]
    live: jax.Array  # [B, P, G]
    cache: Any  # A Memory of [L, B, P, K, G, T, E], or a tuple with one for each layer.
    decoded: Decoded


def _empty_cache(decoder: Decoder, batch: tuple[int, ...], tail: tuple[int, ...]) -> Memory:
    arch, execution = decoder.arch, decoder.execution
    zeros = jnp.zeros((arch.layers, *batch, arch.kv_heads, *tail, arch.head_size), execution.dtype)
    if execution.activations is not None:
        sharding = NamedSharding(execution.activations.mesh, PartitionSpec(None, BATCH, None, "tensor"))
        zeros = jax.lax.with_sharding_constraint(zeros, sharding)
    return Memory(zeros, zeros)


def _prefill(decoder: Decoder, params: Params, tree: Tree) -> tuple[Memory, Placement]:
    """Keys and values `[L, B, P, K, S, E]` of the prompts."""
    placements = attention.place(tree)

    def attend(q: jax.Array, k: jax.Array, v: jax.Array, cache: Memory, layer: Any) -> tuple[jax.Array, Memory]:
        outputs, memory = attention.tree_attention(tree, placements, q, k, v, window_of(decoder.arch, layer))
        return outputs, jax.tree.map(lambda whole, part: whole.at[layer].set(part), cache, memory)

    shape = placements[-1].key_positions.shape
    tokens = attention.flatten([level.tokens for level in tree])
    positions = attention.flatten([placement.positions for placement in placements])
    cache: Any = _empty_cache(decoder, shape[:2], shape[2:])
    return decoder.apply({"params": params}, tokens, positions, attend, cache)[1], placements[-1]  # type: ignore[return-value]


def _layer(cache: Any, layer: Any) -> Memory:
    return Memory(cache.keys[layer], cache.values[layer]) if isinstance(cache, Memory) else cache[layer]


def _write(cache: Any, layer: Any, step: jax.Array, new: Memory) -> Any:
    """Stores one token's keys and values `[B, P, K, G, 1, E]` in place."""
    start = (0, 0, 0, 0, step, 0)
    if isinstance(cache, Memory):
        return jax.tree.map(
            lambda old, part: jax.lax.dynamic_update_slice(old, part[None], (layer, *start)), cache, new
        )
    own = jax.tree.map(lambda old, part: jax.lax.dynamic_update_slice(old, part, start), cache[layer], new)
    return (*cache[:layer], own, *cache[layer + 1 :])


def _choose(tempered: jax.Array, banned: jax.Array, uniform: jax.Array, settings: Sampling) -> jax.Array:
    allowed = jnp.where(banned, -jnp.inf, tempered) if settings.min_new_tokens else tempered
    if settings.temperature == 0:
        return allowed.argmax(-1)
    weights = jnp.exp(allowed - allowed.max(-1, keepdims=True))
    if settings.top_k:
        weights = draw.keep_top_k(weights, settings.top_k)
    if settings.top_p < 1:
        weights = draw.keep_top_p(weights, settings.top_p)
    return draw.draw(weights, uniform)


def sample(
    decoder: Decoder, unroll: bool, settings: Sampling, stop_ids: tuple[int, ...], params: Params, wave: Wave
) -> Decoded:
    """Decodes until every sequence has written a stop token or `max_new_tokens`."""
    shards, count, group, length = wave.uniforms.shape
    prompts: Any
    prompts, placement = _prefill(decoder, params, wave.prompts)
    cache: Any = _empty_cache(decoder, (shards, count), (group, length))
    if unroll:
        decoder = decoder.clone(execution=dataclasses.replace(decoder.execution, unrolled=True))
        prompts, cache = (tuple(_layer(c, i) for i in range(decoder.arch.layers)) for c in (prompts, cache))
        # The barrier keeps the slicing outside the loop.
        params, prompts = jax.lax.optimization_barrier((unstack(params), prompts))
    is_stop = jnp.isin(jnp.arange(decoder.arch.vocab_size), jnp.asarray(stop_ids))

    def advance(state: _State) -> _State:
        def attend(q: jax.Array, k: jax.Array, v: jax.Array, cache: Any, layer: Any) -> tuple[jax.Array, Any]:
            new = (x.reshape(shards, count, group, -1, 1, x.shape[-1]).swapaxes(2, 3) for x in (k, v))
            cache = _write(cache, layer, state.step, Memory(*new))
            own, window = _layer(cache, layer), window_of(decoder.arch, layer)
            return attention.decode_attention(q, _layer(prompts, layer), placement, own, state.step, window), cache

        positions = jnp.repeat(placement.ends + state.step, group, axis=1)
        inputs = state.previous.reshape(shards, -1)
        hidden, cache = decoder.apply({"params": params}, inputs, positions, attend, state.cache)
        tempered = logits(hidden, output_matrix(params), decoder.execution) / settings.scoring_temperature
        tempered = tempered.reshape(shards, count, group, -1)
        banned = is_stop & (state.step < settings.min_new_tokens)
        token = _choose(tempered, banned, wave.uniforms[..., state.step], settings)
        entropy = jax.nn.logsumexp(tempered, -1) - (jax.nn.softmax(tempered) * tempered).sum(-1)
        values = zip(state.decoded[:3], (token, token_logprobs(tempered, token), entropy), strict=True)
        tokens, logprobs, entropies = (whole.at[..., state.step].set(value) for whole, value in values)
        decoded = Decoded(tokens, logprobs, entropies, state.decoded.lengths + state.live)
        return _State(state.step + 1, token, state.live & ~is_stop[token], cache, decoded)

    zeros = jnp.zeros(wave.uniforms.shape, jnp.float32)
    empty = Decoded(zeros.astype(jnp.int32), zeros, zeros, jnp.zeros(wave.live.shape, jnp.int32))
    previous = jnp.broadcast_to(wave.last_tokens[..., None], wave.live.shape)
    start = _State(jnp.int32(0), previous, wave.live, cache, empty)
    return jax.lax.while_loop(lambda state: (state.step < length) & state.live.any(), advance, start).decoded
