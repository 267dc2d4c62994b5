"""Controls: a built-in method that is spoilt in one way. `controls.py:shuffled_sirlc` names one."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxreflect.methods import Actor, Collected, Group, Method, Problem, Row
from jaxreflect.methods.registry import METHODS
from jaxreflect.methods.replay.arpo import ARPO
from jaxreflect.methods.self_play.sws import SwS
from jaxreflect.tasks import hindsight


def swapped(actor: Actor, rows: Sequence[Row]) -> list[Row]:
    """Each pair prefers its other reply."""
    return [
        row.replace(extras={**row.extras, "side": -row.extras["side"]}) if "side" in row.extras else row for row in rows
    ]


def shuffled(actor: Actor, rows: Sequence[Row]) -> list[Row]:
    """Each trained row gets the mean advantage of another in its group, or with a critic in the whole batch."""
    rng, places, spoilt = actor.rng(), dict[Any, list[int]](), list(rows)
    for place, row in enumerate(rows):
        if row.covered.any():
            places.setdefault((row.role, None if "values" in row.notes else row.group), []).append(place)
    for group in places.values():
        for place, donor in zip(group, rng.permutation(group), strict=True):
            given = rows[donor].spread(rows[donor].advantages)[rows[donor].covered]
            spoilt[place] = rows[place].replace(advantages=float(given.mean()))
    return spoilt


def _only(role: str) -> Callable[[Actor, Sequence[Row]], list[Row]]:
    return lambda actor, rows: [row if row.role == role else row.untrained() for row in rows]


_SPOILERS = {
    "swapped": swapped,
    "shuffled": shuffled,
    "mixed": lambda actor, rows: shuffled(actor, [row.replace(group=0) for row in rows]),  # Over the whole batch.
    "frozen": lambda actor, rows: [row.untrained() for row in rows],
    "unfiltered": lambda actor, rows: [row.replace(mask=row.role == "retry") for row in rows],
    **{f"only_{role}": _only(role) for role in ("proposal", "verdict", "reflection", "forecast", "spy", "civilian")},
}


def _control(spoiler: str, name: str) -> type[Method]:
    def collect(self: Method, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        collected = METHODS[name].collect(self, actor, problems, state)
        return dataclasses.replace(collected, rows=_SPOILERS[spoiler](actor, collected.rows))

    return type(f"{spoiler}_{name}", (METHODS[name],), {"collect": collect, "__module__": __name__})


class undiscerning_sws(SwS):
    def _is_weak(self, seen: Mapping[str, Any]) -> bool:
        return True


class storeless_arpo(ARPO):
    def judge(self, actor: Actor, problems: Sequence[Problem], sizes: Sequence[int], state: Any) -> list[Group]:
        return super().judge(actor, problems, sizes, {})


def same_goal(problem: Problem, reply: str) -> list[tuple[Problem, str]]:
    """For `her`: each reply is cut down as usual, and its problem is left as it was."""
    return [(problem, cut) for _, cut in hindsight.reached(problem, reply)]


globals().update({f"{spoiler}_{name}": _control(spoiler, name) for spoiler in _SPOILERS for name in METHODS})
