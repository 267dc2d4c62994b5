"""A reply while it is being sampled, and the arrays that describe replies to the sampler's programs."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxreflect.engine import seeing
from jaxreflect.engine.cache import CacheShape
from jaxreflect.engine.packing import chunks
from jaxreflect.engine.paged_attention import list_reads
from jaxreflect.engine.pages import Page
from jaxreflect.engine.sampler import Chunk, Sampling, Slots
from jaxreflect.model import image_tokens
from jaxreflect.model.decoder import ImageInputs
from jaxreflect.model.execution import DecodeKernel
from jaxreflect.model.tokenizer import Tokens
from jaxreflect.model.vision.config import Vision


@dataclasses.dataclass(frozen=True, eq=False)
class Completion:
    tokens: Tokens  # With the stop token, if there is one.
    logprobs: np.ndarray  # [T]
    entropies: np.ndarray  # [T]
    stopped: bool  # At a stop token or a stop string. False if it ran out of tokens.
    # What its last token holds after the stop string. That is no part of its text.
    overhang: str = dataclasses.field(default="", kw_only=True)


NOT_BEGUN = Completion((), np.zeros(0, np.float32), np.zeros(0, np.float32), False)


def completion_of(
    tokens: Tokens, logprobs: np.ndarray, entropies: np.ndarray, settings: Sampling, stop_ids: Tokens
) -> Completion:
    """A reply so far. The decoding loop leaves it at the token that ends it, so only the last is looked at."""
    if tokens and tokens[-1] in stop_ids:
        return Completion(tokens, logprobs, entropies, True)
    stop_strings = settings.stop_strings
    overhang = stop_strings.overhang(tokens) if stop_strings and len(tokens) > settings.min_new_tokens else None
    return Completion(tokens, logprobs, entropies, overhang is not None, overhang=overhang or "")


class Request(NamedTuple):
    context: Tokens
    seed: tuple[int, ...]  # Its random numbers come from this alone.
    begun: Completion = NOT_BEGUN  # What earlier weights have written of it.
    awaited: bool = True  # Otherwise it only fills slots that would stand empty, and may come back unfinished.
    limit: int | None = None  # The most tokens of its reply, if that is fewer than the call's `max_new_tokens`.

    def longest(self, settings: Sampling) -> int:
        return min(self.limit or settings.max_new_tokens, settings.max_new_tokens)


@dataclasses.dataclass(eq=False)
class Reply:
    request: Request
    settings: Sampling
    completion: Completion
    pages: list[Page] = dataclasses.field(default_factory=list)

    @property
    def length(self) -> int:
        return len(self.request.context) + len(self.completion.tokens)

    @property
    def left(self) -> int:
        """The most tokens that it may yet get."""
        return 0 if self.completion.stopped else self.request.longest(self.settings) - len(self.completion.tokens)

    @property
    def body(self) -> Tokens:
        """What has to be in the cache before it goes on: all but the token that is fed next."""
        return (self.request.context + self.completion.tokens)[:-1]

    @functools.cached_property
    def uniforms(self) -> np.ndarray:
        return np.random.default_rng(self.request.seed).random(self.settings.max_new_tokens, np.float32)

    def extend(self, tokens: np.ndarray, logprobs: np.ndarray, entropies: np.ndarray, stop_ids: Tokens) -> None:
        earlier = self.completion
        self.completion = completion_of(
            earlier.tokens + tuple(tokens.tolist()),
            np.concatenate([earlier.logprobs, logprobs]),
            np.concatenate([earlier.entropies, entropies]),
            self.settings,
            stop_ids,
        )


class Block(NamedTuple):
    """The tokens of `body` to prefill, from `start` on."""

    body: Tokens
    start: int
    pages: Sequence[Page]


See = Callable[[tuple[int, ...], Sequence[seeing.Run]], ImageInputs]  # `seeing.image_inputs`, with a model's weights.


def _indices(pages: Sequence[Page]) -> list[int]:
    return [page.index for page in pages]


def prefill_chunks(blocks: Sequence[Sequence[Block]], shape: CacheShape, see: See | None) -> Iterator[Chunk]:
    """Each shard's `blocks`, in their order."""
    dealt = [chunks(each, shape.blocks) for each in blocks]
    for index in range(max(map(len, dealt))):
        chunk, runs = empty_chunk(len(blocks), shape), []
        for shard, each in enumerate(dealt):
            for place, block in enumerate(each[index] if index < len(each) else ()):
                tokens = block.body[block.start : block.start + shape.block]
                chunk.tokens[shard, place, : len(tokens)] = np.maximum(tokens, -1)
                chunk.starts[shard, place], chunk.lengths[shard, place] = block.start, len(tokens)
                if see:
                    so_far = np.array(block.body[: block.start + shape.block])
                    runs.append(seeing.Run(shard, place * shape.block, len(tokens), so_far))
                chunk.tables[shard, place, : len(block.pages)] = _indices(block.pages)
        yield chunk._replace(images=see((len(blocks), shape.blocks * shape.block), runs)) if see else chunk


def empty_chunk(shards: int, shape: CacheShape) -> Chunk:
    return Chunk(
        *(np.zeros((shards, shape.blocks, *more), np.int32) for more in ([shape.block], [], [], [shape.table]))
    )


def seat(
    running: Sequence[Sequence[Reply]],
    settings: Sampling,
    shape: CacheShape,
    kernel: DecodeKernel,
    width: int,
    reads: int,
    awaits_all: bool = False,
) -> Slots:
    """`width` slots for each shard's `running` replies, whose lists have room for `reads` pages."""
    size, remembered = (len(running), width), settings.remembered
    positions, written, shortest, longest = np.zeros((4, *size), np.int32)
    recent, tables = np.zeros((*size, remembered), np.int64), np.full((*size, shape.table), -1, np.int32)
    awaited, uniforms = np.zeros(size, bool), np.zeros((*size, shape.stretch), np.float32)
    stop_states = np.zeros(size, np.int32)
    for shard, replies in enumerate(running):
        for slot, reply in enumerate(replies):
            at, tokens = (shard, slot), reply.completion.tokens
            recent[at] = ((-1,) * remembered + reply.request.context[-remembered:] + tokens[-remembered:])[-remembered:]
            positions[at], written[at], awaited[at] = reply.length - 1, len(tokens), awaits_all or reply.request.awaited
            shortest[at], longest[at] = settings.min_new_tokens, reply.request.longest(settings)
            coming = reply.uniforms[len(tokens) : len(tokens) + shape.stretch]
            uniforms[at][: len(coming)], tables[at][: len(reply.pages)] = coming, _indices(reply.pages)
            if settings.stop_strings:
                stop_states[at] = settings.stop_strings.state(tokens)
    lists = list_reads(kernel, tables, shape.page, reads)
    recent = np.maximum(recent, -1).astype(np.int32)  # No penalty applies to an image's tokens.
    slots = Slots(recent, positions, written, shortest, longest, awaited, uniforms, np.maximum(tables, 0), lists)
    return slots._replace(stop_states=stop_states) if settings.stop_strings else slots


def with_shifts(slots: Slots, running: Sequence[Sequence[Reply]], vision: Vision | None) -> Slots:
    if not (vision and vision.has_grid_positions):
        return slots
    shifts = np.zeros_like(slots.positions)
    for shard, replies in enumerate(running):
        shifts[shard, : len(replies)] = [_shift(vision, reply.request.context) for reply in replies]
    return slots._replace(shifts=shifts)


@functools.lru_cache(maxsize=4096)
def _shift(vision: Vision, context: Tokens) -> int:
    return int(image_tokens.layout(vision, np.array(context)).coordinates[-1, 0]) - (len(context) - 1)
