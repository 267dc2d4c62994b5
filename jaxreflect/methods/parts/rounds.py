"""Rounds of attempts at a problem. Each starts afresh, with only a note that is carried over from those before."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxreflect.rollout import Actor, Graded, hints


class Carried(NamedTuple):
    written: str  # What was written after a round.
    note: str  # What the next round is shown.


class Round(NamedTuple):
    attempt: Graded
    carried: Carried = Carried("", "")  # From the round before.


Carry = Callable[[Sequence[Sequence[Round]]], Sequence[Carried]]  # From each trial's rounds so far.


def play(
    actor: Actor, first: Sequence[Graded], count: int, carry: Carry, is_over: Callable[[Graded], bool] = lambda _: False
) -> list[list[Round]]:
    """The rounds of each trial: its first attempt, and more until it has `count` or one `is_over`."""
    trials = [[Round(attempt)] for attempt in first]
    for number in range(1, count):
        if not (live := [trial for trial in trials if len(trial) == number and not is_over(trial[-1].attempt)]):
            break
        carried, last = carry(live), [trial[-1].attempt for trial in live]
        problems, samples = [attempt.problem for attempt in last], [attempt.sample for attempt in last]
        groups = actor.attempt(problems, 1, notes=[it.note for it in carried], after=samples)
        for trial, given, group in zip(live, carried, groups, strict=True):
            trial.extend(Round(attempt, given) for attempt in group.members)
    return trials


def as_shown(played: Round) -> Graded:
    """Its attempt, with the note in its problem."""
    attempt, (_, note) = played
    return attempt._replace(problem=hints.with_note(attempt.problem, note)) if note else attempt


def outcomes(trials: Sequence[Sequence[Round]], count: int) -> list[Sequence[Graded]]:
    """What each trial would end as with at most 1, 2, ... `count` rounds."""
    return [[trial[:most][-1].attempt for trial in trials] for most in range(1, count + 1)]
