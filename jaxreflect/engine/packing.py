"""Ragged token sequences to trees of a few fixed shapes.

A micro-batch has one *pack* for each data shard. A pack holds its completions and, once each, the prompts
that they continue, so that no shard needs another's keys. A prefix that all prompts share is a level of its
own. The last token of a context is fed with the completion: all logits then come from the last level.
"""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from jaxreflect.model.attention import Level, Tree
from jaxreflect.model.tokenizer import Tokens

T = TypeVar("T")
Packs = Sequence[Sequence[int]]  # For each shard, the indices of its rows.

_MIN_SHARED_PREFIX = 16  # A shorter one saves less than its padding costs.


def power_of_two(count: int) -> int:
    return 1 << (max(count, 1) - 1).bit_length()


def length_bucket(length: int) -> int:
    """The next of 8, 16, 24, 32, 48, 64, 96, 128, 192..."""
    whole = max(power_of_two(length), 8)
    return whole * 3 // 4 if 16 < length <= whole * 3 // 4 else whole


def chunks(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def deal(indices: Sequence[int], size: int, shards: int) -> list[Packs]:
    """Splits `indices` into batches of `shards` packs, each of at most `size`."""
    return [[*packs, *[()] * (shards - len(packs))] for packs in chunks(chunks(indices, size), shards)]


def pack_size(count: int, limit: int, shards: int) -> int:
    """How many of `count` sequences one pack gets."""
    return min(limit, power_of_two(-(-count // shards)))


def by_context(indices: Iterable[int], contexts: Sequence[Tokens]) -> list[int]:
    """`indices` with equal contexts side by side, otherwise in order."""
    groups: dict[Tokens, list[int]] = {}
    for index in indices:
        groups.setdefault(contexts[index], []).append(index)
    return [index for group in groups.values() for index in group]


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
    """How the contexts of one call are split and padded. All its batches share it, and so one compile."""

    prefix: Tokens
    length: int

    @classmethod
    def of(cls, contexts: Iterable[Tokens]) -> "PromptLayout":
        bodies = list({context[:-1] for context in contexts})
        prefix: Any = os.path.commonprefix(bodies)  # type: ignore[arg-type]  # noqa: RUF071
        if len(bodies) == 1 or len(prefix) < _MIN_SHARED_PREFIX:
            prefix = ()
        return cls(prefix, length_bucket(max(map(len, bodies)) - len(prefix)))

    def tree(self, packs: Sequence[Sequence[Tokens]], count: int) -> Tree:
        """The levels that hold up to `count` contexts in each pack, without their last tokens."""
        rest = [[context[len(self.prefix) : -1] for context in pack] for pack in packs]
        prompts = _level(rest, (count, self.length))
        if not self.prefix:
            return (prompts,)
        return _level([[self.prefix]] * len(packs), (1, length_bucket(len(self.prefix)))), prompts


def most_prompts(contexts: Sequence[Tokens], batches: Sequence[Packs]) -> int:
    """How many different contexts a pack must have room for."""
    return power_of_two(max(len({contexts[i] for i in pack}) for packs in batches for pack in packs))


def completion_tree(
    contexts: Sequence[Tokens], tokens: Sequence[Tokens], packs: Packs, layout: PromptLayout, prompts: int, size: int
) -> Tree:
    """The tree whose last level `[B, size, T]` predicts the `tokens` of the rows in `packs`."""
    distinct = [list(dict.fromkeys(contexts[i] for i in pack)) for pack in packs]
    inputs = [[(contexts[i][-1], *tokens[i][:-1]) for i in pack] for pack in packs]
    parent = [[own.index(contexts[i]) for i in pack] for pack, own in zip(packs, distinct, strict=True)]
    length = length_bucket(max(len(sequence) for pack in inputs for sequence in pack))
    return *layout.tree(distinct, prompts), _level(inputs, (size, length), parent)
