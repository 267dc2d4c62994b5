"""The source `spatial_ssrl`: the three tasks of Spatial-SSRL that need no depth map."""

from PIL import Image

from jaxreflect.images import image
from jaxreflect.tasks.vision import pieces, wording
from jaxreflect.tasks.vision.task import Draw, PictureOptions, Question, Task, labelled

_BLANKED = 0.25  # The share of the shuffled pictures in which one quarter is blank.
_INNER, _WIDER = 0.5, 1.5  # The sides of two wrong fillings, as multiples of the hole's.


def order(draw: Draw) -> Question | None:
    quarters, answer = pieces.shuffled(draw.rng, pieces.cut(draw.pictures.still(draw.rng), 2))
    if not pieces.are_distinct(quarters):
        return None
    if draw.rng.random() < _BLANKED:
        quarters[draw.rng.randrange(4)] = Image.new("RGB", quarters[0].size, "white")
    return draw.tagged(image(pieces.joined(quarters)), wording.ORDER, answer)


def flip(draw: Draw) -> Question | None:
    index, axis = draw.in_turn([(index, axis) for axis in wording.AXES for index in range(4)])
    quarters = pieces.cut(draw.pictures.still(draw.rng), 2)
    flipped = {name: quarters[index].transpose(mirror) for name, mirror in pieces.MIRRORS.items()}
    if not pieces.are_distinct([quarters[index], *flipped.values()]):
        return None
    quarters[index] = flipped[axis]
    return draw.tagged(image(pieces.joined(quarters)), wording.FLIP, f"{index + 1}, {axis}")


def fill(draw: Draw) -> Question | None:
    picture = draw.pictures.still(draw.rng)
    side = picture.width // 2
    margin = side * _WIDER / 2
    x, y = (draw.rng.uniform(margin, picture.width - margin) for _ in range(2))
    boxes = [(x - half, y - half, x + half, y + half) for half in (side / 2, side * _INNER / 2, margin)]
    right, *wrong = (picture.resize((side, side), Image.Resampling.BICUBIC, box) for box in boxes)
    candidates = draw.rng.sample([*wrong, right.rotate(draw.rng.choice((90, 270)))], 3)
    candidates.insert(place := draw.in_turn(range(4)), right)
    if not pieces.are_distinct(candidates):
        return None
    picture.paste(Image.new("RGB", right.size), (round(x - side / 2), round(y - side / 2)))
    return draw.tagged(f"{image(picture)}\n{labelled([[patch] for patch in candidates])}", wording.FILL, str(place + 1))


TASK = Task("spatial_ssrl", {"order": order, "flip": flip, "fill": fill}, PictureOptions)
