"""Sampling and scoring of ragged token sequences."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from jaxreflect import hosts
from jaxreflect.engine import packing, warmup, waves
from jaxreflect.engine.conversations import Conversations
from jaxreflect.engine.programs import Programs
from jaxreflect.engine.sampler import Sampling
from jaxreflect.engine.sizes import NO_RUN, Sizes
from jaxreflect.engine.waves import Completion, Member
from jaxreflect.model.attention import Tree
from jaxreflect.model.decoder import Params
from jaxreflect.model.tokenizer import Tokens


def sample(
    programs: Programs,
    params: Params,
    contexts: Sequence[Tokens],
    n: int | Sequence[int],
    settings: Sampling,
    stop_ids: Tokens,
    seed: Sequence[int],
    sizes: Sizes = NO_RUN,
) -> list[list[Completion]]:
    """`n` completions of each context, or as many as `n` lists for it.

    The random numbers of completion `j` of context `i` come from `(*seed, i, j)` alone, so neither the
    other contexts, nor the waves, nor the mesh change what is sampled.
    """
    counts = [int(own) for own in np.broadcast_to(n, len(contexts))]
    if not any(counts):
        return [[] for _ in contexts]
    params = programs.sampling.lay_out(params)
    found: dict[Member, Completion] = {}
    for wave in waves.plan_waves(programs.sampling, contexts, counts, settings.max_new_tokens, sizes):
        warmup.sampler(programs.sampling, params, wave, settings, stop_ids, sizes)
        sequences = {member: (place, tuple(contexts[member[0]])) for member, place in waves.places(wave).items()}
        prompts = programs.sampling.prefill(params, programs.sampling.put(wave.prompts))
        found |= waves.decode(programs.sampling, params, prompts, wave, sequences, settings, stop_ids, seed)[0]
        del prompts
    return [[found[i, j] for j in range(count)] for i, count in enumerate(counts)]


def converse(
    programs: Programs,
    params: Params,
    contexts: Sequence[Tokens],
    counts: Sequence[int],
    settings: Sampling,
    stop_ids: Tokens,
    room: int,
    sizes: Sizes = NO_RUN,
) -> Iterator[Conversations]:
    """Waves of `counts` sequences for each context, which may grow by `room` tokens. Finish one before the next."""
    if any(counts):
        # Twice the room, since prefilling the observations of all slots may take as much again as their cache.
        params, length = programs.sampling.lay_out(params), 2 * room + settings.max_new_tokens
        for wave in waves.plan_waves(programs.sampling, contexts, counts, length, sizes):
            with contextlib.closing(Conversations(programs.sampling, params, wave, settings, stop_ids, room)) as own:
                yield own


def score(
    programs: Programs,
    params: Params,
    contexts: Sequence[Tokens],
    continuations: Sequence[Tokens],
    temperature: float = 1.0,
    sizes: Sizes = NO_RUN,
) -> list[np.ndarray]:
    """The log-probabilities `[T]` of each continuation after its context."""
    if len(contexts) != len(continuations):
        raise ValueError(f"there are {len(contexts)} contexts for {len(continuations)} continuations")
    if not contexts:
        return []
    results: dict[int, np.ndarray] = {}
    for packs, tree, targets in scoring_batches(programs, contexts, continuations, sizes):
        hosts.pause()
        logprobs = np.asarray(programs.score(params, *programs.put((tree, targets)), np.float32(temperature)))
        for shard, pack in enumerate(packs):
            results |= {i: logprobs[shard, slot, : len(continuations[i])] for slot, i in enumerate(pack)}
    return [results[i] for i in range(len(contexts))]


def scoring_batches(
    programs: Programs, contexts: Sequence[Tokens], continuations: Sequence[Tokens], sizes: Sizes = NO_RUN
) -> Iterator[tuple[packing.Packs, Tree, np.ndarray]]:
    """For each call, the indices of its continuations, its tree and its targets."""
    size = packing.pack_size(len(contexts), programs.config.micro_batch, programs.shards)
    prompts = packing.prompts_per_pack(contexts, size)
    if sizes.replies:  # In a run the count differs from step to step, and should not make a new shape.
        size = programs.config.micro_batch
        prompts = min(size, max(prompts, size // 2))
    filled = packing.fill(range(len(contexts)), contexts, contexts, continuations, (prompts, size))
    dealt, layout = packing.deal(filled, programs.shards), packing.PromptLayout.of(contexts, sizes)
    trees = packing.completion_trees(contexts, continuations, contexts, dealt, layout, (prompts, size))
    for packs, tree in zip(dealt, trees, strict=True):
        yield packs, tree, packing.gather(continuations, packs, tree[-1].tokens.shape[1:], np.int32)
