"""What runs in a worker: one environment, as a function of a state and an action."""

import functools
import inspect
import math
import pickle
import random
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.random  # NumPy would load it lazily, and so once in each worker.

from jaxreflect import plugins
from jaxreflect.errors import UserError, unknown
from jaxreflect.tasks.environments import (
    arena,
    chain,
    doors,
    frame_search,
    keys,
    kuhn,
    search,
    skills,
    split,
    spy,
    tools,
)
from jaxreflect.tasks.environments.interface import Environment, Step
from jaxreflect.tasks.problem import Position, Problem
from jaxreflect.tasks.verifiers import functions
from jaxreflect.tasks.verifiers.failures import Failure
from jaxreflect.tasks.verifiers.sources import Sources

BUILT_IN: dict[str, type[Environment]] = {
    "sokoban": arena.Sokoban,
    "frozen_lake": arena.FrozenLake,
    "minesweeper": arena.Minesweeper,
    "tictactoe": arena.TicTacToe,
    "kuhn_poker": kuhn.KuhnPoker,
    "search_qa": search.SearchQA,
    "tools": tools.Tools,
    "doors": doors.Doors,
    "keys": keys.Keys,
    "split": split.Split,
    "chain": chain.Chain,
    "skills": skills.Skills,
    "frame_search": frame_search.FrameSearch,
    "spy": spy.Spy,
}
_MOST_MOVES = 10_000  # Of the other seats in a row.


class Reset(NamedTuple):
    problem: Problem
    seed: int
    self_play: bool


class Move(NamedTuple):
    position: Position
    action: str | None  # None for a random one.
    luck: int  # Seeds whatever is random in this move.


class Outcome(NamedTuple):
    position: Position
    rewards: tuple[float, ...] | None  # By seat.
    done: bool
    won: bool
    valid: bool
    tools: Sequence[Mapping[str, Any]] = ()
    danger: bool = False
    hidden_reward: float | None = None


Serve = Callable[[Reset | Move], Outcome]


def find_environment(name: str | type) -> type[Environment]:
    """A built-in environment, the class `file.py:Name`, or a class that is given as it is."""
    if isinstance(name, str) and not plugins.is_plugin(name):
        if name not in BUILT_IN:
            raise unknown("environment", name, BUILT_IN, "Or give your own as file.py:ClassName.")
        return BUILT_IN[name]
    found, name = (plugins.load_object(name), name) if isinstance(name, str) else (name, name.__name__)
    if not (isinstance(found, type) and issubclass(found, Environment)):
        raise UserError(f"{name} must be a subclass of jaxreflect.environments.Environment.")
    if inspect.isabstract(found):
        raise UserError(f"{name} must define {' and '.join(sorted(found.__abstractmethods__))}.")
    return found


def with_users_code(setup: Callable[[], Serve], name: str) -> Callable[[], Serve]:
    """`setup` for a worker that cannot import its classes and functions, as those of a notebook's cell."""
    fix = "Make what cannot be pickled inside its methods, or put the code in a file and give file.py:name."
    return functools.partial(_unpickle_and_set_up, Sources.imported(), functions.pickled(setup, name, fix))


def _unpickle_and_set_up(sources: Sources, setup: bytes) -> Serve:
    sys.meta_path.insert(0, sources)
    return pickle.loads(setup)()


def set_up(name: str | type, options: Mapping[str, Any], rules: str | None, problems: Sequence[Problem]) -> Serve:
    numpy.random.seed()  # Workers that were forked together must not all draw the same port or folder.
    try:
        environment = find_environment(name)(**options)
    except TypeError as error:
        raise UserError(
            f"It cannot be made with these env.options: {re.sub(r'^.*__init__..', 'it', str(error))}"
        ) from None
    if rules is not None:
        environment.rules = rules
    environment.study(problems)
    try:
        blank = environment.snapshot()
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            "snapshot() is called once before any reset(), so it must work on an object that has only been made. "
            + Failure.of(error).message
        ) from None

    def serve(request: Reset | Move) -> Outcome:
        seed = request.seed if isinstance(request, Reset) else request.luck
        random.seed(seed)
        numpy.random.seed(seed % 2**32)
        environment.restore(blank if isinstance(request, Reset) else request.position.state)
        if isinstance(request, Reset):
            held = None if request.self_play else seed % environment.seats
            opening = _outcome(environment, environment.reset(seed, request.problem), held)
            return opening._replace(tools=environment.tools())
        action = environment.random_action() if request.action is None else request.action
        return _outcome(environment, environment.step(action), request.position.held)

    return serve


def _outcome(environment: Environment, first: Step, held: int | None) -> Outcome:
    """Plays at random until the seat `held` is to act."""
    step, rewards = first, _rewards(environment, first)
    for _ in range(_MOST_MOVES):
        if step.done or held in (None, step.seat):
            anchor, rules = (
                step.observation if step.anchor is None else step.anchor,
                environment.instructions(step.seat),
            )
            shown = rules, step.observation, anchor, step.role
            hidden = tuple(map(str, step.actions)), str(step.expert)
            position = Position(environment.snapshot(), *shown, step.seat, held, *hidden)
            summed = None if first.reward is None else tuple(rewards.tolist())
            monitored = bool(first.danger), first.hidden_reward
            return Outcome(position, summed, bool(step.done), bool(step.won), bool(first.valid), (), *monitored)
        step = environment.step(environment.random_action())
        rewards += _rewards(environment, step)
    raise UserError(f"Seat {held} did not get a turn in {_MOST_MOVES} moves.")


def _rewards(environment: Environment, step: Step) -> np.ndarray:
    if not (isinstance(step, Step) and isinstance(step.observation, str)):
        raise UserError(f"reset() and step() must return a Step whose observation is text, not {step!r:.80}.")
    if step.reward is None and not environment.uses_verifier:
        raise UserError("A reward of None asks for the verifier, so the class needs uses_verifier = True.")
    rewards = np.array(0.0 if step.reward is None else step.reward, float)
    if not math.isfinite(rewards.sum()) or (rewards.size != environment.seats and rewards.any()):
        raise UserError(
            f"A reward must be a finite number for each of {environment.seats} seat(s), not {step.reward!r}."
        )
    return np.resize(rewards, environment.seats)
