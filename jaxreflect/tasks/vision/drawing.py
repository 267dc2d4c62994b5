"""Scenes of coloured shapes. Lengths are fractions of the picture's side, so a scene can be drawn at any size."""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw

from jaxreflect.tasks.vision.wording import COLOURS, FORMS

PAINTS = {
    "red": (220, 35, 35),
    "green": (30, 160, 60),
    "blue": (35, 75, 220),
    "yellow": (245, 205, 20),
    "purple": (135, 45, 175),
    "orange": (250, 130, 15),
    "pink": (250, 140, 195),
    "brown": (115, 70, 30),
    "cyan": (40, 210, 225),
    "white": (255, 255, 255),
}
_CANVAS = 256  # A smaller picture is drawn at about this size and scaled down, which smooths its edges.


class Shape(NamedTuple):
    colour: str
    form: str
    x: float  # Of its centre.
    y: float
    radius: float

    def __str__(self) -> str:
        return f"{self.colour} {self.form}"


def in_quadrant(rng: random.Random, quadrant: int, radii: tuple[float, float] = (0.13, 0.21)) -> Shape:
    """A shape of any colour and form that lies wholly in a quadrant. They count from 0, in reading order."""
    radius = rng.uniform(*radii)
    x, y = (half / 2 + rng.uniform(radius + 0.02, 0.48 - radius) for half in (quadrant % 2, quadrant // 2))
    return Shape(rng.choice(COLOURS), rng.choice(FORMS), x, y, radius)


def scene(rng: random.Random, count: int) -> list[Shape]:
    """Up to four shapes, from left to right. Each has a quadrant to itself, and no two have one name."""
    looks = rng.sample([(colour, form) for colour in COLOURS for form in FORMS], count)
    placed = [in_quadrant(rng, quadrant) for quadrant in rng.sample(range(4), count)]
    shapes = [shape._replace(colour=colour, form=form) for shape, (colour, form) in zip(placed, looks, strict=True)]
    return sorted(shapes, key=lambda shape: shape.x)


def caption(shapes: Sequence[Shape]) -> str:
    return ", ".join(map(str, shapes))


def draw(shapes: Sequence[Shape], side: int, behind: Image.Image | None = None) -> Image.Image:
    """The shapes on white, or with a black outline on the square picture `behind`."""
    scale = math.ceil(_CANVAS / side)
    size = side * scale
    canvas = (
        Image.new("RGB", (size, size), "white")
        if behind is None
        else behind.resize((size, size), Image.Resampling.NEAREST)
    )
    pen, outline = ImageDraw.Draw(canvas), 0 if behind is None else size // 64
    for shape in shapes:
        x, y, radius = shape.x * size, shape.y * size, shape.radius * size
        left, top, right, bottom = x - radius, y - radius, x + radius, y + radius
        if shape.form == "triangle":
            pen.polygon([(x, top), (right, bottom), (left, bottom)], PAINTS[shape.colour], "black", outline)
        else:
            paint = pen.ellipse if shape.form == "circle" else pen.rectangle
            paint((left, top, right, bottom), PAINTS[shape.colour], "black", outline)
    return canvas.reduce(scale)
