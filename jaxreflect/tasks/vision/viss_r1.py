"""The source `viss_r1`, after ViSS-R1: name how the input was transformed, and answer a question about the original.

A bare picture comes with no question, so a dot is drawn on it first. To say where it was, one must undo the transform.
"""

import itertools
from collections.abc import Callable, Mapping

from PIL.Image import Image

from jaxreflect.images import image
from jaxreflect.tasks.vision import drawing, pieces, wording
from jaxreflect.tasks.vision.task import Draw, Question, Task, VideoOptions, in_tags, listed


def rotation(draw: Draw) -> Question | None:
    return _of_a_still(
        draw, wording.TURNED, lambda picture: {turn: picture.rotate(-int(turn)) for turn in wording.TURNS}
    )


def flip(draw: Draw) -> Question | None:
    def flips(picture: Image) -> dict[str, Image]:
        return {"none": picture, **{axis: picture.transpose(mirror) for axis, mirror in pieces.MIRRORS.items()}}

    return _of_a_still(draw, wording.FLIPPED, flips)


def swap(draw: Draw) -> Question | None:
    def swaps(picture: Image) -> dict[str, Image]:
        quarters = dict(enumerate(pieces.cut(picture, 2), 1))
        return {
            listed((a, b)): pieces.joined([*(quarters | {a: quarters[b], b: quarters[a]}).values()])
            for a, b in itertools.combinations(quarters, 2)
        }

    return _of_a_still(draw, wording.SWAPPED, swaps)


def reversal(draw: Draw) -> Question | None:
    video, direction = draw.pictures.video(draw.rng, draw.options.frames), draw.in_turn(wording.DIRECTIONS)
    if not pieces.are_distinct([video[0], video[-1]]):
        return None
    quadrants = draw.rng.choices(range(4), k=len(video))
    frames = [image(_with_dot(draw, frame, quadrant)) for frame, quadrant in zip(video, quadrants, strict=True)]
    shown = "".join(frames if direction == "forwards" else frames[::-1])
    return _question(draw, shown, wording.REVERSED, direction, quadrants[0])


def _of_a_still(draw: Draw, asked: str, transforms: Callable[[Image], Mapping[str, Image]]) -> Question | None:
    picture = draw.pictures.still(draw.rng)
    if not pieces.are_distinct([*(outcomes := transforms(picture)).values()]):
        return None
    quadrant, transform = draw.in_turn(list(itertools.product(range(4), outcomes)))
    return _question(draw, image(transforms(_with_dot(draw, picture, quadrant))[transform]), asked, transform, quadrant)


def _with_dot(draw: Draw, picture: Image, quadrant: int) -> Image:
    dot = drawing.in_quadrant(draw.rng, quadrant, radii=(0.09, 0.12))._replace(colour="white", form="circle")
    return drawing.draw([dot], picture.width, behind=picture)


def _question(draw: Draw, shown: str, asked: str, transform: str, quadrant: int) -> Question:
    answer = wording.QUADRANTS[quadrant]
    return draw.tagged(shown, asked, answer, in_tags(transform, "transform") + in_tags(answer), transform=transform)


_KINDS = {"rotation": rotation, "flip": flip, "swap": swap, "reversal": reversal}
TASK = Task("viss_r1", _KINDS, VideoOptions, usual=("rotation", "flip", "swap"))
