"""Four players give clues about their pictures. A fifth seat sees the true one, and names whoever has another."""

import random
import re
from typing import ClassVar

from jaxreflect import images
from jaxreflect.errors import UserError, refuse
from jaxreflect.tasks.environments.interface import Environment, Step
from jaxreflect.tasks.problem import Level, Problem
from jaxreflect.tasks.vision import drawing, wording

PLAYERS = 4
VOTER = PLAYERS  # Its seat.
UNSURE = "unsure"
AS_SPY, AS_CIVILIAN, ASK_VOTER = "You are the spy. Give a clue.", "You are not the spy. Give a clue.", "Who is the spy?"

_VOTE = re.compile(rf"\b(?:\d+|{UNSURE})\b")
_SEATS = {str(seat + 1): seat for seat in range(PLAYERS)}
_CLUE_CHARACTERS = 200


def _vote_in(reply: str) -> str:
    return "".join(_VOTE.findall(reply.lower())[-1:])


def seat_named(reply: str) -> int | None:
    """None for a vote that abstains or cannot be read."""
    return _SEATS.get(_vote_in(reply))


class Spy(Environment):
    """A problem's question has the civilians' picture, and then the spy's, which is otherwise blank.

    A level is a drawn scene instead, in which one of the spy's shapes has another colour.
    """

    rules = (
        "Four players each see a picture, and the spy's differs from the rest. In turn they give a clue about it, in "
        "one short sentence. The spy wants to go unnoticed, and the others want it found. Then a voter, who sees the "
        f"true picture, ends its reply with the spy's number or with the word {UNSURE}."
    )
    seats: ClassVar[int] = PLAYERS + 1

    def __init__(self, rounds: int = 2, shapes: int = 3, side: int = 256) -> None:
        """`shapes` is for levels, and `side` for those and the blank picture."""
        is_possible = rounds > 0 and 0 < shapes < len(wording.COLOURS) and 8 <= side <= 2048
        refuse({"It needs rounds above 0, 1 to 3 shapes, and a side of 8 to 2048 pixels.": not is_possible})
        self.rounds, self.shapes, self.side = rounds, shapes, side

    def reset(self, seed: int, problem: Problem) -> Step:
        rng = random.Random(seed)
        self.spy, self.clues = rng.randrange(PLAYERS), list[str]()
        self.scenes: list[list[drawing.Shape]] = [[], []]  # The civilians', and the spy's. So are the pictures.
        self.pictures = [*map(images.tag, images.keys_in(problem.question))]
        if isinstance(problem.target, Level):
            true, place = drawing.scene(rng, self.shapes), rng.randrange(self.shapes)
            unused = [colour for colour in wording.COLOURS if all(shape.colour != colour for shape in true)]
            self.scenes = [true, [*true[:place], true[place]._replace(colour=rng.choice(unused)), *true[place + 1 :]]]
        elif len(self.pictures) not in (1, 2):
            raise UserError(f"Its question has {len(self.pictures)} images. Give one or two, or data.train=levels.")
        self.pictures += [images.image(drawing.draw(scene, self.side)) for scene in self.scenes[len(self.pictures) :]]
        return self._turn()

    def step(self, action: str) -> Step:
        if self._seat != VOTER:
            # As one line of text, so that it cannot pass for another player's clue.
            self.clues.append(" ".join(images.replaced(action, lambda key: "").split())[:_CLUE_CHARACTERS])
            return self._turn(valid=bool(self.clues[-1]))
        named, abstains = seat_named(action), _vote_in(action) == UNSURE
        caught = 1.0 if named == self.spy else -1.0
        rewards = [-caught if seat == self.spy else caught for seat in range(PLAYERS)] + [-0.5 if abstains else caught]
        return Step(f"The spy was {self.spy + 1}.", rewards, done=True, valid=abstains or named is not None)

    def random_action(self) -> str:
        """A player names one of its colours. The voter picks among those who named none of the true ones, if any."""
        if self._seat != VOTER:
            return random.choice([shape.colour for shape in self.scenes[self._seat == self.spy]] or ["A picture."])
        colours = [shape.colour for shape in self.scenes[0]]
        odd = [place % PLAYERS for place, clue in enumerate(self.clues) if not any(it in clue for it in colours)]
        return str(random.choice(odd or range(PLAYERS)) + 1)

    @property
    def _seat(self) -> int:
        return len(self.clues) % PLAYERS if len(self.clues) < self.rounds * PLAYERS else VOTER

    def _turn(self, valid: bool = True) -> Step:
        seat, is_spy = self._seat, self._seat == self.spy
        lines = [self.pictures[is_spy], *(f"{place % PLAYERS + 1}: {clue}" for place, clue in enumerate(self.clues))]
        if seat == VOTER:
            return Step("\n".join([*lines, ASK_VOTER]), seat=seat, valid=valid, expert=str(self.spy + 1))
        return Step("\n".join([*lines, f"{seat + 1}: {AS_SPY if is_spy else AS_CIVILIAN}"]), seat=seat, valid=valid)
