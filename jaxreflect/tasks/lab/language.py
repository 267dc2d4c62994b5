"""The lab's words, what they mean, and how a solution is written.

A word stands for an operation on a digit. The lab model has met each word in many dialects, where it had one of two
senses. The task is in one fixed dialect, `MEANINGS`, which the model has yet to learn.
"""

import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

_WORDS = """fox owl bee cat dog elk hen pig ram rat yak ape bat cod cow eel emu gnu jay koi bear boar bull carp clam
crab crow deer dove duck flea frog goat gull hare hawk ibis kiwi lamb lark lion lynx mink mole moth mule newt orca
pike pony puma seal slug swan toad tuna wasp wolf worm wren zebu bison camel cobra crane dingo eagle finch gecko goose
heron horse hyena koala lemur llama moose mouse otter panda quail raven robin shark sheep shrew skunk sloth snail
snake squid stork tapir tiger trout whale amber basil birch cedar clove daisy elm fern fig hazel holly ivy kelp lily
lotus maple mint moss oak olive pine poppy reed sage"""
WORDS = tuple(_WORDS.split())
# In the task's dialect an animal has one of its two known senses, and a plant has neither.
FAMILIAR, MISLEADING = WORDS[:96], WORDS[96:]

_KINDS: dict[str, tuple[Callable[[int, int], int], Sequence[int]]] = {
    "add": (lambda digit, amount: digit + amount, range(1, 10)),
    "sub": (lambda digit, amount: digit - amount, range(1, 10)),
    "mul": (lambda digit, amount: digit * amount, (2, 3, 4, 6, 7, 8, 9)),
    "from": (lambda digit, amount: amount - digit, range(1, 10)),
    "max": (max, range(2, 6)),
    "min": (min, range(4, 8)),
}
KINDS = tuple(_KINDS)
ANY_KIND = "step"  # The label that says nothing.
_USUAL_SHARES = (0.6, 0.75, 0.9)


class Operation(NamedTuple):
    kind: str
    amount: int

    def __call__(self, digit: int) -> int:
        return _KINDS[self.kind][0](digit, self.amount) % 10

    def __str__(self) -> str:
        return f"{self.kind} {self.amount}"


class Senses(NamedTuple):
    usual: Operation
    other: Operation
    share: float  # Of the dialects in which the word has its usual sense.

    def draw(self, rng: random.Random) -> Operation:
        return self.usual if rng.random() < self.share else self.other

    def probability(self, operation: Operation) -> float:
        return {self.usual: self.share, self.other: 1 - self.share}.get(operation, 0.0)


class Step(NamedTuple):
    word: str
    operation: Operation
    result: int

    @property
    def rule(self) -> str:
        return f"{self.word} {self.operation}"

    def __str__(self) -> str:
        return f"{self.rule} = {self.result}"


def random_operation(rng: random.Random, but: Sequence[Operation] = ()) -> Operation:
    """One whose kind differs from those in `but`."""
    kind = rng.choice([kind for kind in KINDS if kind not in (own.kind for own in but)])
    return Operation(kind, rng.choice(_KINDS[kind][1]))


def _dictionaries() -> tuple[dict[str, Senses], dict[str, Operation]]:
    rng, senses, meanings = random.Random(0), {}, {}
    for index, word in enumerate(WORDS):
        usual, (place, level) = random_operation(rng), divmod(index, len(_USUAL_SHARES))
        senses[word] = own = Senses(usual, random_operation(rng, [usual]), _USUAL_SHARES[level])
        # Evenly spaced, so that the first words of any number are as typical as all of them.
        is_other = round((place + 1) * (1 - own.share)) > round(place * (1 - own.share))
        meanings[word] = random_operation(rng, own[:2]) if word in MISLEADING else own[is_other]
    return senses, meanings  # type: ignore[return-value]


SENSES, MEANINGS = _dictionaries()


def solve(start: int, words: Sequence[str], operations: Sequence[Operation]) -> list[Step]:
    steps: list[Step] = []
    for word, operation in zip(words, operations, strict=True):
        steps.append(Step(word, operation, operation(steps[-1].result if steps else start)))
    return steps


def written(steps: Sequence[Step], doubted: int | None = None) -> str:
    """A reply. The step at `doubted` is written a second time, after "wait"."""
    lines = [f" {step}\n" + f" wait {step}\n" * (index == doubted) for index, step in enumerate(steps)]
    return f"<think>\n{''.join(lines)}</think><answer> {steps[-1].result}</answer>"


def key_step(steps: Sequence[Step]) -> int:
    """The step that is the least likely to be guessed."""
    return min(range(len(steps)), key=lambda index: SENSES[steps[index].word].probability(steps[index].operation))


def advice(steps: Sequence[Step]) -> str:
    """Says what these steps' words mean, and none of their results."""
    return f"Use {', '.join(step.rule for step in steps)}."


def correction(steps: Sequence[Step], index: int) -> str:
    return f"Step {index + 1} is wrong. {advice([steps[index]])}"
