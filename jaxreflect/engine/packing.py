"""Ragged token sequences to packs of a fixed number of tokens.

A micro-batch has one pack for each data shard. A pack holds its replies and, once each, the beginnings that their
contexts share, so that no shard needs another's keys. The last token of a context is fed with the reply, so each
token of a reply is predicted at a place of its own.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxreflect.engine.sizes import Packing, PackShape, common_prefix
from jaxreflect.model.attention import Pack
from jaxreflect.model.tokenizer import Tokens

T = TypeVar("T")
Sequences = Mapping[int, tuple[Tokens, Tokens]]  # A context and its reply, by the index of their row.
Unit = tuple[int, ...]  # The rows of a tie, or one row that has none.
Ties = Mapping[int, Unit]  # By each of its rows.

NO_TIES: Ties = {}


def chunks(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


class Span(NamedTuple):
    """Where a row's reply is predicted."""

    shard: int
    tokens: slice


class Packed(NamedTuple):
    """A micro-batch's tokens, and where its rows are."""

    pack: Pack
    places: np.ndarray  # [B, N, T]: each row's places in its pack, and then X.
    spans: dict[int, Span]

    def spread(self, values: Any, dtype: Any, fill: float = 0) -> np.ndarray:
        """`[B, X]` from each row's value or values, by its index."""
        array = np.full(self.pack.tokens.shape, fill, dtype)
        for row, span in self.spans.items():
            array[span] = values[row]
        return array

    def targets(self, tokens: Any) -> np.ndarray:
        """`[B, X]` from each row's tokens. An image in an episode is never predicted, so any id will do for it."""
        return np.maximum(self.spread(tokens, np.int64), 0).astype(np.int32)


@dataclasses.dataclass
class _Bin:
    """Rows in the order of their contexts, so that each shares the most with the one before."""

    rows: list[int] = dataclasses.field(default_factory=list)
    tokens: int = 0
    last: Tokens = ()  # The last row's context, without its last token.

    def add(self, unit: Unit, sequences: Sequences, shape: PackShape) -> bool:
        """False if the unit does not fit whole."""
        if len(self.rows) + len(unit) > shape.rows or self.tokens + len(sequences[unit[0]][1]) > shape.tokens:
            return False
        tokens = self.tokens + _length(unit, sequences, self.last)
        if tokens > shape.tokens:
            return False
        self.rows += unit
        self.tokens, self.last = tokens, sequences[unit[-1]][0][:-1]
        return True


def _shared(first: Tokens, second: Tokens) -> int:
    return len(first) if first == second else len(common_prefix([first, second]))


def _length(unit: Unit, sequences: Sequences, last: Tokens = ()) -> int:
    """The tokens that the unit adds to a pack whose last context is `last`."""
    tokens = 0
    for context, reply in (sequences[row] for row in unit):
        tokens += len(context) - 1 - _shared(last, last := context[:-1]) + len(reply)
    return tokens


def _fill(units: Iterable[Unit], sequences: Sequences, shape: PackShape) -> list[_Bin]:
    """Each unit goes into the first bin with room."""
    bins: list[_Bin] = []
    for unit in sorted(units, key=lambda unit: (sequences[unit[0]][0], -len(sequences[unit[0]][1]), unit)):
        if not any(held.add(unit, sequences, shape) for held in bins):
            bins.append(_Bin())
            added = bins[-1].add(unit, sequences, shape)
            assert added
    return bins


def pack(sequences: Sequences, packing: Packing, shards: int, ties: Ties = NO_TIES) -> list[Packed]:
    """Micro-batches of the token budget, each in the smallest shape that holds its rows. A tie stays in one pack."""
    unit_of = {row: ties.get(row, (row,)) for row in sequences}
    lengths = {unit: _length(unit, sequences) for unit in unit_of.values()}
    packing = packing.holding(*zip(*sequences.values(), strict=True))
    packing = packing.holding_tie(max(map(len, lengths)), max(lengths.values()))
    batches = []
    for long, shape in ((True, packing.shapes[-1]), (False, packing.usual)):
        bins = _fill((unit for unit in lengths if (lengths[unit] > packing.usual.tokens) == long), sequences, shape)
        for dealt in chunks(bins, shards):
            units = {unit_of[row] for held in dealt for row in held.rows}
            longest, widest = max(lengths[unit] for unit in units), max(map(len, units))
            roomy = (it for it in packing.shapes if longest <= it.tokens < shape.tokens and widest <= it.rows)
            fitting = ((again, it) for it in roomy if len(again := _fill(units, sequences, it)) <= shards)
            chosen, size = next(fitting, (dealt, shape))
            batches.append(lay_out(_rows_of(chosen), sequences, size, shards))
    return batches


def _rows_of(bins: Iterable[_Bin]) -> list[list[int]]:
    return [held.rows for held in bins]


def pack_beside(student: Packed, sequences: Sequences, packing: Packing) -> list[tuple[Pack, np.ndarray]]:
    """A teacher's packs for some of the student's rows, each on the student's shard.

    With each comes `[B, X]`: for each of the student's places, the teacher's place for the same token, if it has one.
    """
    if not sequences:
        return []
    packing, shards = packing.holding(*zip(*sequences.values(), strict=True)), len(student.places)
    by_shard = ([(row,) for row in sequences if student.spans[row].shard == shard] for shard in range(shards))
    bins = [_fill(rows, sequences, packing.shapes[-1]) for rows in by_shard]
    passes = []
    for index in range(max(map(len, bins))):
        dealt = [each[index] if index < len(each) else _Bin() for each in bins]
        tokens, rows = max(held.tokens for held in dealt), max(len(held.rows) for held in dealt)
        shape = next(shape for shape in packing.shapes if shape.tokens >= tokens and shape.rows >= rows)
        packed = lay_out(_rows_of(dealt), sequences, shape, shards)
        sources = np.full(student.pack.tokens.shape, shape.tokens, np.int32)
        for row, span in packed.spans.items():
            sources[student.spans[row]] = np.arange(span.tokens.start, span.tokens.stop)
        passes.append((packed.pack, sources))
    return passes


def lay_out(bins: Sequence[Sequence[int]], sequences: Sequences, shape: PackShape, shards: int) -> Packed:
    """The arrays for these rows of each shard. A token of padding sees only itself."""
    size, starts = shape.tokens, range(0, shape.tokens, shape.block)
    tokens, positions = np.zeros((shards, size), np.int64), np.zeros((shards, size), np.int32)  # Images have long ids.
    ends = np.tile(np.arange(1, size + 1, dtype=np.int32), (shards, 1))
    ancestors = np.full((shards, len(starts), min(shape.longest, size)), size, np.int32)
    places, spans = np.full((shards, shape.rows, shape.reply), size, np.int32), {}
    for shard, rows in enumerate(bins):
        path, used = np.zeros(0, int), 0  # The places of the last row's context.
        last: Tokens = ()
        for slot, row in enumerate(rows):
            context, reply = sequences[row]
            shared = _shared(last, context[:-1])
            new = (context + reply)[shared:-1]
            at = np.arange(used, used := used + len(new))
            tokens[shard, at], positions[shard, at] = new, shared + np.arange(len(new))
            path, last = np.concatenate([path[:shared], at]), context[:-1]
            ends[shard, path] = used
            places[shard, slot, : len(reply)] = path[len(last) :]
            spans[row] = Span(shard, slice(used - len(reply), used))
        for block, start in enumerate(starts):
            found = np.flatnonzero(ends[shard, :start] > start)[::-1]
            ancestors[shard, block, : len(found)] = found
    return Packed(Pack(tokens, positions, ends, ancestors), places, spans)
