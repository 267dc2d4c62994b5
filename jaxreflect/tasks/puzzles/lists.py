"""Lists: write some of the given words, under a few rules. This is the second task, on which forgetting shows."""

import itertools
import math
import random
import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxreflect.tasks.lab import prompts
from jaxreflect.tasks.puzzles import rules
from jaxreflect.tasks.puzzles.rules import AVOID, BEGIN, END, ORDER, USE, WORDS, Rule

_REQUEST = re.compile(r"List ([1-9]) of((?: [a-z]+)+)\.")
_MOST_TRIED = 10_000


class Listing(NamedTuple):
    length: int
    words: tuple[str, ...]
    rules: tuple[Rule, ...]

    def question(self) -> str:
        return f"List {self.length} of {' '.join(self.words)}. {rules.written(self.rules)}".strip()

    def complaint(self, reply: Sequence[str]) -> str | None:
        """Repeats the first rule that the reply breaks."""
        if not len(reply) == len(set(reply) & set(self.words)) == self.length:
            return prompts.WRONG
        return next((f"{prompts.WRONG} {rule}" for rule in self.rules if not rule.holds(reply)), None)

    @property
    def is_solvable(self) -> bool:
        """A request with too many lists to try is taken to be."""
        replies = itertools.permutations(self.words, self.length)
        return math.perm(len(self.words), self.length) > _MOST_TRIED or not all(map(self.complaint, replies))


def rules_met_by(reply: Sequence[str], words: Sequence[str], rng: random.Random) -> list[Rule]:
    """One of each kind, in a random order."""
    first, second = sorted(rng.sample(range(len(reply)), 2))
    met = [
        Rule(USE, (rng.choice(reply),)),
        Rule(AVOID, (rng.choice([word for word in words if word not in reply]),)),
        Rule(BEGIN, (reply[0],)),
        Rule(END, (reply[-1],)),
        Rule(ORDER, (reply[first], reply[second])),
    ]
    return rng.sample(met, len(met))


def draw(rng: random.Random, rule_count: int) -> tuple[Listing, list[str]]:
    """A request, and a list that meets it."""
    words = rng.sample(WORDS, 6)
    reply = rng.sample(words, rng.randint(3, 4))
    return Listing(len(reply), tuple(words), tuple(rules_met_by(reply, words, rng)[:rule_count])), reply


def read(question: str) -> Listing | None:
    found, first_paragraph = _REQUEST.search(question), question.partition("\n\n")[0]
    return Listing(int(found[1]), tuple(found[2].split()), tuple(rules.read(first_paragraph))) if found else None


def written(reply: Sequence[str]) -> str:
    return f"<answer> {' '.join(reply)}</answer>"
