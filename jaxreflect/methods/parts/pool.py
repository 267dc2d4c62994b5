"""A bounded pool of problems that were made during the run. It is a list in the method's state."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.methods.parts import draws
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem
from jaxreflect.tasks.problem import Origin, can_grade

Entry = dict[str, Any]  # A problem in a form that a checkpoint can hold, beside whatever a method notes of it.


@dataclasses.dataclass(frozen=True)
class PoolOptions:
    """The pool of problems that are made during the run."""

    pool_size: int = option(2000, "The most problems in the pool. The oldest make way for new ones.", low=1)


def entry(problem: Problem, **notes: Any) -> Entry:
    known = {"id": problem.id, "answer": problem.answer, "verifier": problem.verifier}
    setting = {"messages": [*map(dict, problem.messages)], "tools": [*map(dict, problem.tools)]}
    return {**known, **setting, "source": problem.origin and problem.origin.name, **notes}


def problem_of(entry: Entry) -> Problem:
    setting = {
        "tools": entry["tools"],
        "verifier": entry["verifier"],
        "origin": entry["source"] and Origin(entry["source"]),
    }
    return Problem(entry["id"], entry["messages"], entry["answer"], columns=entry.get("columns", {}), **setting)


def with_added(pool: Sequence[Entry], entries: Iterable[Entry], options: PoolOptions) -> list[Entry]:
    """A problem that is in the pool already keeps its first entry."""
    by_prompt: dict[str, Entry] = {}
    for each in (*pool, *entries):
        by_prompt.setdefault(repr(each["messages"]), each)
    return list(by_prompt.values())[-options.pool_size :]


def draw(actor: Actor, pool: Sequence[Entry], count: int) -> list[Problem]:
    """Up to `count` different ones, all equally likely."""
    return [problem_of(entry) for entry in draws.shuffled(actor.rng(), pool, count)]


def mixed(actor: Actor, problems: Sequence[Problem], pool: Sequence[Entry], share: float) -> list[Problem]:
    """The step's problems, with up to that share of them replaced from the pool."""
    drawn = draw(actor, pool, round(share * len(problems)))
    actor.note("pool/size", len(pool))
    actor.note("pool/share", len(drawn) / len(problems))
    return [*problems[: len(problems) - len(drawn)], *drawn]


def require_unlabelled(actor: Actor, problem: Problem, advice: str) -> None:
    """Raises a UserError unless the verifier can grade such a problem without its answer and its columns."""
    if not can_grade(actor.verifier, problem_of(entry(problem, answer=None))):
        raise UserError(f"A rewritten problem has no answer and no columns, and this verifier needs them. {advice}")
