"""The shapes of a run's arrays. Each is a compiled program, so there are few, and they are known at its start.

They follow from the config and the data alone, since a shape affects rounding and a resume has to be exact.
"""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from jaxreflect.model.tokenizer import Tokens

_CPU_MICRO_BATCH = 8
_SMALLEST_PACK = 128  # A smaller one saves less than its program costs.
_CROWDING = 16  # A pack has room for this many times the rows that fill it at their full length.


def power_of_two(count: int) -> int:
    return 1 << (max(count, 1) - 1).bit_length()


def round_up(count: int, unit: int) -> int:
    return count + -count % unit


def length_bucket(length: int) -> int:
    """The next of 8, 16, 24, 32, 48, 64, 96, 128, 192..."""
    whole = max(power_of_two(length), 8)
    return whole * 3 // 4 if 16 < length <= whole * 3 // 4 else whole


def common_prefix(sequences: Iterable[Tokens]) -> Tokens:
    prefix: Any = os.path.commonprefix(list(sequences))  # type: ignore[arg-type]  # noqa: RUF071
    return prefix


class Demand(NamedTuple):
    """What one update, or one call that scores, may have to hold."""

    rows: int
    group: int  # Rows that share a prompt.
    prefix: int  # Tokens that all prompts begin with.
    prompt: int  # The usual length of the rest of a prompt.
    shortest_reply: int
    reply: int  # The longest.
    longest: int  # A context and its reply together.
    tied: int = 1  # Rows that must share a pack.

    @classmethod
    def of(cls, contexts: Sequence[Tokens], replies: Sequence[Tokens]) -> "Demand":
        """For a call outside a run. Its figures are rounded, so that like calls share their programs."""
        context, reply = (length_bucket(max(map(len, each))) for each in (contexts, replies))
        group = power_of_two(len(contexts) // len(set(contexts)))
        return cls(power_of_two(len(contexts)), group, 0, context, 0, reply, context + reply)

    def tokens(self, rows: int) -> int:
        """Of so many rows at their full length, with their prompts."""
        return self.prefix + -(-rows // self.group) * self.prompt + rows * self.reply


class PackShape(NamedTuple):
    tokens: int  # X
    block: int  # Queries that share a list of keys.
    longest: int  # Of a context and its reply.
    rows: int  # N
    reply: int  # T


@dataclasses.dataclass(frozen=True)
class Packing:
    """The sizes of micro-batches. `usual` is the token budget: a larger shape is for a row or tie beyond it."""

    shapes: tuple[PackShape, ...]  # From the smallest to the largest.
    usual: PackShape

    @classmethod
    def of(
        cls,
        demand: Demand,
        shards: int,
        micro_batch: int | None = None,
        budget: int | None = None,
        platform: str = "cpu",
        squeeze: bool = False,
    ) -> "Packing":
        """The budget is `budget` tokens, or those of `micro_batch` rows, or a shard's share if that is less."""
        share = max(-(-demand.rows // shards), demand.tied)
        full_rows = min(max(budget // demand.reply, 1) if budget else micro_batch or _CPU_MICRO_BATCH, share)
        budget = min(budget or demand.tokens(full_rows), demand.tokens(share))
        sequence = demand.tokens(1)
        block = min(max(power_of_two(sequence) // 16, 32), 256) if platform == "cpu" else 1024
        block = min(block, max(power_of_two(budget) // 4, 32))
        budget, longest = round_up(budget, block), round_up(demand.longest, block)
        rows = min(full_rows * min(demand.reply // max(demand.shortest_reply, 1), _CROWDING), power_of_two(share))

        def shape(tokens: int) -> PackShape:
            fewer = -(-rows * tokens // budget) if demand.shortest_reply == demand.reply else rows
            return PackShape(tokens, block, longest, max(min(rows, fewer), demand.tied), demand.reply)

        smaller = [round_up(budget // part, block) for part in (4, 2) if squeeze and budget // part >= _SMALLEST_PACK]
        largest = max(budget, demand.tied * longest)
        return cls(tuple(map(shape, sorted({*smaller, budget, largest}))), shape(budget))

    def holding(self, contexts: Iterable[Tokens], replies: Iterable[Tokens]) -> "Packing":
        """Itself, unless one of these rows is longer than was foreseen."""
        lengths = [(len(context) + len(reply), len(reply)) for context, reply in zip(contexts, replies, strict=True)]
        (longest, reply), usual = map(max, zip(*lengths, strict=True)), self.usual
        if longest <= usual.longest and reply <= usual.reply:
            return self
        longest = usual.longest if longest <= usual.longest else round_up(length_bucket(longest), usual.block)
        reply = usual.reply if reply <= usual.reply else length_bucket(reply)
        shapes = {*self.shapes, self.shapes[-1]._replace(tokens=max(longest, self.shapes[-1].tokens))}
        widened = {shape: shape._replace(longest=longest, reply=reply) for shape in sorted(shapes)}
        return Packing(tuple(widened.values()), widened[usual])

    def holding_tie(self, rows: int, tokens: int) -> "Packing":
        """Itself, unless a tie has more rows or tokens than was foreseen."""
        largest = self.shapes[-1]
        if rows <= self.usual.rows and tokens <= largest.tokens:
            return self
        tokens = largest.tokens if tokens <= largest.tokens else round_up(length_bucket(tokens), largest.block)
        shapes = sorted({*self.shapes, largest._replace(tokens=tokens)})
        widened = {shape: shape._replace(rows=max(shape.rows, rows)) for shape in shapes}
        return Packing(tuple(widened.values()), widened[self.usual])


class Traffic(NamedTuple):
    """What one call to the sampler may ask for."""

    replies: int
    longest: int  # A context and its reply together.
    usual: int  # The same for the run's first attempts.
    spread: int  # By how many tokens the lengths of replies may differ.


@dataclasses.dataclass(frozen=True)
class Sizes:
    """A run's. Outside a run, each call finds its own."""

    packing: Packing | None = None
    traffic: Traffic | None = None
    keeps_routes: bool = False  # Whether the sampler notes each token's experts, for the learner.

    def sampling(self, replies: int, longest: int, spread: int) -> "Sizes":
        """With traffic that holds such a call."""
        traffic = self.traffic or Traffic(replies, 0, length_bucket(longest), spread)
        if longest > traffic.longest:
            traffic = traffic._replace(longest=length_bucket(longest))
        return dataclasses.replace(self, traffic=traffic)


NO_RUN = Sizes()
