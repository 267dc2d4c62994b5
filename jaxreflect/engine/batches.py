"""Rows and terms to the learner's micro-batches."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreflect.engine import packing
from jaxreflect.engine.packing import NO_TIES, Packed, Span, Ties
from jaxreflect.engine.rows import Row, tied
from jaxreflect.engine.sizes import NO_RUN, Demand, Packing, Sizes
from jaxreflect.engine.terms import Teacher, Term, token_weights
from jaxreflect.model.attention import Pack

TeacherPasses = list[tuple[Pack, np.ndarray]]  # See `packing.pack_beside`.


class Batch(NamedTuple):
    """One micro-batch. The arrays after `places` are `[B, X]`, aligned with the pack."""

    pack: Any
    places: Any  # [B, N, T]: each row's places in its pack, and then X.
    targets: Any
    mask: Any
    advantages: Any
    temperature: Any
    sampler_logprobs: Any  # NaN where unknown.
    old_logprobs: Any  # NaN where they are the present ones.
    weights: tuple[Any, ...]  # One array for each term.
    extras: dict[str, Any]
    ties: Any = None  # At a row's tokens, 1 more than the index of its tie's first row. Only if a term compares rows.
    routes: Any = None  # [B, X, L, A]: the sampler's experts, and -1 where the router chooses.
    prices: Any = None  # [B, M]: what the balance loss charges a token under the mask for each expert's probability.

    @property
    def to_score(self) -> tuple[Any, ...]:
        """The arguments of `head.score`."""
        return self.pack, self.places, self.targets, self.mask, self.temperature, self.routes


class Work(NamedTuple):
    """All that one update has to compute."""

    terms: tuple[Term, ...]
    batches: list[Batch]
    teacher_passes: dict[Teacher, list[TeacherPasses]]  # For each batch.
    rows_run: int
    spans: Sequence[Mapping[int, Span]] = ()  # For each batch, where its rows are.


def extras_of(terms: Iterable[Term]) -> set[str]:
    return {name for term in terms for name in term.extras}


def batch_of(
    packed: Packed, rows: Sequence[Row], weights: Mapping[Term, Sequence[np.ndarray]], ties: Ties = NO_TIES
) -> Batch:
    def spread(value_of: Any, dtype: Any = np.float32, fill: float = 0) -> np.ndarray:
        return packed.spread({index: value_of(rows[index]) for index in packed.spans}, dtype, fill)

    def known(logprobs: np.ndarray | None) -> Any:
        return np.nan if logprobs is None else logprobs

    firsts = {index: ties.get(index, (index,))[0] + 1 for index in packed.spans}
    return Batch(
        pack=packed.pack,
        places=packed.places,
        targets=packed.targets({index: rows[index].tokens for index in packed.spans}),
        mask=spread(lambda row: row.covered, bool),
        advantages=spread(lambda row: row.advantages),
        temperature=spread(lambda row: row.temperature, fill=1),
        sampler_logprobs=spread(lambda row: known(row.sampler_logprobs), fill=np.nan),
        old_logprobs=spread(lambda row: known(row.old_logprobs), fill=np.nan),
        weights=tuple(packed.spread(factors, np.float32) for factors in weights.values()),
        extras={name: spread(lambda row, name=name: row.extras.get(name, 0)) for name in extras_of(weights)},
        ties=packed.spread(firsts, np.int32) if any(term.compares_rows for term in weights) else None,
    )


def plan_work(
    rows: Sequence[Row], terms: Sequence[Term], step: int, micro_batch: int | None, shards: int, sizes: Sizes = NO_RUN
) -> Work:
    """Packs the rows and the terms that have any weight. `micro_batch` is for outside a run."""
    weights = {term: token_weights(term, rows, step) for term in terms}
    # A term without a teacher costs little, so it stays even when idle: dropping it would mean a compile.
    needed = {None, *(term.teacher for term, factors in weights.items() if any(map(np.any, factors)))}
    weights = {term: factors for term, factors in weights.items() if term.teacher in needed}

    def weighted(chosen: Iterable[Term]) -> set[int]:
        return {index for term in chosen for index, factors in enumerate(weights[term]) if factors.any()}

    ties = tied(rows) if any(term.compares_rows for term in weights) else NO_TIES
    run = (member for index in weighted(weights) for member in ties.get(index, (index,)))
    live = {index: (rows[index].context, rows[index].tokens) for index in run}
    if not live:
        return Work((), [], {}, 0)
    shapes = sizes.packing or Packing.of(Demand.of(*zip(*live.values(), strict=True)), shards, micro_batch)
    batches = packing.pack(live, shapes, shards, ties)

    def passes(teacher: Teacher) -> list[TeacherPasses]:
        taught = {
            index: (rows[index].contexts[teacher.context], rows[index].tokens) if teacher.context else live[index]
            for index in weighted(term for term in weights if term.teacher == teacher)
        }
        return [
            packing.pack_beside(packed, {index: taught[index] for index in packed.spans if index in taught}, shapes)
            for packed in batches
        ]

    teachers = dict.fromkeys(term.teacher for term in weights if term.teacher)
    return Work(
        tuple(weights),
        [batch_of(packed, rows, weights, ties) for packed in batches],
        {teacher: passes(teacher) for teacher in teachers},
        len(live),
        [packed.spans for packed in batches],
    )
