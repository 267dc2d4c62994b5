"""The sources `click`, after SE-GUI, and `ui_shift`, after UI-Shift.

A folder holds no record of what was on a screen or done to it, so the screens are drawn, and a picture is only their
wallpaper. Boxes and points are in percent of the side.
"""

import dataclasses
import random
from collections.abc import Sequence

from PIL import Image, ImageDraw

from jaxreflect.images import image
from jaxreflect.options import option
from jaxreflect.tasks.vision import wording
from jaxreflect.tasks.vision.drawing import PAINTS
from jaxreflect.tasks.vision.task import Draw, PictureOptions, Question, Task, in_tags, labelled, listed

Box = tuple[int, int, int, int]

_TITLE = 12  # The height of an app's title bar, which has the colour of the app's button.


@dataclasses.dataclass(frozen=True)
class ScreenOptions(PictureOptions):
    grid: int = option(3, "Buttons along each side of the screen.", low=2, high=3)


def button(draw: Draw) -> Question:
    boxes, colours = _buttons(draw)
    target = draw.in_turn(range(len(boxes)))
    shown, asked = image(_home(_wallpaper(draw), boxes, colours)), wording.CLICK.format(colours[target]) + wording.POINT
    return draw.tagged(shown, asked, listed(boxes[target]), in_tags(_centre(boxes[target])))


def switch(draw: Draw, on_share: float = 0.5) -> Question:
    boxes, colours = _buttons(draw)
    target, wallpaper = draw.in_turn(range(len(boxes))), _wallpaper(draw)
    on = {index for index in range(len(boxes)) if draw.rng.random() < on_share}
    before, after = (_app(wallpaper, boxes, colours[0], state) for state in (on, on ^ {target}))
    return _clicked(draw, before, after, boxes[target])


def launch(draw: Draw) -> Question:
    """The second screen is up to three actions later: the app's switches start off."""
    boxes, colours = _buttons(draw)
    target, wallpaper = draw.in_turn(range(len(boxes))), _wallpaper(draw)
    on = set(draw.rng.sample(range(len(boxes)), draw.rng.randint(0, 2)))
    after = _app(wallpaper, _boxes(draw.rng, draw.options.grid), colours[target], on)
    return _clicked(draw, _home(wallpaper, boxes, colours), after, boxes[target])


def navigate(draw: Draw) -> Question | None:
    boxes, colours = _buttons(draw)
    action, wallpaper, grid = draw.in_turn(("back", "scroll up", "scroll down")), _wallpaper(draw), draw.options.grid
    page = draw.rng.choices(colours, k=len(boxes) + grid)  # A row more than the screen shows.
    if page[2 * grid :] == page[: -2 * grid]:  # Then both directions would fit.
        return None
    upper, lower = _home(wallpaper, boxes, page[:-grid]), _home(wallpaper, boxes, page[grid:])
    app = _app(wallpaper, boxes, page[0], on=set())
    screens = {"back": (app, upper), "scroll up": (lower, upper), "scroll down": (upper, lower)}[action]
    return draw.tagged(labelled([[screen] for screen in screens]), wording.SHIFT, action)


def _clicked(draw: Draw, before: Image.Image, after: Image.Image, box: Box) -> Question:
    shown = labelled([[before], [after]])
    return draw.tagged(shown, wording.SHIFT, f"click {listed(box)}", in_tags(f"click {_centre(box)}"))


def _centre(box: Box) -> str:
    left, top, right, bottom = box
    return listed(((left + right) // 2, (top + bottom) // 2))


def _buttons(draw: Draw) -> tuple[list[Box], list[str]]:
    boxes = _boxes(draw.rng, draw.options.grid)
    return boxes, draw.rng.sample(list(PAINTS)[: len(boxes)], len(boxes))


def _boxes(rng: random.Random, grid: int) -> list[Box]:
    """One in each cell of a grid below the title bar, in reading order, with a random margin on every side."""
    width, height = 100 / grid, (100 - _TITLE) / grid

    def span(start: float, length: float) -> list[int]:
        return [round(start + length * rng.uniform(*range_)) for range_ in ((0.05, 0.35), (0.65, 0.95))]

    cells = [(span(x * width, width), span(_TITLE + y * height, height)) for y in range(grid) for x in range(grid)]
    return [(left, top, right, bottom) for (left, right), (top, bottom) in cells]


def _wallpaper(draw: Draw) -> Image.Image:
    picture = draw.pictures.still(draw.rng)
    return Image.blend(picture, Image.new("RGB", picture.size, "white"), 0.7)


def _home(wallpaper: Image.Image, boxes: Sequence[Box], colours: Sequence[str]) -> Image.Image:
    return _painted(wallpaper, [(box, PAINTS[colour]) for box, colour in zip(boxes, colours, strict=True)])


def _app(wallpaper: Image.Image, switches: Sequence[Box], colour: str, on: set[int]) -> Image.Image:
    """A switch is dark if it is on."""
    greys = [(box, (40, 40, 40) if index in on else (170, 170, 170)) for index, box in enumerate(switches)]
    return _painted(wallpaper, [((0, 0, 100, _TITLE), PAINTS[colour]), *greys])


def _painted(wallpaper: Image.Image, boxes: Sequence[tuple[Box, tuple[int, int, int]]]) -> Image.Image:
    pen = ImageDraw.Draw(screen := wallpaper.copy())
    for box, paint in boxes:
        pen.rounded_rectangle([round(edge * (screen.width - 1) / 100) for edge in box], screen.width // 64, paint)
    return screen


CLICK = Task("click", {"button": button}, ScreenOptions)
UI_SHIFT = Task("ui_shift", {"switch": switch, "launch": launch, "navigate": navigate}, ScreenOptions)
