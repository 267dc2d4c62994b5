"""The goals that a failed reply did reach, in the built-in tasks that have goals."""

import dataclasses
import itertools
import re

from jaxreflect.tasks.graders import countdown, steps
from jaxreflect.tasks.graders.sandbox import SandboxConfig
from jaxreflect.tasks.problem import Countdown, Problem
from jaxreflect.tasks.puzzles import walks


def has_goals(problem: Problem) -> bool:
    return isinstance(problem.target, Countdown) or walks.read(problem.question) is not None


def reached(problem: Problem, reply: str) -> list[tuple[Problem, str]]:
    """For each such goal, the problem that asks for it, and the reply cut down to what reaches it."""
    if isinstance(problem.target, Countdown):
        return _in_countdown(problem, problem.target, reply)
    puzzle, found = walks.read(problem.question), list[tuple[Problem, str]]()
    moves = [walks.read_move(line[0]) for line in steps.last_attempt(reply)]
    walk = [move for move in itertools.takewhile(bool, moves) if move]
    for count in range(1, min(len(walk), puzzle.moves - 1) + 1) if puzzle else ():
        assert puzzle is not None
        if (shorter := dataclasses.replace(puzzle, moves=count)).first_mistake(walk[:count]) is None:
            found.append(
                (_asking(problem, shorter.question()), walks.written(walk[:count], walk[count - 1].destination))
            )
    return found


def _in_countdown(problem: Problem, puzzle: Countdown, reply: str) -> list[tuple[Problem, str]]:
    """The reasoning is dropped, since it speaks of the old target."""
    verdict = countdown.grade(reply, problem, SandboxConfig())
    value = re.search(r" is (\d+), not ", verdict.feedback)
    if not value or puzzle.target in puzzle.numbers:  # Then the question's mention of the target is not known.
        return []
    question, count = re.subn(rf"(?<!\d){puzzle.target}(?!\d)", value[1], problem.question)
    relabelled = dataclasses.replace(_asking(problem, question), target=Countdown(puzzle.numbers, int(value[1])))
    return [(relabelled, f"<answer>{verdict.answer}</answer>")] if count else []


def _asking(problem: Problem, question: str) -> Problem:
    *earlier, last = problem.messages
    return dataclasses.replace(problem, prompt=[*earlier, {**last, "content": question}], answer=None, solution=None)
