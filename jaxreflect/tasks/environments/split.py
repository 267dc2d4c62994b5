"""A dialogue for two seats: they share three items, and each knows only what the items are worth to itself."""

import random
import re
from typing import ClassVar

from jaxreflect.tasks.environments.interface import Environment, Step
from jaxreflect.tasks.problem import Problem
from jaxreflect.tasks.puzzles.rules import WORDS

_CLAIM, _DEAL = re.compile(r"I take((?: [a-z]+)+)\."), "Deal."
_TURNS = 4


class Split(Environment):
    """After a deal, each seat gets the share of its own total worth that it holds. Without one, both get 0."""

    rules = (
        "Share three items with another player, to whom they are worth other amounts. Say 'I take ITEM ITEM.' to claim "
        f"some, or '{_DEAL}' to accept the other's claim and get the rest. There are four turns to make a deal."
    )
    seats: ClassVar[int] = 2

    def reset(self, seed: int, problem: Problem) -> Step:
        rng = random.Random(seed)
        self.items, self.claims = rng.sample(WORDS, 3), list[list[str]]()
        self.worth = [rng.sample([rng.randint(1, 3), rng.randint(0, 3), rng.randint(0, 3)], 3) for _ in range(2)]
        return self._view()

    def step(self, action: str) -> Step:
        seat, claim = len(self.claims) % 2, _CLAIM.fullmatch(action.strip())
        if action.strip() == _DEAL and self.claims:
            held = [[(item in self.claims[-1]) == (player != seat) for item in self.items] for player in range(2)]
            shares = [
                sum(w * h for w, h in zip(self.worth[i], held[i], strict=True)) / sum(self.worth[i]) for i in (0, 1)
            ]
            return Step(_DEAL, shares, done=True)
        if not (claim and {*claim[1].split()} <= {*self.items}):
            return Step("No deal.", [0.0, 0.0], done=True, valid=False)
        self.claims.append(claim[1].split())
        return self._view() if len(self.claims) < _TURNS else Step("No deal.", [0.0, 0.0], done=True)

    def random_action(self) -> str:
        if self.claims and random.random() < 0.5:
            return _DEAL
        return f"I take {' '.join(random.sample(self.items, random.randint(1, 2)))}."

    def _view(self) -> Step:
        seat = len(self.claims) % 2
        worth = " ".join(f"{item} {value}" for item, value in zip(self.items, self.worth[seat], strict=True))
        lines = [f"Worth: {worth}."] * (len(self.claims) < 2) + [f"I take {' '.join(it)}." for it in self.claims[-1:]]
        return Step("\n".join(lines), [0.0, 0.0], seat=seat)
