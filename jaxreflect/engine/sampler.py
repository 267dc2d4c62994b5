"""The sampler's programs: one prefill for each prompt, then a loop over tokens for all its samples.

A wave's `P * G` sequences stand in `W` slots. It is decoded in stretches, between which the host can move the
unfinished sequences into fewer slots, or stop the run.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxreflect.engine import cache as kv
from jaxreflect.engine import draw
from jaxreflect.errors import UserError
from jaxreflect.model import attention
from jaxreflect.model.attention import Tree
from jaxreflect.model.decoder import Decoder, Params, logits, output_matrix, window_of
from jaxreflect.model.kernels import Memory
from jaxreflect.options import option


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decoding:
    """How a token is chosen from the model's distribution."""

    temperature: float = option(1.0, "Divides the logits; 0 is greedy.", low=0)
    top_k: int = option(0, "Sample among the k likeliest tokens; 0 for all.", low=0)
    top_p: float = option(1.0, "Sample among the likeliest tokens that hold this probability.", low=1e-6, high=1)
    repetition_penalty: float = option(1.0, "Divides a recent token's logit, or multiplies it if negative.", low=1)
    penalty_window: int = option(100, "How many of the latest tokens, the prompt's included, are recent.", low=1)
    ending_penalty: float = option(0.0, "Taken from a stop token's logit for each token short of ending_length.", low=0)
    ending_length: int = option(0, "The length of reply from which ending costs nothing.", low=0)

    def __post_init__(self) -> None:
        if self.ending_penalty and not self.ending_length:
            raise UserError("ending_penalty does nothing while ending_length is 0. Set that to the length you want.")

    def decoding(self) -> dict[str, Any]:
        """These keys alone, from a subclass that has more."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(Decoding)}

    @property
    def remembered(self) -> int:
        """How many of a sequence's latest tokens the loop needs."""
        return 1 if self.repetition_penalty == 1 else self.penalty_window


@dataclasses.dataclass(frozen=True)
class Sampling(Decoding):
    max_new_tokens: int = option(256, "The longest reply, its stop token included.", low=1)
    min_new_tokens: int = option(0, "No stop token is sampled before this many tokens.", low=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_new_tokens > self.max_new_tokens:
            raise UserError(
                f"min_new_tokens ({self.min_new_tokens}) must not exceed max_new_tokens ({self.max_new_tokens})."
            )

    @property
    def scoring_temperature(self) -> float:
        """The temperature of the reported log-probabilities, which is 1 for greedy decoding."""
        return self.temperature or 1.0


class Slots(NamedTuple):
    """The sequences that are decoded together."""

    recent: Any  # [B, W, S]: the latest tokens, padded in front with -1. The last is fed next.
    live: Any  # [B, W]: false for padding and for finished sequences.
    seats: kv.Seats
    uniforms: Any  # [B, W, T]: the random numbers of this stretch.


class Stretch(NamedTuple):
    tokens: Any  # [B, W, T]
    logprobs: Any  # [B, W, T]: tempered, and before the penalties, top-k, top-p and the ban on stopping.
    entropies: Any  # [B, W, T], of the same distribution.
    lengths: Any  # [B, W]


class _State(NamedTuple):
    taken: jax.Array
    recent: jax.Array  # [B, W, S]
    live: jax.Array  # [B, W]
    cache: Memory
    stretch: Stretch


def prefill(decoder: Decoder, params: Params, tree: Tree) -> kv.Prompts:
    placements = attention.place(tree)

    def attend(q: jax.Array, k: jax.Array, v: jax.Array, cache: Any, layer: Any) -> tuple[jax.Array, Any]:
        window = window_of(decoder.arch, layer)
        outputs, memories = attention.tree_attention(decoder.execution, tree, placements, q, k, v, window)
        return outputs, jax.tree.map(lambda whole, part: whole.at[layer].set(part), cache, memories)

    tokens = attention.flatten([level.tokens for level in tree])
    positions = attention.flatten([placement.positions for placement in placements])
    empty = [kv.empty(decoder, *level.tokens.shape) for level in tree]
    pairs = zip(placements, tree, strict=True)
    own = [placement.key_positions[..., -level.tokens.shape[-1] :] for placement, level in pairs]
    return kv.Prompts(decoder(params, tokens, positions, attend, empty).cache, own, placements[-1].ends)


def _processed(
    tempered: jax.Array, recent: jax.Array, is_stop: jax.Array, step: jax.Array, settings: Sampling
) -> jax.Array:
    """The logits `[B, W, V]` from which a token is chosen. With nothing switched on, they are `tempered` itself."""
    if settings.repetition_penalty != 1:
        tempered = draw.penalise_recent(tempered, recent, settings.repetition_penalty)
    if settings.ending_penalty:
        short = jnp.maximum(settings.ending_length - step, 0)
        tempered -= is_stop * short * (settings.ending_penalty / settings.scoring_temperature)
    if settings.min_new_tokens:
        tempered = jnp.where(is_stop & (step < settings.min_new_tokens), -jnp.inf, tempered)
    return tempered


def _exponentials(tempered: jax.Array) -> tuple[jax.Array, jax.Array]:
    shifted = tempered - tempered.max(-1, keepdims=True)
    return shifted, jnp.exp(shifted)


def _choose(shifted: jax.Array, weights: jax.Array, uniform: jax.Array, settings: Sampling) -> jax.Array:
    """`shifted [..., V]` are logits whose largest is 0, and `weights` their exponentials."""
    if settings.temperature == 0:
        return shifted.argmax(-1)
    if settings.top_k:
        weights = draw.keep_top_k(weights, settings.top_k)
    if settings.top_p < 1:
        weights = draw.keep_top_p(weights, settings.top_p)
    return draw.draw(weights, uniform)


def decode(
    decoder: Decoder,
    settings: Sampling,
    stop_ids: tuple[int, ...],
    cache: Memory,
    params: Params,
    prompts: kv.Prompts,
    slots: Slots,
    start: jax.Array,
    fewest: jax.Array,
) -> tuple[Memory, Stretch]:
    """Decodes from token `start`, until the random numbers run out or no shard has over `fewest` live sequences."""
    arch, length = decoder.arch, slots.uniforms.shape[-1]
    is_stop = jnp.isin(jnp.arange(arch.vocab_size), jnp.asarray(stop_ids))
    ends = kv.prompt_ends(prompts, slots.seats)

    def advance(state: _State) -> _State:
        step = start + state.taken

        def attend(q: jax.Array, k: jax.Array, v: jax.Array, cache: Memory, layer: Any) -> tuple[jax.Array, Memory]:
            cache = kv.write(cache, layer, step, Memory(k, v))
            return kv.attend(q, prompts, slots.seats, cache, layer, step, window_of(arch, layer)), cache

        hidden, cache, _ = decoder(params, state.recent[..., -1], ends + step, attend, state.cache)
        tempered = logits(hidden, output_matrix(params), decoder.execution) / settings.scoring_temperature
        shifted, weights = _exponentials(tempered)
        processed = _processed(tempered, state.recent, is_stop, step, settings)
        choosing = (shifted, weights) if processed is tempered else _exponentials(processed)
        token = _choose(*choosing, slots.uniforms[..., state.taken], settings)
        total = weights.sum(-1)
        logprob = jnp.take_along_axis(shifted, token[..., None], -1)[..., 0] - jnp.log(total)
        entropy = jnp.log(total) - jnp.vecdot(weights, shifted, precision="highest") / total
        values = zip(state.stretch[:3], (token, logprob, entropy), strict=True)
        tokens, logprobs, entropies = (whole.at[..., state.taken].set(value) for whole, value in values)
        stretch = Stretch(tokens, logprobs, entropies, state.stretch.lengths + state.live)
        recent = jnp.concatenate([state.recent[..., 1:], token[..., None]], -1)
        return _State(state.taken + 1, recent, state.live & ~is_stop[token], cache, stretch)

    def goes_on(state: _State) -> jax.Array:
        room = jnp.minimum(length, settings.max_new_tokens - start)
        return (state.taken < room) & (state.live.sum(1).max() > fewest)

    zeros = jnp.zeros(slots.uniforms.shape, jnp.float32)
    empty = Stretch(zeros.astype(jnp.int32), zeros, zeros, jnp.zeros(slots.live.shape, jnp.int32))
    end = jax.lax.while_loop(goes_on, advance, _State(jnp.int32(0), slots.recent, slots.live, cache, empty))
    return end.cache, end.stretch
