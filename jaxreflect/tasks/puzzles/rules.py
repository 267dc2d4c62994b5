"""Rules about a sequence of words. Hints, notes, rubrics and the constraints on a list are all written in them."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxreflect.tasks.lab import language

WORDS = language.WORDS[:32]

USE, AVOID, BEGIN, END, ORDER = "Use", "Avoid", "Begin with", "End with", "Order"
KINDS = (USE, AVOID, BEGIN, END, ORDER)
_RULE = re.compile(rf"({'|'.join(KINDS)})((?: [a-z]+)+)\.")


class Rule(NamedTuple):
    kind: str
    words: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.kind} {' '.join(self.words)}."

    def holds(self, sequence: Sequence[str]) -> bool:
        present = tuple(word for word in sequence if word in self.words)
        return {
            USE: set(present) == set(self.words),
            AVOID: not present,
            BEGIN: tuple(sequence[: len(self.words)]) == self.words,
            END: tuple(sequence[-len(self.words) :]) == self.words,
            ORDER: present == self.words,
        }[self.kind]


def written(rules: Iterable[Rule]) -> str:
    return " ".join(str(rule) for rule in rules if rule.words)


def read(text: str) -> list[Rule]:
    return [Rule(kind, tuple(words.split())) for kind, words in _RULE.findall(text)]
