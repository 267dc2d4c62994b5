"""Sampling and scoring of ragged token sequences."""

from collections.abc import Sequence

import numpy as np

from jaxreflect import hosts
from jaxreflect.engine import packing, waves
from jaxreflect.engine.programs import Programs
from jaxreflect.engine.sampler import Sampling
from jaxreflect.engine.waves import Completion
from jaxreflect.model.decoder import Params
from jaxreflect.model.tokenizer import Tokens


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
    params, found = programs.sampling.lay_out(params), {}
    for wave in waves.plan_waves(programs.sampling, contexts, n, settings.max_new_tokens):
        found |= waves.run_wave(programs.sampling, params, wave, settings, stop_ids, seed)
    return [[found[i, j] for j in range(n)] for i in range(len(contexts))]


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
        hosts.pause()
        tree = packing.completion_tree(contexts, continuations, packs, layout, prompts, size)
        targets = packing.gather(continuations, packs, tree[-1].tokens.shape[1:], np.int32)
        logprobs = np.asarray(programs.score(params, *programs.put((tree, targets)), np.float32(temperature)))
        for shard, pack in enumerate(packs):
            results |= {i: logprobs[shard, slot, : len(continuations[i])] for slot, i in enumerate(pack)}
    return [results[i] for i in range(len(contexts))]
