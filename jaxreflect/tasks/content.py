"""Content with images, in the forms of TRL, verl and OpenAI, as text with tags."""

import base64
import binascii
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxreflect import images
from jaxreflect.errors import UserError

MARKERS = {"image": "<image>", "video": "<video>"}  # Where a column's next image or video belongs.
# The group is a video's suffix.
MEDIA_FILE = re.compile(r"\.(?:png|jpe?g|webp|gif|bmp|tiff?|svg|heic|avif|(mp4|mkv|mov|avi|webm))\s*$", re.IGNORECASE)

_KINDS = {"image": "image", "image_url": "image", "input_image": "image", "video": "video", "video_url": "video"}
_SOURCES = ("bytes", "image", "image_url", "video", "video_url", "path", "url")  # Of two, the first has the pixels.
# What precedes base64: the head of a data: URI, or nothing if it spells the first bytes of a PNG or JPEG file.
_BASE64 = re.compile(r"\s*(?:data:[^,]{0,100};base64,|(?=iVBORw0KGgo|/9j/[\w+/]{40}))")


def kind_of(part: Any) -> str | None:
    """image or video, if that is what a part of a content list shows."""
    if hasattr(part, "getbands") or images.is_only_tags(part):
        return "image"
    return _KINDS.get(part["type"]) if isinstance(part, Mapping) and isinstance(part.get("type"), str) else None


def has_images(content: Any) -> bool:
    """Whether it is a Pillow image, or a list of parts of which one is an image or a video."""
    if isinstance(content, list | tuple):
        return any(map(kind_of, content)) and all(kind_of(part) or text_in(part) is not None for part in content)
    return hasattr(content, "getbands")


def kinds_wanted(content: Any) -> set[str]:
    """Of the parts that bring no image or video of their own."""
    parts = content if isinstance(content, list | tuple) else ()
    return {kind for part in parts if (kind := kind_of(part)) and source_in(part) is None}


def is_written_out(text: str) -> bool:
    """Whether it stands for the pixels themselves, and not for a file."""
    return images.is_only_tags(text) or bool(_BASE64.match(text))


def text_of(content: Any, folder: Path | None = None, *, markers: bool = False) -> str:
    """Content that `has_images`. With `markers`, a part that brings no image of its own becomes one of those."""

    def written(part: Any) -> str:
        if (kind := kind_of(part)) is None:
            return str(text_in(part))
        if source_in(part) is not None:
            return tags_of(kind, part, folder)
        if not markers:
            raise UserError(
                f'A part of the type {kind} needs its own {kind}, as in {{"type": "{kind}", "{kind}": ...}}.'
            )
        return MARKERS[kind]

    return "".join(map(written, content if isinstance(content, list | tuple) else [content]))


def tags_of(kind: str, value: Any, folder: Path | None = None) -> str:
    """The tag of an image, or those of a video's frames. A data set's paths start from its `folder`."""
    source = source_in(value)
    if kind == "video":
        if not (isinstance(source, list | tuple) and source):
            shown = f" {str(source)!r:.80}" if isinstance(source, str | os.PathLike) else ""
            raise UserError(
                f"The video{shown} must be a list of frames, since video files are not decoded. Extract some, as with "
                "`ffmpeg -i clip.mp4 -vf fps=1 frame%03d.png`, and list their paths."
            )
        return "".join(tags_of("image", frame, folder) for frame in source)
    if not isinstance(source, str):
        return images.image(value if source is None else source)
    if images.is_only_tags(source):
        return source
    if uri := _BASE64.match(source):
        try:
            return images.image(base64.b64decode(source[uri.end() :]))
        except (binascii.Error, ValueError):
            raise UserError("An image's base64 text is damaged.") from None
    path = source.strip().removeprefix("file://").replace("\\", "/")  # As Qwen's examples and Windows write a path.
    return images.image(path) if folder is None else images.left_in_place(path, folder)


def source_in(value: Any) -> Any:
    """What holds the pixels, within however many dicts. Parquet gives a dict the keys of all others, as nulls."""
    while isinstance(value, Mapping):
        value = next((value[key] for key in _SOURCES if value.get(key) is not None), None)
    return value


def text_in(part: Any) -> str | None:
    text = part.get("text") if isinstance(part, Mapping) else part
    return text if isinstance(text, str) else None
