"""Samples ragged contexts in waves that fit the devices' memory."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreflect import hosts
from jaxreflect.engine import cache as kv
from jaxreflect.engine import packing
from jaxreflect.engine.programs import SamplingPrograms
from jaxreflect.engine.sampler import Sampling, Slots
from jaxreflect.engine.sizes import NO_RUN, Sizes, length_bucket
from jaxreflect.model.attention import Tree
from jaxreflect.model.decoder import Params
from jaxreflect.model.tokenizer import Tokens

STRETCH = 64  # The most tokens between two looks by the host.
_FEWEST_SLOTS = 4  # Fewer are no faster, since the weights must be read all the same.

Member = tuple[int, int]  # The index of a context, and that of one of its samples.
Place = tuple[int, int]  # A shard, and a sequence of its wave.


@dataclasses.dataclass(frozen=True, eq=False)
class Completion:
    tokens: Tokens  # With the stop token, if there is one.
    logprobs: np.ndarray  # [T]
    entropies: np.ndarray  # [T]
    stopped: bool  # False if it ran out of tokens.


class Wave(NamedTuple):
    prompts: Tree  # Without each context's last token.
    members: np.ndarray  # [B, P, G, 2]: the index of the context and of its sample; -1 for padding.


def plan_waves(
    programs: SamplingPrograms, contexts: Sequence[Tokens], counts: Sequence[int], length: int, sizes: Sizes = NO_RUN
) -> list[Wave]:
    """Waves of one shape, for `counts` samples of each context.

    The shape is that for even groups of their mean size, so that moving samples between contexts, or leaving some
    contexts out, compiles nothing. A group is split if it overflows its place, or if shards would otherwise stand idle.
    """
    layout, shards = packing.PromptLayout.of(contexts, sizes), programs.shards
    n = -(-sum(counts) // sum(map(bool, counts)))
    padded = layout.length(context[:-1] for context in contexts)
    # Sized for the run's longest prompt, so that the waves of every step have the same slots.
    lengths = layout.prefix_length, max(padded, *sizes.prompts, length_bucket(sizes.planned_prompt - 1)), length
    parts = min(n, max(1, shards // len(contexts)))
    while not (room := programs.prompts_that_fit(*lengths, -(-n // parts))) and parts < n:
        parts += 1
    group = -(-n // parts)
    units = [[(i, j) for j in own] for i, count in enumerate(counts) for own in packing.chunks(range(count), group)]
    count = packing.pack_size(len(contexts) * -(-n // group), max(room, 1), shards)

    waves = []
    for packs in packing.deal(packing.chunks(range(len(units)), count), shards):
        members = np.full((shards, count, group, 2), -1)
        for shard, pack in enumerate(packs):
            for prompt, unit in enumerate(pack):
                members[shard, prompt, : len(units[unit])] = units[unit]
        own = [[contexts[units[unit][0][0]] for unit in pack] for pack in packs]
        bodies = [[context[:-1] for context in pack] for pack in own]
        waves.append(Wave(layout.tree(bodies, count, padded), members))
    return waves


def widths(slots: int, settings: Sampling) -> list[int]:
    """The numbers of slots that a wave passes through as its sequences finish. Each is a program of its own."""
    if settings.max_new_tokens - settings.min_new_tokens < STRETCH:
        return [slots]
    return [slots, *(slots >> halvings for halvings in (1, 2, 3) if slots >> halvings >= _FEWEST_SLOTS)]


def seat(wave: Wave, sequence: np.ndarray, recent: np.ndarray, live: np.ndarray, uniforms: np.ndarray) -> Slots:
    """The slots that hold `sequence [B, W]`. The other arrays are `[B, P * G, ...]`, by sequence."""
    shard = np.arange(len(sequence))[:, None]
    slot = np.zeros(live.shape, np.int32)
    slot[shard, sequence] = np.arange(sequence.shape[1])
    seats = kv.Seats(sequence, slot.reshape(wave.members.shape[:3]))
    return Slots(recent[shard, sequence], live[shard, sequence], seats, uniforms[shard, sequence])


def places(wave: Wave) -> dict[Member, Place]:
    members = wave.members.reshape(len(wave.members), -1, 2)
    found = zip(*(own.tolist() for own in np.nonzero(members[..., 0] >= 0)), strict=True)
    return {(int(members[place][0]), int(members[place][1])): place for place in found}


def decode(
    programs: SamplingPrograms,
    params: Params,
    prompts: kv.Prompts,
    wave: Wave,
    sequences: Mapping[Member, tuple[Place, Tokens]],
    settings: Sampling,
    stop_ids: Tokens,
    seed: Sequence[int],
    compacts: bool = True,
) -> tuple[dict[Member, Completion], Any]:
    """The completion of each of these contexts, of which `prompts` holds all but the last token, and the cache."""
    live, longest = np.zeros((programs.shards, wave.members[0, ..., 0].size), bool), settings.max_new_tokens
    stretch = min(STRETCH, longest)
    shape = (*live.shape, longest + stretch)
    uniforms, tokens, logprobs, entropies = (np.zeros(shape, dtype) for dtype in ("f4", "i4", "f4", "f4"))
    recent = np.zeros((*live.shape, settings.remembered), np.int32)
    for member, (place, context) in sequences.items():
        uniforms[place][:longest] = np.random.default_rng([*seed, *member]).random(longest, np.float32)
        live[place], recent[place] = True, ((-1,) * settings.remembered + context)[-settings.remembered :]
    lengths, shard = np.zeros(live.shape, int), np.arange(programs.shards)[:, None]

    params = programs.for_decoding(params)
    cache = programs.empty_cache(*live.shape, kv.capacity(longest))
    sequence, step = np.broadcast_to(np.arange(live.shape[1], dtype=np.int32), live.shape), 0
    ladder = widths(live.shape[1], settings) if compacts else [live.shape[1]]
    for width, fewest in zip(ladder, [*ladder[1:], 0], strict=True):
        if width < sequence.shape[1] and live.sum(1).max() > fewest:
            kept = np.argsort(~live[shard, sequence], axis=1, stable=True)[:, :width].astype(np.int32)
            cache, sequence = programs.compact(cache, programs.put(kept)), sequence[shard, kept]
        while live.sum(1).max() > fewest:
            hosts.pause()
            ahead = slice(step, step + stretch)
            slots = programs.put(seat(wave, sequence, recent, live, uniforms[..., ahead]))
            limits = np.int32(step), np.int32(fewest)
            cache, new = programs.decode(settings, stop_ids, cache, params, prompts, slots, *limits)
            *values, added = jax.device_get(new)
            for whole, part in zip((tokens, logprobs, entropies), values, strict=True):
                whole[shard, sequence, ahead] = part
            lengths[shard, sequence] += added
            recent = np.concatenate([recent, tokens[..., step : step + added.max()]], -1)[..., -settings.remembered :]
            step += added.max()
            live = (lengths == step) & ~np.isin(recent[..., -1], stop_ids) & (step < longest)

    def completion(place: tuple[int, ...]) -> Completion:
        ids, *values = (whole[place][: lengths[place]].copy() for whole in (tokens, logprobs, entropies))
        return Completion(tuple(ids.tolist()), values[0], values[1], int(ids[-1]) in stop_ids)

    return {member: completion(place) for member, (place, _) in sequences.items()}, cache
