"""A bounded buffer of rows, from which each step draws those that it trains on."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeVar

from jaxreflect.methods.base import State
from jaxreflect.methods.parts import stored_rows
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Row

T = TypeVar("T")

BUFFER = "buffer"  # The state's key for the stored rows, the oldest first.


@dataclasses.dataclass(frozen=True)
class BufferOptions:
    """The replay buffer of replay=buffer."""

    buffer_size: int = option(4608, "For replay=buffer: the rows that it holds.", low=1)
    reuse: float = option(2.0, "For replay=buffer: the rows that a step draws for each that it samples.", low=0.01)
    success_share: float = option(
        0.0, "For replay=buffer: the share of it that is kept for older right answers.", low=0, high=0.99
    )


def kept_in_buffer(rows: list[T], is_correct: Callable[[T], object], size: int, success_share: float) -> list[T]:
    """Those that stay, the oldest first: the latest ones, and before those only right ones."""
    reserved = round(size * success_share)
    start = max(len(rows) - (size - reserved), 0)
    older = [*filter(is_correct, rows[:start])]
    return older[max(len(older) - reserved, 0) :] + rows[start:]


def draws(sampled: int, options: BufferOptions) -> int:
    """The rows that a step draws, if it samples this many."""
    return max(round(options.reuse * sampled), 1)


def exchange(actor: Actor, rows: Sequence[Row], count: int, state: State, options: BufferOptions) -> list[Row]:
    """Stores the trained ones among `rows`, and draws `count` rows."""
    buffer = state.get(BUFFER, []) + [stored_rows.stored(row, actor.step) for row in rows if row.covered.any()]
    buffer = state[BUFFER] = kept_in_buffer(buffer, stored_rows.is_correct, options.buffer_size, options.success_share)
    drawn = draw(actor, buffer, count)
    actor.note("replay/rows", len(buffer))
    actor.note("replay/age", *(actor.step - stored_rows.sampled_at(entry) for entry in drawn))
    return as_rows(drawn, "drawn")


def draw(actor: Actor, store: Sequence[stored_rows.Stored], count: int) -> list[stored_rows.Stored]:
    """Uniformly and with replacement. An empty store gives none."""
    return [store[index] for index in actor.rng().integers(len(store), size=count).tolist()] if store else []


def as_rows(drawn: Sequence[stored_rows.Stored], label: str) -> list[Row]:
    """Each is a group of its own, which is named by `label` and its place."""
    return [stored_rows.replayed(entry, group=f"{label} {i}") for i, entry in enumerate(drawn)]
