"""The scripted writer whose replies the model `puzzles` imitates.

It is careless at random, as the authors of real text are. The model thus learns the skill and the lapses together, and
reinforcement learning has lapses to remove. A note makes the writer no more careful: it helps only by what it says.
"""

import random
from collections.abc import Collection, Sequence
from typing import NamedTuple

from jaxreflect.tasks.lab import prompts
from jaxreflect.tasks.puzzles import lists, problems, rules, walks
from jaxreflect.tasks.puzzles.rules import AVOID, BEGIN, END, ORDER, USE, WORDS, Rule
from jaxreflect.tasks.puzzles.walks import Map, Mistake, Road

Turns = list[str]  # The user's and the assistant's, in turn.


class Given(str):
    """An assistant's turn that is shown, and not learnt."""


# How often a writer with no care at all does these. Its care lowers each in proportion.
_MISREADS = 0.03  # Takes a road that is not on the map.
_DOUBTS = 0.06  # Repeats a right step after "wait".
_SKIMS = 0.3  # Judges a reply without looking.
_FORGETS = 0.8  # Ignores a list's fourth or fifth rule.
_TAKES_BACK = 0.15  # How often any writer takes back a step into a dead end.


class Attempt(NamedTuple):
    puzzle: Map
    walk: list[Road]
    text: str

    @property
    def mistake(self) -> Mistake | None:
        return self.puzzle.first_mistake(self.walk)

    @property
    def verdict(self) -> str:
        return prompts.WRONG if self.mistake else prompts.RIGHT

    @property
    def feedback(self) -> str:
        return str(self.mistake or prompts.RIGHT)

    @property
    def places(self) -> list[str]:
        return [road.destination for road in self.walk]


class Writer(NamedTuple):
    rng: random.Random
    care: float  # How often it looks ahead before a move.
    short: int = 1  # Of its maps, as in `walks.draw`.

    def happens(self, chance: float) -> bool:
        return self.rng.random() < chance

    def lapses(self, chance: float) -> bool:
        return self.happens(chance * (1 - self.care))

    def map(self, longest: int = 7) -> Map:
        """One of the training split, from the easy tier up to the hard one."""
        while True:
            moves = self.rng.choices(range(2, longest + 1), (5, 22, 44, 21, 4, 4)[: longest - 1])[0]
            dead_ends = self.rng.choices((1, 2, 3, 4), (80, 17, 3, 0) if moves < 6 else (3, 2, 2, 2))[0]
            puzzle = walks.draw(self.rng, moves, dead_ends, self.rng.choice((1, 2, 3, 3)), self.short)
            if problems.split_of(puzzle) == "train":
                return puzzle

    def listing(self) -> tuple[lists.Listing, list[str]]:
        while True:
            listing, reply = lists.draw(self.rng, self.rng.choice((0, 1, 1, 2, 2, 3, 3, 3, 4, 5, 5)))
            if problems.split_of(listing) == "train":
                return listing, reply

    def question(self, puzzle: Map) -> str:
        return puzzle.question(self.rng.randrange(len(walks.REQUESTS)))

    def solution(self, puzzle: Map) -> Attempt:
        return plainly(puzzle, puzzle.solution(self.rng))

    def attempt(
        self, puzzle: Map, notes: str = "", kept: Sequence[Road] = (), minding: Collection[str] = ()
    ) -> Attempt:
        """A walk that begins with `kept` and obeys `notes`. It makes no mistake whose label is in `minding`."""
        use, avoid = believed(notes)
        walk, lines = [*kept], [str(road) for road in kept]
        for step in range(len(kept), puzzle.moves):
            here = walk[-1].destination if walk else puzzle.start
            exits = [to for to in puzzle.exits[here] if to not in avoid] or puzzle.exits[here]
            exits = [to for to in exits if to in use] or exits
            there = self._choose(puzzle, step, exits, minding)
            lines.append(str(Road(here, there)))
            is_lost, others = puzzle.is_dead_end(there, step), [to for to in exits if to != there]
            if self.happens(_TAKES_BACK) if is_lost and others else self.lapses(_DOUBTS):
                there = self._choose(puzzle, step, others, minding) if is_lost and others else there
                lines.append(f"wait {Road(here, there)}")
            walk.append(Road(here, there))
        return Attempt(puzzle, walk, walks.written(lines, walk[-1].destination))

    def _choose(self, puzzle: Map, step: int, exits: Sequence[str], minding: Collection[str]) -> str:
        if not exits or (walks.ROAD not in minding and self.lapses(_MISREADS)):
            return self.rng.choice(list(puzzle.exits))
        shunned = (walks.NEAR, walks.FAR) if self.happens(self.care) else minding
        lost = [to for to in exits if puzzle.is_dead_end(to, step)]
        seen = [to for to in lost if (walks.FAR if puzzle.reach[to] else walks.NEAR) in shunned]
        return self.rng.choice([to for to in exits if to not in seen] or exits)

    def any_attempt(self, puzzle: Map) -> Attempt:
        """One to be judged. Some have faults that this writer never makes, but a model may."""
        if not self.happens(0.15):
            attempt = self._replace(care=self.rng.choice((0.2, 0.5, 0.8))).attempt(puzzle)
            return attempt._replace(text=Given(attempt.text))
        walk, step = puzzle.solution(self.rng), self.rng.randrange(1, puzzle.moves)
        jump = Road(walk[step - 1].origin, self.rng.choice(list(puzzle.exits)))
        faulty = self.rng.choice((walk[:step], walk[: step - 1] + walk[step:], [*walk[: step - 1], jump]))
        attempt = self.attempt(puzzle, kept=faulty) if faulty[-1] is jump else plainly(puzzle, faulty)
        return attempt._replace(text=Given(attempt.text))

    def skims(self) -> bool:
        return self.lapses(_SKIMS)

    def believes_right(self, is_right: bool) -> bool:
        return self.happens(0.7) if self.skims() else is_right

    def blames(self, attempt: Attempt) -> Mistake | None:
        """The mistake that it finds by itself in an attempt that it takes to be wrong."""
        if attempt.mistake and not self.skims():
            return attempt.mistake
        step = self.rng.randrange(min(len(attempt.walk), attempt.puzzle.moves - 1))
        return Mistake(step, walks.NEAR, attempt.places[step])

    def advice(self, attempt: Attempt, mistake: Mistake | None) -> str:
        """What to remember: the dead end, or else the places that were reached soundly."""
        if mistake is None:
            return attempt.puzzle.hint(attempt.walk) if not attempt.mistake else f"{Rule(USE, (attempt.places[0],))}"
        sound = attempt.places[: mistake.step][-1:] or [attempt.puzzle.start]
        return mistake.advice.strip() or str(Rule(USE, tuple(sound)))

    def stray_note(self) -> str:
        """One about another puzzle. It may name a place on this map by chance."""
        return str(Rule(self.rng.choice((USE, AVOID)), tuple(self.rng.sample(WORDS, self.rng.choice((1, 1, 2))))))

    def list_for(self, listing: lists.Listing, notes: str = "") -> list[str]:
        """It keeps the first three rules and those in `notes`, and may forget the others."""
        kept = [rule for index, rule in enumerate(listing.rules) if index < 3 or not self.lapses(_FORGETS)]
        named = {rule.kind: rule.words for rule in (*kept, *rules.read(notes))}
        first, last = named.get(BEGIN, ()), named.get(END, ())
        wanted = dict.fromkeys([*first, *named.get(ORDER, ()), *named.get(USE, ()), *listing.words])
        free = [word for word in wanted if word not in (*last, *named.get(AVOID, ()))]
        return [*free[: listing.length - len(last)], *last]


def plainly(puzzle: Map, walk: list[Road]) -> Attempt:
    return Attempt(puzzle, walk, walks.written(walk, walk[-1].destination))


def believed(notes: str) -> tuple[list[str], list[str]]:
    """The words to use and those to avoid. A later note overrides an earlier one."""
    kinds = {word: rule.kind for rule in rules.read(notes) for word in rule.words}
    return [word for word in kinds if kinds[word] == USE], [word for word in kinds if kinds[word] == AVOID]


def yes_or_no(flag: bool) -> str:
    return "yes" if flag else "no"
