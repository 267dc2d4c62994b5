"""Cutting pictures up, shuffling the pieces, and telling whether a puzzle has one right answer."""

import itertools
import random
from collections.abc import Sequence
from typing import TypeVar

from PIL import Image, ImageChops, ImageStat

from jaxreflect.tasks.vision.task import listed

T = TypeVar("T")

MIRRORS = {"horizontal": Image.Transpose.FLIP_LEFT_RIGHT, "vertical": Image.Transpose.FLIP_TOP_BOTTOM}
_VISIBLE = 3.0  # Levels of 255: the least spread within a piece, and the least mean difference between two.


def cut(picture: Image.Image, grid: int) -> list[Image.Image]:
    """`grid` by `grid` patches of one size, in reading order."""
    side = picture.width // grid
    corners = [(column * side, row * side) for row in range(grid) for column in range(grid)]
    return [picture.crop((left, top, left + side, top + side)) for left, top in corners]


def joined(quarters: Sequence[Image.Image]) -> Image.Image:
    side = quarters[0].width
    picture = Image.new("RGB", (2 * side, 2 * side))
    for index, quarter in enumerate(quarters):
        picture.paste(quarter, (index % 2 * side, index // 2 * side))
    return picture


def shuffled(rng: random.Random, pieces: Sequence[T]) -> tuple[list[T], str]:
    """The pieces as they are shown, and the answer: for each true place, the number under which its piece is shown."""
    places = rng.sample(range(len(pieces)), len(pieces))
    return [pieces[place] for place in places], listed(places.index(place) + 1 for place in range(len(pieces)))


def differ(first: Image.Image, second: Image.Image) -> bool:
    return max(ImageStat.Stat(ImageChops.difference(first, second)).mean) >= _VISIBLE


def are_distinct(pieces: Sequence[Image.Image]) -> bool:
    """Whether none is flat, and no two look the same."""
    has_detail = all(max(ImageStat.Stat(piece).stddev) >= _VISIBLE for piece in pieces)
    return has_detail and all(differ(*pair) for pair in itertools.combinations(pieces, 2))
