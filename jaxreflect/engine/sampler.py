"""The sampler's two programs: one prefills a chunk of contexts, and one decodes a stretch of tokens in all slots.

Between their calls, `engine.scheduler` decides which reply stands in which slot, and which pages it has.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from jaxreflect.engine import cache, draw, paged_attention
from jaxreflect.engine.paged_attention import Reads
from jaxreflect.engine.stops import StopStrings
from jaxreflect.errors import UserError
from jaxreflect.model import attention
from jaxreflect.model.attention import HEADS, SHARDS
from jaxreflect.model.decoder import Attend, Decoder, Params, logits, no_routing, output_matrix, window_of
from jaxreflect.model.views import View, Window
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

    @property
    def scoring_temperature(self) -> float:
        """The temperature of the reported log-probabilities, which is 1 for greedy decoding."""
        return self.temperature or 1.0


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
    def stop_strings(self) -> StopStrings | None:
        return None

    @property
    def compiled(self) -> tuple[Decoding, bool, StopStrings | None]:
        """What a program is compiled for: the lengths are data, but for whether stopping is ever banned."""
        return Decoding(**self.decoding()), self.min_new_tokens > 0, self.stop_strings


@dataclasses.dataclass(frozen=True, kw_only=True)
class SamplingUntil(Sampling):
    """Sampling that also ends at stop strings. They are bound to a vocabulary, so they are no config key here."""

    stops: StopStrings

    @property
    def stop_strings(self) -> StopStrings:
        return self.stops


class Chunk(NamedTuple):
    """`N` blocks of `T` tokens. Each continues a sequence whose earlier tokens are cached, or in an earlier block."""

    tokens: Any  # [B, N, T]
    starts: Any  # [B, N]: the position of the block's first token.
    lengths: Any  # [B, N]
    tables: Any  # [B, N, pages]
    images: Any = None  # The decoder's `ImageInputs`, for `X = N T` tokens.


class Slots(NamedTuple):
    """The replies that are decoded together."""

    recent: Any  # [B, W, S]: the latest tokens, padded in front with -1. The last is fed next.
    positions: Any  # [B, W], of that token.
    written: Any  # [B, W]: the length of the reply so far.
    shortest: Any  # [B, W]
    longest: Any  # [B, W]; 0 in an empty slot.
    awaited: Any  # [B, W]: the stretch ends when none of these is left.
    uniforms: Any  # [B, W, T]: the random numbers of this stretch.
    tables: Any  # [B, W, pages]
    reads: tuple[Reads, ...]
    stop_states: Any = None  # [B, W], if there are stop strings.
    shifts: Any = None  # [B, W]: what M-RoPE adds to the positions, after the context's images.


class Stretch(NamedTuple):
    tokens: Any  # [B, W, T]
    logprobs: Any  # [B, W, T]: tempered, and before the penalties, top-k, top-p and the ban on stopping.
    entropies: Any  # [B, W, T], of the same distribution.
    lengths: Any  # [B, W]
    routes: Any = None  # [B, W, T, L, A]: the experts of the tokens that were fed.


class _State(NamedTuple):
    taken: jax.Array
    recent: jax.Array  # [B, W, S]
    live: jax.Array  # [B, W]
    pool: jax.Array
    stretch: Stretch
    stop_states: Any


def _attending(decoder: Decoder, local: Any, placement: Any) -> Attend:
    """From `local(pool, queries, rows, placement, first_page, window)`, which works on one shard."""
    specs = cache.POOL, HEADS, HEADS, SHARDS, PartitionSpec(), PartitionSpec()

    def in_shard(pool: jax.Array, q: jax.Array, rows: jax.Array, placement: Any, layer: Any, window: Any) -> Any:
        return local(pool, q, rows, placement, cache.in_layer(decoder, pool, layer, jnp.int32(0)), window)

    def attend(q: jax.Array, k: jax.Array, v: jax.Array, pool: jax.Array, layer: Any) -> tuple[jax.Array, jax.Array]:
        split = attention.on_each_device(decoder.execution, in_shard, specs, (HEADS, cache.POOL))
        return split(pool, q, attention.interleave(k, v), placement, layer, window_of(decoder.arch, layer))

    return attend


def prefill(decoder: Decoder, pool: jax.Array, params: Params, chunk: Chunk) -> tuple[jax.Array, Any]:
    """Writes the chunk's keys and values into the pool. With it come any experts `[B, N T, L, A]` that were chosen."""
    (shards, _, block), page = chunk.tokens.shape, pool.shape[1]
    positions = chunk.starts[..., None] + jnp.arange(block)
    real = jnp.arange(block) < chunk.lengths[..., None]
    # A block looks back from its last position.
    key_positions = positions[..., -1:] - jnp.arange(chunk.tables.shape[-1] * page + block)
    rows = jnp.take_along_axis(chunk.tables, jnp.maximum(key_positions, 0) // page, -1, mode="clip") * page
    since, until = key_positions - chunk.starts[..., None], jnp.where(key_positions < 0, 0, block)
    view = View(positions, rows + key_positions % page, key_positions, since, until, chunk.starts + block)

    def local(pool: jax.Array, q: jax.Array, new: jax.Array, given: Any, first_page: Any, window: Window | None) -> Any:
        tables, real, view = given
        new = new.reshape(*real.shape[1:], *new.shape[2:])
        pool = cache.write(pool, first_page + tables[0], view.positions[0], real[0], new)
        memory, view = pool.reshape(-1, *pool.shape[2:]), view._replace(keys=view.keys + first_page * page)
        return attention.attend_in_shard(decoder.execution, q, memory, view, window), pool

    attend = _attending(decoder, local, (chunk.tables, real, view))
    tokens, positions = chunk.tokens.reshape(shards, -1), positions.reshape(shards, -1)
    result = decoder(params, tokens, positions, attend, pool, images=chunk.images)
    return result.cache, result.routing and result.routing.choices


def _processed(
    tempered: jax.Array, recent: jax.Array, is_stop: jax.Array, written: jax.Array, shortest: Any, settings: Decoding
) -> jax.Array:
    """The logits `[B, W, V]` from which a token is chosen. With nothing switched on, they are `tempered` itself."""
    if settings.repetition_penalty != 1:
        tempered = draw.penalise_recent(tempered, recent, settings.repetition_penalty)
    if settings.ending_penalty:
        short = jnp.maximum(settings.ending_length - written, 0)[..., None]
        tempered -= is_stop * short * (settings.ending_penalty / settings.scoring_temperature)
    if shortest is not None:
        tempered = jnp.where(is_stop & (written < shortest)[..., None], -jnp.inf, tempered)
    return tempered


def _exponentials(tempered: jax.Array) -> tuple[jax.Array, jax.Array]:
    shifted = tempered - tempered.max(-1, keepdims=True)
    return shifted, jnp.exp(shifted)


def _choose(shifted: jax.Array, weights: jax.Array, uniform: jax.Array, settings: Decoding, unroll: bool) -> jax.Array:
    """`shifted [..., V]` are logits whose largest is 0, and `weights` their exponentials."""
    if settings.temperature == 0:
        return shifted.argmax(-1)
    if settings.top_k:
        weights = draw.keep_top_k(weights, settings.top_k)
    if settings.top_p < 1:
        weights = draw.keep_top_p(weights, settings.top_p, unroll)
    return draw.draw(weights, uniform)


def decode(
    decoder: Decoder,
    compiled: tuple[Decoding, bool, StopStrings | None],
    stop_ids: tuple[int, ...],
    pool: jax.Array,
    params: Params,
    slots: Slots,
    fewest: jax.Array,
) -> tuple[jax.Array, Stretch]:
    """Decodes until the random numbers run out, no awaited reply is left, or only `fewest` replies are."""
    (settings, bans_stop, stop_strings), execution = compiled, decoder.execution
    is_stop = jnp.zeros(decoder.arch.vocab_size, bool).at[jnp.array(stop_ids, int)].set(True, mode="drop")

    def local(pool: jax.Array, q: jax.Array, new: jax.Array, given: Any, first_page: Any, window: Window | None) -> Any:
        positions, live, tables, reads = jax.tree.map(lambda array: array[0], given)
        pool = cache.write(pool, first_page + tables, positions[:, None], live[:, None], new[0, :, None])
        return paged_attention.attend(execution, q[0], pool, first_page, positions, tables, reads, window)[None], pool

    def advance(state: _State) -> _State:
        # A finished reply goes back to its first token, so that it reads no more than it must.
        positions, written = jnp.where(state.live, slots.positions + state.taken, 0), slots.written + state.taken
        attend = _attending(decoder, local, (positions, state.live, slots.tables, slots.reads))
        turned = positions if slots.shifts is None else positions + slots.shifts
        hidden, pool, _, routing = decoder(params, state.recent[..., -1], turned, attend, state.pool)
        tempered = logits(hidden, output_matrix(params), execution) / settings.scoring_temperature
        shifted, weights = _exponentials(tempered)
        shortest = slots.shortest if bans_stop else None
        processed = _processed(tempered, state.recent, is_stop, written, shortest, settings)
        choosing = (shifted, weights) if processed is tempered else _exponentials(processed)
        token = _choose(*choosing, slots.uniforms[..., state.taken], settings, execution.unrolls)
        total = weights.sum(-1)
        logprob = jnp.take_along_axis(shifted, token[..., None], -1)[..., 0] - jnp.log(total)
        entropy = jnp.log(total) - jnp.vecdot(weights, shifted, precision="highest") / total
        values = zip(state.stretch[:3], (token, logprob, entropy), strict=True)
        tokens, logprobs, entropies = (whole.at[..., state.taken].set(value) for whole, value in values)
        routes = routing and state.stretch.routes.at[:, :, state.taken].set(routing.choices)
        stretch = Stretch(tokens, logprobs, entropies, state.stretch.lengths + state.live, routes)
        recent = jnp.concatenate([state.recent[..., 1:], token[..., None]], -1)
        live = state.live & ~is_stop[token] & (written + 1 < slots.longest)
        stop_states = None
        if stop_strings:
            stop_states, completed = stop_strings.advance(state.stop_states, token)
            live &= ~completed | (written < slots.shortest)
        return _State(state.taken + 1, recent, live, pool, stretch, stop_states)

    def goes_on(state: _State) -> jax.Array:
        has_room = state.taken < slots.uniforms.shape[-1]
        return has_room & (state.live.sum() > fewest) & (state.live & slots.awaited).any()

    zeros = jnp.zeros(slots.uniforms.shape, jnp.float32)
    empty = Stretch(zeros.astype(jnp.int32), zeros, zeros, jnp.zeros(slots.written.shape, jnp.int32))
    if unrouted := no_routing(decoder.arch, *zeros.shape):
        empty = empty._replace(routes=unrouted.choices)
    start = _State(jnp.int32(0), slots.recent, slots.written < slots.longest, pool, empty, slots.stop_states)
    end = jax.lax.while_loop(goes_on, advance, start)
    return end.pool, end.stretch
