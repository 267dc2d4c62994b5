"""Walks: make a given number of moves along one-way roads, most of which lead into dead ends.

Checking a move takes one look at the map, while choosing one takes a search. A drawn map has several right walks, and
all of them end at the same place.
"""

import dataclasses
import functools
import itertools
import random
import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxreflect.tasks.lab import prompts
from jaxreflect.tasks.puzzles import rules
from jaxreflect.tasks.puzzles.rules import AVOID, END, USE, WORDS, Rule

REQUESTS = ("Go {moves} from {start}.", "Make {moves} moves from {start}.", "Where is {moves} from {start}?")
# The kinds of step: at a dead end with no road out, at a longer one, at no dead end, and after the last move.
LABELS = NEAR, FAR, ROAD, ENDING = "near", "far", "road", "ending"

_ROAD = re.compile(r"([a-z]+)>([a-z]+)")
_REQUEST = re.compile(r"\b([1-9]) (?:moves )?from ([a-z]+)[.?]")
_WIDE = 0.15
_SHARED = 0.2  # How often a road leads into a dead end that is on the map already.


class Road(NamedTuple):
    origin: str
    destination: str

    def __str__(self) -> str:
        return f"{self.origin}>{self.destination}"


class Mistake(NamedTuple):
    step: int  # From 0.
    label: str
    dead_end: str | None = None  # The place that it should not have entered.

    @property
    def advice(self) -> str:
        return f" {Rule(AVOID, (self.dead_end,))}" if self.dead_end else ""

    def __str__(self) -> str:
        return prompts.WRONG if self.label == ENDING else f"Step {self.step + 1} is wrong.{self.advice}"


@dataclasses.dataclass(frozen=True)
class Map:
    roads: tuple[Road, ...]
    start: str
    moves: int

    @functools.cached_property
    def exits(self) -> dict[str, list[str]]:
        exits: dict[str, list[str]] = {place: [] for road in self.roads for place in road}
        for origin, destination in self.roads:
            exits[origin].append(destination)
        return exits

    @functools.cached_property
    def reach(self) -> dict[str, int]:
        """The most moves that can be made from each place, up to `moves`."""
        reach = dict.fromkeys(self.exits, 0)
        for _ in range(self.moves):
            reach = {place: max((reach[to] + 1 for to in exits), default=0) for place, exits in self.exits.items()}
        return reach

    @property
    def is_solvable(self) -> bool:
        return self.reach.get(self.start) == self.moves

    def is_dead_end(self, place: str, step: int) -> bool:
        """Whether a walk that enters `place` at `step` must stop too soon."""
        return self.reach[place] < self.moves - step - 1

    def solution(self, rng: random.Random) -> list[Road]:
        walk, place = [], self.start
        for step in range(self.moves):
            walk.append(Road(place, rng.choice([to for to in self.exits[place] if not self.is_dead_end(to, step)])))
            place = walk[-1].destination
        return walk

    def first_mistake(self, walk: Sequence[Road | None]) -> Mistake | None:
        """The first step after which the walk cannot be right. None stands for a line that is no move."""
        place = self.start
        for step, road in enumerate(walk[: self.moves]):
            if road is None or road.origin != place or road.destination not in self.exits[place]:
                return Mistake(step, ROAD)
            if self.is_dead_end(place := road.destination, step):
                return Mistake(step, FAR if self.reach[place] else NEAR, place)
        return None if len(walk) == self.moves else Mistake(min(len(walk), self.moves), ENDING)

    def by_difficulty(self, walk: Sequence[Road]) -> list[tuple[int, str]]:
        """The steps of a right walk with their labels, from the one that passes the longest dead end downwards."""
        longest = [
            max((self.reach[to] for to in self.exits[road.origin] if self.is_dead_end(to, step)), default=-1)
            for step, road in enumerate(walk)
        ]
        steps = sorted(range(len(walk)), key=lambda step: -longest[step])
        return [(step, {-1: ROAD, 0: NEAR}.get(longest[step], FAR)) for step in steps]

    def hint(self, walk: Sequence[Road], level: int = 1) -> str:
        """Names the places that the hardest steps enter, but never the last, which is the answer."""
        steps = [step for step, _ in self.by_difficulty(walk) if step < self.moves - 1][:level]
        return rules.written([Rule(USE, tuple(walk[step].destination for step in steps))])

    def rubric(self, walk: Sequence[Road]) -> list[Rule]:
        """What a right walk does: it passes the hardest fork, avoids the first dead end, and ends at the answer."""
        forks = ((to, step) for step, road in enumerate(walk) for to in self.exits[road.origin])
        avoided = [Rule(AVOID, (to,)) for to, step in forks if self.is_dead_end(to, step)][:1]
        return [*rules.read(self.hint(walk)), *avoided, Rule(END, (walk[-1].destination,))]

    def question(self, wording: int = 0) -> str:
        request = REQUESTS[wording % len(REQUESTS)].format(moves=self.moves, start=self.start)
        return f"Roads: {' '.join(map(str, self.roads))}\n{request}"

    def shuffled(self, rng: random.Random) -> "Map":
        return Map(tuple(rng.sample(self.roads, len(self.roads))), self.start, self.moves)


def draw(rng: random.Random, moves: int, dead_ends: int, depth: int, short: int = 1, traps: int = 0) -> Map:
    """A map with `dead_ends` wrong roads at each fork, and up to `depth` places in each dead end.

    A dead end of one place is `short` times as likely as each longer one. The first `traps` words lie only in dead
    ends, and each new dead end begins with one of them while any is left.
    """
    words, trap_words = rng.sample(WORDS[traps:], len(WORDS) - traps), rng.sample(WORDS[:traps], traps)
    # Where a stage has two places, the number of right walks doubles.
    wide = {rng.randrange(1, moves), *(step for step in range(1, moves) if rng.random() < _WIDE)}
    stages = [[words.pop() for _ in range(1 + (step in wide))] for step in range(moves + 1)]
    roads = [Road(*pair) for here, there in itertools.pairwise(stages) for pair in itertools.product(here, there)]
    by_reach: list[list[str]] = [[] for _ in range(depth)]

    def dead_end(reach: int, taken: Sequence[str], names: list[str]) -> str | None:
        known = [place for place in by_reach[reach] if place not in taken]
        if len(words) <= reach or (known and rng.random() < _SHARED):
            return rng.choice(known) if known else None
        place = (names or words).pop()
        if reach:
            roads.append(Road(place, dead_end(reach - 1, (), words)))  # type: ignore[arg-type]
        by_reach[reach].append(place)
        return place

    for step, stage in enumerate(stages[:-2]):
        for place in stage:
            taken: list[str] = []
            for _ in range(dead_ends):
                reach = rng.choice([0] * short + [*range(1, min(depth, moves - step - 1))])
                if entrance := dead_end(reach, taken, trap_words):
                    taken.append(entrance)
                    roads.append(Road(place, entrance))
    # Dead ends fork too, or the place with the most exits would always be right. To match more wrong roads than one
    # would double the map.
    for reach in range(1, depth) if dead_ends == 1 else ():
        for place in by_reach[reach]:
            shorter = [to for places in by_reach[:reach] for to in places if Road(place, to) not in roads]
            roads += [Road(place, to) for to in rng.sample(shorter, min(len(shorter), rng.choice((1, 1, 2))))]
    return Map(tuple(roads), stages[0][0], moves).shuffled(rng)


def read(question: str) -> Map | None:
    request = _REQUEST.search(question)
    roads = dict.fromkeys(Road(*pair) for pair in _ROAD.findall(question, 0, request.start() if request else 0))
    return Map(tuple(roads), request[2], int(request[1])) if request and roads else None


def read_move(line: str) -> Road | None:
    found = _ROAD.fullmatch(line.strip().removeprefix("wait ").strip())
    return Road(*found.groups()) if found else None


def written(lines: Sequence[Road | str], answer: str) -> str:
    return "<think>\n" + "".join(f" {line}\n" for line in lines) + f"</think><answer> {answer}</answer>"
