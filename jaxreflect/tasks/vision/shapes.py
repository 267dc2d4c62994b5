"""The source `shapes`: plain questions about coloured shapes on white."""

from collections.abc import Sequence

from jaxreflect.images import image
from jaxreflect.tasks.vision import drawing, wording
from jaxreflect.tasks.vision.task import Draw, Question, Task


def colour(draw: Draw) -> Question:
    [shape] = drawing.scene(draw.rng, 1)
    return _choice(draw, [shape._replace(colour=draw.in_turn(wording.COLOURS))], wording.COLOUR, wording.COLOURS)


def where(draw: Draw) -> Question:
    return _choice(draw, [drawing.in_quadrant(draw.rng, draw.in_turn(range(4)))], wording.WHERE, wording.QUADRANTS)


def count(draw: Draw) -> Question:
    return _choice(draw, drawing.scene(draw.rng, int(draw.in_turn(wording.COUNTS))), wording.COUNT, wording.COUNTS)


def caption(draw: Draw) -> Question:
    shapes = drawing.scene(draw.rng, draw.in_turn((1, 2, 3)))
    shown, hint = image(drawing.draw(shapes, draw.options.side)), wording.THERE_IS.format(draw.rng.choice(shapes))
    return Question(shown, wording.CAPTION, drawing.caption(shapes), columns={"hint": hint})


def _choice(draw: Draw, shapes: Sequence[drawing.Shape], asked: str, answers: Sequence[str]) -> Question:
    answer = draw.in_turn(answers)
    hint = wording.IT_IS_NOT.format(draw.rng.choice([other for other in answers if other != answer]))
    return Question(image(drawing.draw(shapes, draw.options.side)), asked, answer, columns={"hint": hint})


TASK = Task("shapes", {"colour": colour, "where": where, "count": count, "caption": caption})
