"""Rows that are paid by later outcomes. Each waits in the state, with the probabilities that it was sampled with."""

from collections.abc import Container, Iterable
from typing import NamedTuple

from jaxreflect.methods.base import State
from jaxreflect.methods.parts import stored_rows
from jaxreflect.rollout import Actor, Row

_HELD, _OWED = "held", "owed"  # By name: each row with the times that it was settled, and its payments since.


class Settled(NamedTuple):
    row: Row  # Its reward is the mean of its payments.
    times: int  # How often it was settled before.


def hold(actor: Actor, state: State, name: str, row: Row) -> None:
    state.setdefault(_HELD, {})[name] = stored_rows.stored(row, actor.step), 0


def pay(state: State, name: str, amounts: Iterable[float]) -> None:
    """A name that is not held gets nothing."""
    owed = state.setdefault(_OWED, {})
    if name in state.get(_HELD, ()) and (payments := [*owed.get(name, ()), *amounts]):
        owed[name] = payments


def settle(state: State, count: int) -> list[Settled]:
    """The `count` rows that have waited longest with a payment, or none until there are that many. They stay held."""
    owed, held, settled = state.get(_OWED, {}), state.get(_HELD, {}), []
    for name in list(owed)[:count] if len(owed) >= count else ():
        payments, (fields, times) = owed.pop(name), held[name]
        held[name] = fields, times + 1
        row = stored_rows.replayed(fields, group=name, reward=sum(payments) / len(payments))
        settled.append(Settled(row, times))
    return settled


def release(state: State, kept: Container[str]) -> None:
    """Drops the other rows, unless they are still owed something."""
    held, owed = state.get(_HELD, {}), state.get(_OWED, {})
    for name in [name for name in held if name not in kept and name not in owed]:
        del held[name]
