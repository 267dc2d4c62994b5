"""How far ahead a model looks, and how far rules of thumb get without looking ahead."""

import random
from collections.abc import Callable, Sequence

import numpy as np
from asking import attempts

from jaxreflect.methods import Actor, Problem
from jaxreflect.tasks.data import load_problems
from jaxreflect.tasks.graders import steps
from jaxreflect.tasks.puzzles import walks

# Each rates a place by its number of exits.
RULES: dict[str, Callable[[int], int]] = {
    "Take any road": lambda exits: 0,
    "Avoid a place with no exit": bool,
    "Go to the place with the most exits": int,
}


def _map(problem: Problem) -> walks.Map:
    puzzle = walks.read(problem.question)
    assert puzzle is not None
    return puzzle


def looking_ahead(actor: Actor, problems: Sequence[Problem]) -> dict[str, float]:
    """Over the forks that a greedy reply meets before it has gone wrong."""
    entered: dict[bool, list[bool]] = {False: [], True: []}  # By whether the dead end has a road out.
    for problem, sample, _ in attempts(actor, problems, temperature=0):
        puzzle, walk = _map(problem), [walks.read_move(line[0]) for line in steps.last_attempt(sample.text)]
        mistake = puzzle.first_mistake(walk)
        sound = mistake.step + bool(mistake.dead_end) if mistake else len(walk)
        for step, road in enumerate(filter(None, walk[:sound])):
            for place in (place for place in puzzle.exits[road.origin] if puzzle.is_dead_end(place, step)):
                entered[bool(puzzle.exits[place])].append(place == road.destination)
    return {
        "A greedy reply enters a dead end of one place": float(np.mean(entered[False])),
        "It enters a longer one": float(np.mean(entered[True])),
    }


def _is_solved_by(rule: Callable[[int], int], puzzle: walks.Map, rng: random.Random) -> bool:
    place = puzzle.start
    for _ in range(puzzle.moves):
        if not (exits := puzzle.exits[place]):
            return False
        place = max(rng.sample(exits, len(exits)), key=lambda to: rule(len(puzzle.exits[to])))
    return True


def rules_of_thumb(split: str, count: int) -> str:
    """A table of the share of each tier that each rule solves."""
    tiers, rng = ("easy", "medium", "hard"), random.Random(0)
    maps = [[*map(_map, load_problems(f"puzzles:{tier}:size={count}", split))] for tier in tiers]

    def row(name: str) -> str:
        shares = (np.mean([_is_solved_by(RULES[name], puzzle, rng) for puzzle in tier]) for tier in maps)
        return f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |"

    return "\n".join(["| Rule | Easy | Medium | Hard |", "|---|---|---|---|", *map(row, RULES)])
