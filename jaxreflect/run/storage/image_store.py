"""The files in `images/`: each image that a run's logs or checkpoints refer to, once, under its key."""

import concurrent.futures
import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxreflect import files, images
from jaxreflect.errors import UserError
from jaxreflect.model.image_tokens import key_of

_NAME = re.compile(rf"([0-9a-f]{{{images.KEY_DIGITS}}})\.\w+")


def referred_to(value: Any) -> set[str]:
    """Of the images that a method's state or a log's record refers to, by a tag or by a token's id."""
    return set(filter(images.is_known, _mentioned(value))) if images.any_known() else set()


def _mentioned(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from images.keys_in(value)
    elif isinstance(value, np.ndarray):
        yield from map(key_of, np.unique(value[value < 0])) if value.dtype == np.int64 else ()
    elif isinstance(value, int | np.int64):
        yield from [key_of(int(value))] if value < 0 else ()
    elif isinstance(value, Mapping | list | tuple):
        for item in value.items() if isinstance(value, Mapping) else value:
            if type(item) is not float and not (type(item) is int and item >= 0):  # Nearly all items are these.
                yield from _mentioned(item)


class ImageStore:
    """Only one host writes to the folder."""

    def __init__(self, folder: files.Location) -> None:
        self._folder = folder
        self._kept: set[str] | None = None

    def names(self) -> dict[str, str]:
        """Of the files, by their keys."""
        return {match[1]: match[0] for match in map(_NAME.fullmatch, files.names(self._folder)) if match}

    def adopt(self, names: Mapping[str, str]) -> None:
        images.adopt_unread({key: functools.partial(_read, self._folder / name) for key, name in names.items()})

    def keep(self, keys: Iterable[str]) -> None:
        if not (keys := set(keys)):
            return
        self._kept = set(self.names()) if self._kept is None else self._kept
        with concurrent.futures.ThreadPoolExecutor() as pool:  # Each write waits for a disk or a bucket.
            list(pool.map(self._write, keys - self._kept))
        self._kept |= keys

    def _write(self, key: str) -> None:
        content = images.file_of(key)
        files.write(self._folder / f"{key}.{images.suffix_of(content)}", content)


def _read(file: files.Location) -> bytes:
    with files.explained("read", file):
        if (content := files.read(file)) is None:
            raise UserError(f"The image {file} is missing. Put it back.")
    return content
