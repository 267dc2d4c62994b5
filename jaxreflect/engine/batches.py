"""Rows and terms to the learner's micro-batches."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreflect.engine import packing
from jaxreflect.engine.rows import Row
from jaxreflect.engine.sizes import NO_RUN, Sizes
from jaxreflect.engine.terms import Teacher, Term, token_weights
from jaxreflect.model.attention import Tree


class Batch(NamedTuple):
    """One micro-batch. The arrays are `[B, N, T]`, aligned with the last level of `tree`."""

    tree: Tree
    targets: Any
    mask: Any
    advantages: Any
    temperature: Any
    sampler_logprobs: Any  # NaN where unknown.
    old_logprobs: Any  # NaN where they are the present ones.
    weights: tuple[Any, ...]  # One array for each term.
    extras: dict[str, Any]


class Work(NamedTuple):
    """All that one step has to compute."""

    terms: tuple[Term, ...]
    batches: list[Batch]
    teacher_trees: dict[Teacher, list[Tree]]  # One tree for each batch.
    rows_run: int
    sizes: Sizes = NO_RUN
    packs: Sequence[packing.Packs] = ()  # For each batch, the indices of its rows.


def extras_of(terms: Iterable[Term]) -> set[str]:
    return {name for term in terms for name in term.extras}


def plan_work(
    rows: Sequence[Row], terms: Sequence[Term], step: int, micro_batch: int, shards: int, sizes: Sizes = NO_RUN
) -> Work:
    """Packs the rows that have any weight, for the terms that have any weight."""
    weights = {term: token_weights(term, rows, step) for term in terms}
    # A term without a teacher costs little, so it stays even when idle: dropping it would mean a compile.
    needed = {None, *(term.teacher for term, own in weights.items() if any(w.any() for w in own))}
    weights = {term: own for term, own in weights.items() if term.teacher in needed}
    contexts, tokens = [row.context for row in rows], [row.tokens for row in rows]
    live = [i for i in range(len(rows)) if any(w[i].any() for w in weights.values())]
    if not live:
        return Work((), [], {}, 0)

    # Shapes follow from all rows of the trained roles. Which of them are live, or have a score, differs between steps.
    masks = [row.covered for row in rows]
    trainable = [i for i, mask in enumerate(masks) if mask.any()]
    keys, roles = [(row.group, row.context) for row in rows], {rows[i].role for i in trainable}
    size = packing.pack_size(sizes.rows or sum(row.role in roles for row in rows), micro_batch, shards)
    keys_of: dict[str, list[Hashable]] = {}
    for key, row in zip(keys, rows, strict=True):
        if row.role in roles:
            keys_of.setdefault(row.role, []).append(key)
    # Each role is packed on its own, as `plan` assumes: a reflection's long context does not pad the attempts.
    # A role with no prompt of its own, such as replayed answers, joins the one whose prompts it has.
    host = {role: next(other for other in keys_of if {*own} <= {*keys_of[other]}) for role, own in keys_of.items()}
    parts = []
    for role in dict.fromkeys(host[rows[i].role] for i in live):
        shape = (
            packing.prompts_per_pack(keys_of[role], min(size, sizes.rows or size), may_grow=len({*host.values()}) > 1),
            size,
        )
        packs = packing.fill((i for i in live if host[rows[i].role] == role), keys, contexts, tokens, shape)
        parts.append((packing.deal(packs, shards), shape))
    dealt = [packs for own, _ in parts for packs in own]

    def trees(name: str | None) -> list[Tree]:
        having = [i for i in trainable if name is None or name in rows[i].contexts]
        chosen = {i: contexts[i] if name is None else rows[i].contexts[name] for i in having}
        # A row that lacks a teacher's context has no weight there, so a sibling's will do, or any other.
        of_sibling = {keys[i]: context for i, context in chosen.items()}
        filled = [chosen.get(i) or of_sibling.get(keys[i], chosen[having[0]]) for i in range(len(rows))]
        layout = packing.PromptLayout.of(chosen.values(), sizes)
        return [
            tree for own, shape in parts for tree in packing.completion_trees(filled, tokens, keys, own, layout, shape)
        ]

    advantages = [row.spread(row.advantages) for row in rows]
    temperatures = [row.spread(row.temperature) for row in rows]
    sampled = [() if row.sampler_logprobs is None else row.sampler_logprobs for row in rows]
    old = [() if row.old_logprobs is None else row.old_logprobs for row in rows]
    extras = {name: [row.spread(row.extras.get(name, 0)) for row in rows] for name in extras_of(weights)}
    batches = []
    for packs, tree in zip(dealt, trees(None), strict=True):
        shape = tree[-1].tokens.shape[1:]
        batch = Batch(
            tree=tree,
            targets=packing.gather(tokens, packs, shape, np.int32),
            mask=packing.gather(masks, packs, shape, bool),
            advantages=packing.gather(advantages, packs, shape, np.float32),
            temperature=packing.gather(temperatures, packs, shape, np.float32, fill=1),
            sampler_logprobs=packing.gather(sampled, packs, shape, np.float32, fill=np.nan),
            old_logprobs=packing.gather(old, packs, shape, np.float32, fill=np.nan),
            weights=tuple(packing.gather(own, packs, shape, np.float32) for own in weights.values()),
            extras={name: packing.gather(own, packs, shape, np.float32) for name, own in extras.items()},
        )
        batches.append(batch)
    teachers = dict.fromkeys(term.teacher for term in weights if term.teacher)
    teacher_trees = {teacher: trees(teacher.context) for teacher in teachers}
    return Work(tuple(weights), batches, teacher_trees, len(live), sizes, dealt)
