"""The source `video_ssr`, after VideoSSR: find an altered stretch, count drawn shapes, and order clips."""

import collections

from PIL import Image, ImageOps

from jaxreflect.images import image
from jaxreflect.tasks.vision import drawing, jigsaw, pieces, wording
from jaxreflect.tasks.vision.task import Draw, Question, Task, labelled, listed

_MOST_OF_A_FORM = 3


def _zoomed_out(frame: Image.Image) -> Image.Image:
    return ImageOps.expand(frame, frame.width // 4).resize(frame.size)


def _red_for_blue(frame: Image.Image) -> Image.Image:
    return Image.merge("RGB", frame.split()[::-1])


def _upside_down(frame: Image.Image) -> Image.Image:
    return frame.rotate(180)


_ALTERATIONS = (ImageOps.mirror, _upside_down, _zoomed_out, _red_for_blue)


def grounding(draw: Draw) -> Question | None:
    video, alter = draw.pictures.video(draw.rng, draw.options.frames), draw.rng.choice(_ALTERATIONS)
    length = draw.rng.randint(1, len(video) // 2)  # A longer stretch would pass for the original.
    start = draw.rng.randint(0, len(video) - length)
    stretch = slice(start, start + length)
    altered = [alter(frame) for frame in video[stretch]]
    if not all(pieces.are_distinct(pair) for pair in zip(video[stretch], altered, strict=True)):
        return None
    video[stretch] = altered
    shown = labelled([[frame] for frame in video], first=0)
    return draw.tagged(shown, wording.GROUNDING, listed((start, start + length)))


def counting(draw: Draw) -> Question:
    video = draw.pictures.video(draw.rng, draw.options.frames)
    most = min(_MOST_OF_A_FORM, len(video))  # So that each shape finds a quadrant.
    counts = [draw.rng.randint(1, most) for _ in wording.FORMS]
    forms = [form for form, count in zip(wording.FORMS, counts, strict=True) for _ in range(count)]
    by_frame = collections.defaultdict(list)
    for form, place in zip(forms, draw.rng.sample(range(4 * len(video)), len(forms)), strict=True):
        by_frame[place // 4].append(drawing.in_quadrant(draw.rng, place % 4)._replace(form=form))
    frames = (drawing.draw(by_frame[index], frame.width, behind=frame) for index, frame in enumerate(video))
    return draw.tagged("".join(map(image, frames)), wording.COUNTING, listed(counts))


TASK = Task("video_ssr", {"grounding": grounding, "counting": counting, "order": jigsaw.clips}, jigsaw.ClipOptions)
