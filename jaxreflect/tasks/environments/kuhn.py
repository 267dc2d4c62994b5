"""Kuhn poker. TextArena's never puts a bet into the pot, so these rules are our own code."""

import itertools
import random
import re
from collections.abc import Sequence
from typing import Any, ClassVar

from jaxreflect.tasks.environments.interface import Environment, Step
from jaxreflect.tasks.problem import Problem

_DEALS = list(itertools.permutations("JQK", 2))


class KuhnPoker(Environment):
    rules = (
        "Play Kuhn poker, with the cards J < Q < K. Each round both players pay 1 chip and get a card. You may check, "
        "or bet 1 chip. After a bet the other calls or folds. The higher card takes the pot, and whoever has more "
        "chips after the last round wins. End your reply with one action, as in [check]."
    )
    seats: ClassVar[int] = 2

    def __init__(self, rounds: int = 5, rotates: bool = False) -> None:
        """With `rotates`, any 12 levels in a row begin with each deal in each seat, and the reward is the chips won."""
        self.rounds, self.rotates = rounds, rotates

    def reset(self, seed: int, problem: Problem) -> Step:
        self.round, self.lead, self.report = 0, 0, ""  # `lead` is the chips that seat 0 has won.
        return self._deal(_DEALS[seed // 2 % len(_DEALS)] if self.rotates else ())

    def _deal(self, cards: Sequence[str] = ()) -> Step:
        self.cards, self.actions = [*cards] or random.sample("JQK", 2), list[str]()
        return self._shown()

    @property
    def _seat(self) -> int:
        return (self.round + len(self.actions)) % 2

    def _legal(self) -> tuple[str, str]:
        return ("call", "fold") if "bet" in self.actions else ("check", "bet")

    def _shown(self, **fields: Any) -> Step:
        seat, chips = self._seat, self.lead * (1 - 2 * self._seat)
        lines = [
            f"{self.report}You are player {seat}, with {chips:+d} chips. Round {self.round + 1} of {self.rounds}.",
            f"Your card is {self.cards[seat]}. Actions so far: {', '.join(self.actions) or 'none'}.",
            f"You may [{self._legal()[0]}] or [{self._legal()[1]}].",
        ]
        return Step("\n".join(lines), seat=seat, **fields)

    def step(self, action: str) -> Step:
        seat, move = self._seat, "".join(re.findall(r"\b(?:check|bet|call|fold)\b", action.lower())[-1:])
        if move not in self._legal():
            stake = 2 * self.rounds if self.rotates else 1  # No less than legal play can lose.
            return self._shown(reward=[-stake if it == seat else stake for it in (0, 1)], done=True, valid=False)
        self.actions.append(move)
        if move == "bet" or self.actions == ["check"]:
            return self._shown()
        winner = 1 - seat if move == "fold" else int("JQK".index(self.cards[1]) > "JQK".index(self.cards[0]))
        self.lead += (1 - 2 * winner) * (2 if move == "call" else 1)
        how = "a fold" if move == "fold" else f"{self.cards[winner]} against {self.cards[1 - winner]}"
        self.report = f"Player {winner} won round {self.round + 1}, by {how}.\n"
        if self.round + 1 < self.rounds:
            self.round += 1
            return self._deal()
        payoff = self.lead if self.rotates else (self.lead > 0) - (self.lead < 0)
        return Step(self.report.strip(), [payoff, -payoff], done=True)

    def random_action(self) -> str:
        return f"[{random.choice(self._legal())}]"
