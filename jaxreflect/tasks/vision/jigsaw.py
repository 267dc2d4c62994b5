"""The source `jigsaw`, after Visual Jigsaw: put the patches of a picture, or the clips of a video, back in order."""

import dataclasses

from jaxreflect.errors import UserError
from jaxreflect.options import option
from jaxreflect.tasks.vision import pieces, wording
from jaxreflect.tasks.vision.task import Draw, Question, Task, VideoOptions, labelled


@dataclasses.dataclass(frozen=True)
class ClipOptions(VideoOptions):
    clips: int = option(6, "Into which a video is cut.", low=2, high=16)


@dataclasses.dataclass(frozen=True)
class JigsawOptions(ClipOptions):
    grid: int = option(3, "Patches along each side of a picture.", low=2, high=4)


def patches(draw: Draw) -> Question | None:
    shown, order = pieces.shuffled(draw.rng, pieces.cut(draw.pictures.still(draw.rng), draw.options.grid))
    if not pieces.are_distinct(shown):
        return None
    return draw.tagged(labelled([[patch] for patch in shown]), wording.PATCHES, order)


def clips(draw: Draw) -> Question | None:
    frames, count = draw.options.frames, draw.options.clips
    if frames % count:
        raise UserError(f"frames={frames} cannot be cut into clips={count} of one length. Give a multiple of {count}.")
    video, length = draw.pictures.video(draw.rng, frames), frames // count
    shown, order = pieces.shuffled(draw.rng, [video[start : start + length] for start in range(0, frames, length)])
    if not pieces.are_distinct([clip[0] for clip in shown]):
        return None
    return draw.tagged(labelled(shown), wording.CLIPS, order)


TASK = Task("jigsaw", {"patches": patches, "clips": clips}, JigsawOptions, usual=("patches",))
