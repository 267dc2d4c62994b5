"""Square crops and videos from a folder. A picture or a video is in one split as a whole, since its crops overlap."""

import functools
import hashlib
import logging
import os
import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from PIL.Image import Image, Resampling

from jaxreflect import images
from jaxreflect.errors import UserError

logger = logging.getLogger(__name__)

_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff")
_SMALLEST_CROP = 0.5  # Of a picture's shorter side.
_ZOOM = 0.4  # What is left of a crop's side at the end of a video that is made from it.
_HEAD = 2**16  # With a file's size, so many bytes tell its copies from other files.

Box = tuple[float, float, float, float]


class Pictures(Protocol):
    """Its `str` is a plural, for messages."""

    def still(self, rng: random.Random) -> Image: ...

    def video(self, rng: random.Random, frames: int) -> list[Image]: ...


class Folder:
    """One split of a folder. With `of_videos`, a sub-folder is a video, with frames in the order of their names."""

    def __init__(self, name: str, split: str, side: int, of_videos: bool) -> None:
        self._side, self._of_videos = side, of_videos
        self._name = f"the {split} {'videos' if of_videos else 'pictures'} of {name}"
        # A video's frames, or a list of one picture.
        self._recordings = _in_split(_recordings(name, of_videos), split, self._name)
        self._read = functools.lru_cache(maxsize=256)(self._reduced)

    def __str__(self) -> str:
        return self._name

    def still(self, rng: random.Random) -> Image:
        [picture] = self._some_frames(rng, 1)
        return self._cropped(picture, _square_in(picture, rng))

    def video(self, rng: random.Random, frames: int) -> list[Image]:
        """Of a single picture, a zoom into it."""
        if self._of_videos:
            shots = self._some_frames(rng, frames)
            box = _square_in(shots[0], rng)
            return [
                self._cropped(shot if shot.size == shots[0].size else shot.resize(shots[0].size), box) for shot in shots
            ]
        [picture] = self._some_frames(rng, 1)
        left, top, right, bottom = box = _square_in(picture, rng)
        aim = (rng.uniform(left, right), rng.uniform(top, bottom)) * 2
        scales = (_ZOOM ** (frame / (frames - 1)) for frame in range(frames))
        boxes = ([to + (edge - to) * scale for edge, to in zip(box, aim, strict=True)] for scale in scales)
        return [self._cropped(picture, zoomed) for zoomed in boxes]

    def _some_frames(self, rng: random.Random, count: int) -> list[Image]:
        """Evenly spaced over a random stretch of one recording. A broken file is dropped when it is first met."""
        while long_enough := [paths for paths in self._recordings if len(paths) >= count]:
            paths = rng.choice(long_enough)
            stride = rng.randint(1, len(paths) // count)
            start, shots = rng.randrange(len(paths) - stride * (count - 1)), []
            for path in paths[start::stride][:count]:
                try:
                    shots.append(self._read(path))
                except UserError as error:
                    logger.warning("%s It is left out.", error)
                    paths.remove(path)
            if len(shots) == count:
                return shots
        if count > 1:
            raise UserError(f"None of {self} has {count} readable frames. Lower frames=, or add longer videos.")
        raise UserError(f"None of {self} can be read. Remove the broken files, or add others.")

    def _reduced(self, path: Path) -> Image:
        picture = images.pixels_of(*images.keys_in(images.left_in_place(path)))
        return picture.reduce(max(int(min(picture.size) * _SMALLEST_CROP / self._side), 1))

    def _cropped(self, picture: Image, box: Sequence[float]) -> Image:
        left, top, right, bottom = box
        inside = (
            max(left, 0),
            max(top, 0),
            min(right, picture.width),
            min(bottom, picture.height),
        )  # Despite rounding.
        return picture.resize((self._side, self._side), Resampling.BICUBIC, inside)


def _square_in(picture: Image, rng: random.Random) -> Box:
    side = min(picture.size) * rng.uniform(_SMALLEST_CROP, 1)
    left, top = rng.uniform(0, picture.width - side), rng.uniform(0, picture.height - side)
    return left, top, left + side, top + side


def _recordings(name: str, of_videos: bool) -> list[list[Path]]:
    """Each once, in an order that follows from the files' contents."""
    folder, files = _files_in(name)
    recordings: dict[Path, list[Path]] = {}
    strays = []
    for path in files:
        is_picture = path.suffix.lower() in _SUFFIXES and path.is_file() and os.access(path, os.R_OK)
        if is_picture and not (of_videos and path.parent == folder):
            recordings.setdefault(path.parent if of_videos else path, []).append(path)
        else:
            strays.append(path)
    wanted = f"{'frames in a sub-folder' if of_videos else 'readable pictures'} ({', '.join(_SUFFIXES)})"
    if strays:
        _warn_once(f"Left out of {name}, as they are not {wanted}: {len(strays)} file(s), such as {strays[0]}.")
    by_content = {b"".join(map(_digest, paths[:: len(paths) // 4 + 1])): paths for paths in recordings.values()}
    if len(by_content) < 2:
        found = f"{len(by_content)} different {'video' if of_videos else 'picture'}(s)"
        raise UserError(f"{name} holds {found}, and needs two so that one can be held out. Give it {wanted}.")
    return [by_content[digest] for digest in sorted(by_content)]


def _files_in(name: str) -> tuple[Path, list[Path]]:
    """The folder, and all files below it that are not hidden."""
    try:
        folder = Path(name).expanduser()
        if not (name and folder.is_dir()):
            raise UserError(
                f"{name!r} is not a folder. Give pictures= or videos= the path of one, with no colon in it."
            )
        shown = (path for path in folder.rglob("*") if all(part[0] != "." for part in path.relative_to(folder).parts))
        return folder, sorted((path for path in shown if not path.is_dir()), key=_by_numbers)
    except (OSError, RuntimeError) as error:  # RuntimeError: the ~ of a user who does not exist.
        raise UserError(f"{name:.200} cannot be read: {error}") from None


def _in_split(recordings: list[list[Path]], split: str, name: str) -> list[list[Path]]:
    tenth = len(recordings) // 10
    test = max(tenth, 1)
    if split == "validation" and not tenth:
        raise UserError(f"With fewer than ten in all, none are {name}. Use the split test.")
    return {"test": recordings[:test], "validation": recordings[test : test + tenth]}.get(
        split, recordings[test + tenth :]
    )


def _by_numbers(path: Path) -> list[int | str]:
    """So that `frame_2` comes before `frame_10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.sha256(b"%d " % path.stat().st_size + file.read(_HEAD)).digest()


@functools.cache
def _warn_once(text: str) -> None:
    logger.warning("%s", text)
