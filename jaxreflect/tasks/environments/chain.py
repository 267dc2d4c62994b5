"""A row of cells, of which one pays. It is small enough for a planner to learn from a few episodes."""

import random

from jaxreflect.errors import UserError
from jaxreflect.tasks.environments.interface import Environment, Step
from jaxreflect.tasks.problem import Problem

_MOVES = {"left": -1, "right": 1, "try": 0}


class Chain(Environment):
    """A level's seed picks the first cell. Any try ends the episode, and only one at `goal` is rewarded."""

    rules = "One cell of a row holds a prize. Reply with left or right to move, or with try to end the game here."

    def __init__(self, cells: int = 8, goal: int = 4) -> None:
        if not 0 <= goal < cells:
            raise UserError(f"The goal must be one of the cells, which are numbered from 0 to {cells - 1}.")
        self.cells, self.goal = cells, goal

    def reset(self, seed: int, problem: Problem) -> Step:
        self.cell = seed % self.cells
        return self._view()

    def step(self, action: str) -> Step:
        move = "".join(action.lower().strip(" .[]\n").split()[-1:])
        if move == "try":
            return Step("The game is over.", float(self.cell == self.goal), done=True, won=self.cell == self.goal)
        self.cell = min(max(self.cell + _MOVES.get(move, 0), 0), self.cells - 1)
        return self._view(valid=move in _MOVES)

    def random_action(self) -> str:
        return random.choice([*_MOVES])

    def _view(self, valid: bool = True) -> Step:
        return Step(f"Cell {self.cell}", valid=valid, actions=[*_MOVES])
