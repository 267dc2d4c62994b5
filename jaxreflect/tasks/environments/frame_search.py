"""Questions about a video, of which only a preview is shown until the model asks for frames."""

import random
import re
from collections.abc import Sequence
from typing import ClassVar

from jaxreflect import images
from jaxreflect.errors import UserError, refuse
from jaxreflect.tasks.environments.interface import Environment, Step
from jaxreflect.tasks.environments.search import exact_match
from jaxreflect.tasks.problem import Level, Problem
from jaxreflect.tasks.vision import drawing, wording

MALFORMED = "Reply with <search>the first and last frame</search> or with <answer>the answer</answer>."
DRAWN_FRAMES = 4

_ACTION = re.compile(r"<(search|answer)>(.*?)</\1>", re.DOTALL)


def spread(numbers: Sequence[int], most: int) -> list[int]:
    """The middle one of each of up to `most` equal stretches."""
    count = min(most, len(numbers))
    return [numbers[(2 * place + 1) * len(numbers) // (2 * count)] for place in range(count)]


class FrameSearch(Environment):
    """The frames are the images in a problem's question, and the run's verifier grades the answer.

    A level is a drawn video instead. One of its four frames has a shape, and its preview is a sheet of them all.
    """

    rules = (
        "Answer the question about a video of {frames} frames, of which you see a preview. To see more of the frames "
        "2 to 4, reply with <search>2 4</search>. When you know, reply with <answer>the answer</answer>."
    )
    uses_verifier: ClassVar[bool] = True

    def __init__(self, preview: int = 4, found: int = 4, side: int = 128, grey: bool = True) -> None:
        """The preview of a problem and a search show up to that many frames. `side` and `grey` are for levels."""
        refuse({"It needs found above 0, and a side of 8 to 1024 pixels.": found < 1 or not 8 <= side <= 1024})
        self.preview, self.found, self.side, self.grey = preview, found, side, grey

    def reset(self, seed: int, problem: Problem) -> Step:
        self.colour: str | None = None  # A level's answer.
        if isinstance(problem.target, Level):
            return self._drawn(random.Random(seed))
        self.frames = [*map(images.tag, images.keys_in(problem.question))]
        if not self.frames:
            raise UserError("Its question has no images to search. Give the frames of a video, or data.train=levels.")
        self.question = images.replaced(problem.question, lambda key: "").strip()
        return self._showing(spread(self._numbers, self.preview))

    def _drawn(self, rng: random.Random) -> Step:
        self.question, self.marked = wording.COLOUR, rng.randrange(DRAWN_FRAMES)
        shape = drawing.in_quadrant(rng, self.marked)
        enlarged = shape._replace(x=2 * shape.x % 1, y=2 * shape.y % 1, radius=2 * shape.radius)
        self.colour, self.frames = shape.colour, [images.image(drawing.draw([], self.side))] * DRAWN_FRAMES
        self.frames[self.marked] = images.image(drawing.draw([enlarged], self.side))
        # A grey sheet is drawn in one paint, since each colour has a grey of its own.
        sheet = drawing.draw([shape._replace(colour="blue") if self.grey else shape], 2 * self.side)
        return Step(images.image(sheet.convert("L") if self.grey else sheet))

    def instructions(self, seat: int) -> str:
        return f"{self.rules.replace('{frames}', str(len(self.frames)))}\n\n{self.question}".strip()

    def step(self, action: str) -> Step:
        if not (asked := _ACTION.search(action)):
            return Step(MALFORMED, valid=False)
        if asked[1] == "search":
            ends = [int(number) for number in re.findall(r"\d{1,9}", asked[2])]
            numbers = [number for number in self._numbers if len(ends) in (1, 2) and ends[0] <= number <= ends[-1]]
            return self._showing(spread(numbers, self.found)) if numbers else Step(MALFORMED, valid=False)
        score = None if self.colour is None else exact_match(asked[2], self.colour)
        return Step("", score, done=True, won=bool(score))

    def random_action(self) -> str:
        search, guess = f"<search>{random.choice(self._numbers)}</search>", random.choice(wording.COLOURS)
        return random.choice([search, f"<answer>{guess}</answer>"])

    @property
    def _numbers(self) -> range:
        return range(1, len(self.frames) + 1)

    def _showing(self, numbers: Sequence[int]) -> Step:
        return Step("\n".join(f"Frame {number}: {self.frames[number - 1]}" for number in numbers))
