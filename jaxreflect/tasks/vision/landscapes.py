"""Drawn pictures and videos, for a task that is given no folder.

As in a photograph, the content tells where a piece belongs: the sky is above, the light comes from the left, and in a
video the clouds drift while the day ends.
"""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw

# The colours at the corners, in reading order.
_SKY = ((150, 190, 245), (35, 60, 160), (250, 235, 205), (130, 130, 175))
_LAND = ((170, 215, 100), (55, 115, 70), (150, 120, 50), (35, 35, 25))
_JITTER = 25
_DUSK = 0.55  # The light that is left in a video's last frame.


class Landscapes(NamedTuple):
    side: int

    def __str__(self) -> str:
        return "the drawn landscapes"

    def still(self, rng: random.Random) -> Image.Image:
        return self._landscape(rng, time=0.0)

    def video(self, rng: random.Random, frames: int) -> list[Image.Image]:
        seed = rng.random()
        return [self._landscape(random.Random(seed), frame / (frames - 1)) for frame in range(frames)]

    def _landscape(self, rng: random.Random, time: float) -> Image.Image:
        scale = math.ceil(64 / self.side)
        size = self.side * scale
        picture, land, below = _gradient(rng, _SKY, size), _gradient(rng, _LAND, size), Image.new("1", (size, size))
        for _ in range(3):
            _oval(picture, rng.uniform(0, 0.7) + 0.3 * time, rng.uniform(0.05, 0.4), rng.uniform(0.06, 0.12), "#e6ebf0")
            _oval(land, rng.random(), rng.uniform(0.6, 0.95), rng.uniform(0.04, 0.09), "#235a2d")
        horizon, waves, phase = rng.uniform(0.42, 0.58), rng.uniform(3, 9), rng.uniform(0, math.tau)
        ridge = [(x, (horizon + 0.06 * math.sin(waves * x / size + phase)) * size) for x in range(size + 1)]
        ImageDraw.Draw(below).polygon([*ridge, (size, size), (0, size)], fill=1)
        picture.paste(land, mask=below)
        return Image.blend(Image.new("RGB", picture.size), picture, 1 - (1 - _DUSK) * time).reduce(scale)


def _gradient(rng: random.Random, corners: Sequence[Sequence[int]], size: int) -> Image.Image:
    values = (min(max(value + rng.randint(-_JITTER, _JITTER), 0), 255) for corner in corners for value in corner)
    return Image.frombytes("RGB", (2, 2), bytes(values)).resize(
        (size, size), Image.Resampling.BILINEAR, (0.5, 0.5, 1.5, 1.5)
    )


def _oval(picture: Image.Image, x: float, y: float, radius: float, colour: str) -> None:
    box = (x - radius, y - radius / 3, x + radius, y + radius / 3)
    ImageDraw.Draw(picture).ellipse([edge * picture.width for edge in box], colour)
