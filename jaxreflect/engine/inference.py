"""Sampling and scoring of ragged token sequences."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from jaxreflect import hosts
from jaxreflect.engine import memory, packing, routing, seeing, warmup
from jaxreflect.engine.cache import CacheShape
from jaxreflect.engine.programs import Programs
from jaxreflect.engine.replies import Completion, Request
from jaxreflect.engine.sampler import Sampling
from jaxreflect.engine.scheduler import Counts, Finished, Scheduler
from jaxreflect.engine.sizes import NO_RUN, Demand, Packing, Sizes
from jaxreflect.model.decoder import Params
from jaxreflect.model.tokenizer import Tokens


class Workspace:
    """The devices' room for a KV cache, which a run's models take in turn.

    Inside `kept`, a cache outlives its call, so that a retry or a next turn finds the pages of the attempt. It never
    outlives that block: what is cached affects rounding, and a resumed run starts with nothing.
    """

    def __init__(self) -> None:
        self._scheduler: Scheduler | None = None
        self._counts: Counts | None = None
        self.routes: dict[int, routing.Routes] = {}  # Of the latest `kept` block, by the `id` of the weights.

    @contextlib.contextmanager
    def kept(self) -> Iterator[Counts]:
        if self._counts:
            yield self._counts
            return
        self._counts, self.routes = Counts(), {}
        try:
            yield self._counts
        finally:
            self._counts = None
            self.clear()

    def clear(self) -> None:
        if self._scheduler:
            self._scheduler.close()
            self._scheduler = None

    @contextlib.contextmanager
    def scheduler(
        self, programs: Programs, params: Params, shape: CacheShape, keeps_routes: bool = False
    ) -> Iterator[Scheduler]:
        with self.kept() as counts:
            routes = self.routes.setdefault(id(params), routing.Routes()) if keeps_routes else None
            last = self._scheduler if self._scheduler and self._scheduler.routes is routes else None
            if not (last and last.programs is programs.sampling and last.source is params and last.shape == shape):
                self.clear()
            see = functools.partial(seeing.image_inputs, programs, params) if programs.arch.vision else None
            self._scheduler = self._scheduler or Scheduler(programs.sampling, params, shape, counts, see, routes)
            try:
                yield self._scheduler
            except BaseException:  # Its account of the pages may no longer be true.
                self.clear()
                raise


def generate(
    programs: Programs,
    params: Params,
    requests: Sequence[Request],
    settings: Sampling,
    stop_ids: Tokens,
    sizes: Sizes = NO_RUN,
    workspace: Workspace | None = None,
    finished: Finished | None = None,
) -> list[Completion]:
    """The completion of each request. Neither the other requests, nor the slots, nor the mesh change what is drawn."""
    if not requests:
        return []
    count = sum(request.awaited for request in requests)
    longest = max(len(request.context) for request in requests) + settings.max_new_tokens
    traffic = sizes.sampling(count, longest, settings.max_new_tokens - settings.min_new_tokens).traffic
    assert traffic is not None
    shape = memory.cache_shape(programs.sampling.decoder, programs.config, traffic)
    with (
        memory.explained(memory.sampling_advice(programs.config, shape)),
        (workspace or Workspace()).scheduler(programs, params, shape, sizes.keeps_routes) as scheduler,
    ):
        return scheduler.generate(requests, settings, stop_ids, finished)


def requests_for(contexts: Sequence[Tokens], n: int | Sequence[int], seed: Sequence[int]) -> list[list[Request]]:
    """`n` for each context, or as many as `n` lists for it. Number `j` of context `i` has the seed `(*seed, i, j)`."""
    pairs = enumerate(zip(contexts, np.broadcast_to(n, len(contexts)).astype(int), strict=True))
    return [[Request(tuple(context), (*seed, i, j)) for j in range(count)] for i, (context, count) in pairs]


def sample(
    programs: Programs,
    params: Params,
    contexts: Sequence[Tokens],
    n: int | Sequence[int],
    settings: Sampling,
    stop_ids: Tokens,
    seed: Sequence[int],
    sizes: Sizes = NO_RUN,
    workspace: Workspace | None = None,
    finished: Finished | None = None,
) -> list[list[Completion]]:
    """`generate`, for groups as in `requests_for`."""
    groups = requests_for(contexts, n, seed)
    requests = [request for group in groups for request in group]
    completions = iter(generate(programs, params, requests, settings, stop_ids, sizes, workspace, finished))
    return [[next(completions) for _ in group] for group in groups]


def score(
    programs: Programs,
    params: Params,
    contexts: Sequence[Tokens],
    continuations: Sequence[Tokens],
    temperature: float = 1.0,
    sizes: Sizes = NO_RUN,
    measure: Literal["score", "ranks", "leads"] = "score",
) -> list[np.ndarray]:
    """The log-probabilities `[T]` of each continuation after its context, or another `measure` of its tokens."""

    def of_pack(params: Params, packed: packing.Packed) -> Any:
        targets = packed.targets(continuations)
        mask, temperatures = packed.spread([True] * len(contexts), bool), np.full(targets.shape, temperature, "f4")
        routes = routing.unknown(programs.arch, *targets.shape) if programs.arch.experts else None
        inputs = programs.put((packed.pack, packed.places, targets, mask, temperatures, routes))
        return getattr(programs, measure)(params, *inputs)

    warm = functools.partial(warmup.scorer, measure=measure)
    return _by_token(programs, params, contexts, continuations, sizes, warm, of_pack)


def values(
    programs: Programs,
    params: Params,
    contexts: Sequence[Tokens],
    continuations: Sequence[Tokens],
    sizes: Sizes = NO_RUN,
) -> list[np.ndarray]:
    """The scalar head's values `[T]` before each token of each continuation."""

    def of_pack(params: Params, packed: packing.Packed) -> Any:
        return programs.values(params, programs.put(packed.pack))

    return _by_token(programs, params, contexts, continuations, sizes, warmup.valuer, of_pack)


def _by_token(
    programs: Programs,
    params: Params,
    contexts: Sequence[Tokens],
    continuations: Sequence[Tokens],
    sizes: Sizes,
    warm: Callable[[Programs, Packing], None],
    of_pack: Callable[[Params, packing.Packed], Any],
) -> list[np.ndarray]:
    """Each continuation's part `[T]` of the arrays `[B, X]` that `of_pack` gives."""
    if len(contexts) != len(continuations):
        raise ValueError(f"there are {len(contexts)} contexts for {len(continuations)} continuations")
    results = [np.zeros(0, np.float32)] * len(contexts)
    sequences = {index: pair for index, pair in enumerate(zip(contexts, continuations, strict=True)) if pair[1]}
    if not sequences:
        return results
    shapes = sizes.packing or programs.packing(Demand.of(contexts, continuations))
    with memory.explained(memory.learning_advice(programs.config, shapes)):
        if sizes.packing:
            warm(programs, shapes)
        params = programs.for_passes(params)
        for packed in packing.pack(sequences, shapes, programs.shards):
            hosts.pause()
            numbers = np.asarray(
                of_pack(params, packed._replace(pack=seeing.with_images(programs, params, packed.pack)))
            )
            for index, span in packed.spans.items():
                results[index] = numbers[span]
    return results
