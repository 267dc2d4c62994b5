"""Ragged token sequences to trees of a few fixed shapes.

A micro-batch has one *pack* for each data shard. A pack holds its completions and, once each, the prompts
that they continue, so that no shard needs another's keys. A prefix that all prompts share is a level of its
own. The last token of a context is fed with the completion: all logits then come from the last level.
"""

import dataclasses
import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from jaxreflect.engine import squeeze
from jaxreflect.engine.sizes import Sizes, common_prefix, power_of_two
from jaxreflect.model.attention import Level, Tree
from jaxreflect.model.tokenizer import Tokens

T = TypeVar("T")
Packs = Sequence[Sequence[int]]  # For each shard, the indices of its rows.

_SHORTEST_TAIL = 16


def chunks(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def deal(packs: Packs, shards: int) -> list[Packs]:
    """Splits `packs` into batches with one for each shard."""
    return [[*own, *[()] * (shards - len(own))] for own in chunks(packs, shards)]


def pack_size(count: int, limit: int, shards: int) -> int:
    """How many of `count` sequences one pack gets."""
    return min(limit, power_of_two(-(-count // shards)))


def prompts_per_pack(keys: Sequence[Hashable], size: int, may_grow: bool = False) -> int:
    """How many prompts a pack of `size` needs room for, if rows with equal `keys` share one.

    With `may_grow` it is that for a full pack of such rows, so that a gate which passes few makes no new shape.
    """
    distinct = len(set(keys))
    return power_of_two(min(-(-size * distinct // len(keys)), size if may_grow else distinct))


def fill(
    indices: Iterable[int],
    keys: Sequence[Hashable],
    contexts: Sequence[Tokens],
    tokens: Sequence[Tokens],
    shape: tuple[int, int],
) -> Packs:
    """Packs with up to `shape` different keys and rows. Rows of like length come together."""
    prompts, size = shape
    groups: dict[Hashable, list[int]] = {}
    for index in sorted(indices, key=lambda index: -len(tokens[index])):
        groups.setdefault(keys[index], []).append(index)
    pieces = [piece for group in groups.values() for piece in chunks(group, size)]
    pieces.sort(key=lambda piece: -prompts * len(contexts[piece[0]]) - size * len(tokens[piece[0]]))
    packs: list[list[int]] = [[]]
    for index in itertools.chain(*pieces):
        if len(packs[-1]) == size or len({keys[i] for i in (*packs[-1], index)}) > prompts:
            packs.append([])
        packs[-1].append(index)
    return packs


def stack(packs: Sequence[Sequence[Any]], shape: tuple[int, ...], dtype: Any, fill: float = 0) -> np.ndarray:
    """`[B, *shape]` from each pack's scalars (`shape` is `[N]`) or sequences (`[N, T]`)."""
    array = np.full((len(packs), *shape), fill, dtype)
    for shard, pack in enumerate(packs):
        for slot, value in enumerate(pack):
            array[(shard, slot, slice(len(value))) if len(shape) == 2 else (shard, slot)] = value
    return array


def gather(values: Sequence[Any], packs: Packs, shape: tuple[int, ...], dtype: Any, fill: float = 0) -> np.ndarray:
    """`stack` of the values that `packs` point to."""
    return stack([[values[index] for index in pack] for pack in packs], shape, dtype, fill)


def _level(packs: Sequence[Sequence[Tokens]], shape: tuple[int, int], parent: Any = ()) -> Level:
    lengths = [[len(tokens) for tokens in pack] for pack in packs]
    parents = stack(parent or [()] * len(packs), shape[:1], np.int32)
    return Level(stack(packs, shape, np.int32), stack(lengths, shape[:1], np.int32), parents)


@dataclasses.dataclass(frozen=True)
class PromptLayout:
    """How the contexts of one call are split and padded."""

    sizes: Sizes
    prefix: Tokens
    prefix_length: int  # Padded.

    @classmethod
    def of(cls, contexts: Iterable[Tokens], sizes: Sizes) -> "PromptLayout":
        return cls(sizes, *sizes.shared(contexts))

    def length(self, bodies: Iterable[Tokens]) -> int:
        """The padded length of what follows the prefix."""
        return self.sizes.prompt(max(map(len, bodies)) - len(self.prefix))

    def tree(self, packs: Sequence[Sequence[Tokens]], count: int, length: int | None = None) -> Tree:
        """The levels that hold up to `count` bodies in each pack. A body is a context without its last token."""
        length = length or self.length(body for pack in packs for body in pack)
        prompts = _level([[body[len(self.prefix) :] for body in pack] for pack in packs], (count, length))
        if not self.prefix:
            return (prompts,)
        return _level([[self.prefix]] * len(packs), (1, self.prefix_length)), prompts


def completion_trees(
    contexts: Sequence[Tokens],
    tokens: Sequence[Tokens],
    keys: Sequence[Hashable],
    batches: Sequence[Packs],
    layout: PromptLayout,
    shape: tuple[int, int],
) -> list[Tree]:
    """For each batch, the tree whose last level predicts the `tokens` of its rows.

    `shape` is the number of keys and of rows in a pack. Rows with equal keys may differ in their contexts, as when a
    teacher gets a note on each. They then share what they can, and each has a tail of its own, if that is shorter.
    """
    prompts, size = shape
    members: dict[Hashable, set[Tokens]] = {}
    bodies = {i: contexts[i][:-1] for packs in batches for pack in packs for i in pack}
    for index, body in bodies.items():
        members.setdefault(keys[index], set()).add(body)
    shared = {key: common_prefix(own) for key, own in members.items()}
    heads = {index: shared[keys[index]] for index in bodies}
    tail = max(len(bodies[index]) - len(head) for index, head in heads.items())
    if tail:
        tail = power_of_two(max(tail, _SHORTEST_TAIL))
        apart = max(prompts, power_of_two(max(len({bodies[i] for i in pack}) for packs in batches for pack in packs)))
        if apart * layout.length(bodies.values()) <= prompts * layout.length(heads.values()) + size * tail:
            heads, prompts, tail = bodies, apart, 0

    def tree(packs: Packs) -> Tree:
        distinct = [list(dict.fromkeys(heads[i] for i in pack)) for pack in packs]
        parent: Packs = [[own.index(heads[i]) for i in pack] for pack, own in zip(packs, distinct, strict=True)]
        levels = layout.tree(distinct, prompts)
        if tail:
            tails = [[bodies[i][len(heads[i]) :] for i in pack] for pack in packs]
            levels, parent = (*levels, _level(tails, (size, tail), parent)), [range(len(pack)) for pack in packs]
        inputs = [[(contexts[i][-1], *tokens[i][:-1]) for i in pack] for pack in packs]
        length = layout.sizes.reply(max(len(sequence) for pack in inputs for sequence in pack))
        levels = *levels, _level(inputs, (size, length), parent)
        return squeeze.fit(levels) if layout.sizes.squeeze else levels

    return [tree(packs) for packs in batches]
