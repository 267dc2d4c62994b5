"""Sampling and scoring of ragged token sequences."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from jaxreflect.engine import packing
from jaxreflect.engine.programs import Programs
from jaxreflect.engine.sampler import Sampling, Wave
from jaxreflect.model.decoder import Params
from jaxreflect.model.tokenizer import Tokens


@dataclasses.dataclass(frozen=True, eq=False)
class Completion:
    tokens: Tokens  # With the stop token, if there is one.
    logprobs: np.ndarray  # [T]
    entropies: np.ndarray  # [T]
    stopped: bool  # False if it ran out of tokens.


def sample(
    programs: Programs,
    params: Params,
    contexts: Sequence[Tokens],
    n: int,
    settings: Sampling,
    stop_ids: Tokens,
    seed: Sequence[int],
) -> list[list[Completion]]:
    """`n` completions of each context.

    The random numbers of completion `j` of context `i` come from `(*seed, i, j)` alone, so neither the
    other contexts, nor the waves, nor the mesh change what is sampled.
    """
    if not contexts or n < 1:
        return [[] for _ in contexts]
    # A group is split only if it overflows a wave, or if shards would otherwise stand idle.
    parts = max(-(-n // programs.config.wave), min(n, programs.shards // len(contexts)))
    group = -(-n // parts)
    units = [(i, members) for i in range(len(contexts)) for members in packing.chunks(range(n), group)]
    count = packing.pack_size(len(units), programs.config.wave // group, programs.shards)
    layout = packing.PromptLayout.of(contexts)

    results: list[list[Completion]] = [[] for _ in contexts]
    for packs in packing.deal(range(len(units)), count, programs.shards):
        slots = [
            ((shard, prompt, member), units[unit][0], j)
            for shard, pack in enumerate(packs)
            for prompt, unit in enumerate(pack)
            for member, j in enumerate(units[unit][1])
        ]
        live = np.zeros((programs.shards, count, group), bool)
        uniforms = np.zeros((*live.shape, settings.max_new_tokens), np.float32)
        for slot, i, j in slots:
            live[slot] = True
            uniforms[slot] = np.random.default_rng([*seed, i, j]).random(settings.max_new_tokens, np.float32)
        own = [[contexts[units[unit][0]] for unit in pack] for pack in packs]
        last = packing.stack([[context[-1] for context in pack] for pack in own], (count,), np.int32)
        wave = programs.put(Wave(layout.tree(own, count), last, live, uniforms))
        decoded = jax.device_get(programs.sample(settings, stop_ids, params, wave))
        for slot, i, _ in slots:
            written = (*slot, slice(decoded.lengths[slot]))
            tokens = tuple(decoded.tokens[written].tolist())
            completion = Completion(
                tokens, decoded.logprobs[written], decoded.entropies[written], tokens[-1] in stop_ids
            )
            results[i].append(completion)
    return results


def score(
    programs: Programs,
    params: Params,
    contexts: Sequence[Tokens],
    continuations: Sequence[Tokens],
    temperature: float = 1.0,
) -> list[np.ndarray]:
    """The log-probabilities `[T]` of each continuation after its context."""
    if len(contexts) != len(continuations):
        raise ValueError(f"there are {len(contexts)} contexts for {len(continuations)} continuations")
    if not contexts:
        return []
    size = packing.pack_size(len(contexts), programs.config.micro_batch, programs.shards)
    dealt = packing.deal(packing.by_context(range(len(contexts)), contexts), size, programs.shards)
    layout, prompts = packing.PromptLayout.of(contexts), packing.most_prompts(contexts, dealt)
    results: dict[int, np.ndarray] = {}
    for packs in dealt:
        tree = packing.completion_tree(contexts, continuations, packs, layout, prompts, size)
        targets = packing.gather(continuations, packs, tree[-1].tokens.shape[1:], np.int32)
        logprobs = np.asarray(programs.score(params, *programs.put((tree, targets)), np.float32(temperature)))
        for shard, pack in enumerate(packs):
            results |= {i: logprobs[shard, slot, : len(continuations[i])] for slot, i in enumerate(pack)}
    return [results[i] for i in range(len(contexts))]
