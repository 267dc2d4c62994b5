"""The lab's environment: rooms that are named by a word, each with one door of four that opens."""

import random

from jaxreflect.errors import UserError
from jaxreflect.tasks.environments.interface import Environment, Step
from jaxreflect.tasks.lab import language, prompts
from jaxreflect.tasks.problem import Problem

DOORS = ("oak", "elm", "fig", "ivy")


class Doors(Environment):
    """A word has the same door on every level. Only the way out of the last room is rewarded."""

    rules = "Open a door."

    def __init__(self, rooms: int = 3, words: int = 24, dialect: int = 0) -> None:
        if not 0 < rooms <= words <= len(language.FAMILIAR):
            raise UserError(f"It needs at least as many words as rooms, and has up to {len(language.FAMILIAR)}.")
        self.rooms, self.words, self.dialect = rooms, words, dialect

    def door_of(self, room: str) -> str:
        return random.Random(f"{self.dialect} {room}").choice(DOORS)

    def reset(self, seed: int, problem: Problem) -> Step:
        self.ahead = random.Random(seed).sample(language.FAMILIAR[: self.words], self.rooms)
        return self._view("")

    def step(self, action: str) -> Step:
        named, room = [word for word in action.split() if word in DOORS], self.ahead[0]
        if named != [self.door_of(room)]:
            return self._view(f"{prompts.WRONG} ", valid=len(named) == 1)
        self.ahead.pop(0)
        if not self.ahead:
            return Step(prompts.RIGHT, 1.0, done=True, won=True)
        return self._view(f"{prompts.RIGHT} ")

    def _view(self, outcome: str, valid: bool = True) -> Step:
        room = self.ahead[0]
        return Step(f"{outcome}At {room}", valid=valid, anchor=room, expert=f"Use {self.door_of(room)}")

    def random_action(self) -> str:
        return f"Use {random.choice(DOORS)}"
