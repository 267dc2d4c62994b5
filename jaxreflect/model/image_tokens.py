"""Images among token ids.

Each token that an image fills has a negative id, made from the image's key. Two contexts therefore begin alike only
if their images are the same, which is all that the KV cache and a pack need to know. The model's own token for an
image, which it may sample, keeps its id and is text like any other.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxreflect import images
from jaxreflect.errors import UserError
from jaxreflect.model.vision.config import Vision
from jaxreflect.model.vision.patches import Grid, grid_of

_FRAME = "<fake_token_around_image>"


def id_of(key: str) -> int:
    return -1 - int(key, 16)


def key_of(token: int) -> str:
    return f"{-1 - int(token):0{images.KEY_DIGITS}x}"


def filler(vision: Vision) -> str:
    """The model's own token for a place that an image fills."""
    return "<image>" if vision.family == "smolvlm" else "<|image_pad|>"


def placeholder(vision: Vision) -> str:
    """What a chat template writes for an image."""
    return filler(vision) if vision.family == "smolvlm" else f"<|vision_start|>{filler(vision)}<|vision_end|>"


def _spelled(vision: Vision, grid: Grid) -> str:
    """An image as text, with one filler for each crop."""
    if vision.family != "smolvlm":
        return placeholder(vision)
    rows, columns = (range(1, count + 1) for count in grid.tiles)
    tiles = "".join("".join(f"{_FRAME}<row_{r}_col_{c}><image>" for c in columns) + "\n" for r in rows)
    return tiles + "\n" * bool(tiles) + f"{_FRAME}<global-img><image>{_FRAME}"


def encode(vision: Vision, filler_id: int, encode_text: Callable[[str], Sequence[int]], text: str) -> tuple[int, ...]:
    """The ids of a text with images."""
    grids = [(key, grid_of(vision, key)) for key in images.keys_in(text)]
    crops = [(id_of(key),) * math.prod(grid.blocks) for key, grid in grids for _ in range(grid.crops)]
    ids = encode_text(images.replaced(text, lambda key: _spelled(vision, grid_of(vision, key))))
    if ids.count(filler_id) != len(crops):
        raise UserError(f"The prompt spells {filler(vision)} where it has no image. Give it as a list of messages.")
    coming = iter(crops)
    return tuple(token for i in ids for token in (next(coming) if i == filler_id else (i,)))


def with_tags(decode_text: Callable[[Sequence[int]], str], ids: Sequence[int]) -> str:
    """The text of `ids`, with a tag for each crop."""
    runs = itertools.groupby(ids, lambda token: min(token, 0))
    return "".join(images.tag(key_of(token)) if token else decode_text(list(run)) for token, run in runs)


class Layout(NamedTuple):
    """Where a sequence of `T` tokens has its images."""

    indices: np.ndarray  # [T]: each image token's number within its image.
    coordinates: np.ndarray  # [T, 3]: time, row and column, for M-RoPE. In text they are equal.


def layout(vision: Vision, tokens: np.ndarray) -> Layout:
    """With M-RoPE an image's tokens count from where it starts, and the text goes on after its longer side."""
    indices, steps = np.zeros(len(tokens), int), np.ones(len(tokens), int)
    within = np.zeros((len(tokens), 3), int)
    for token in np.unique(tokens[tokens < 0]):
        grid, places = grid_of(vision, key_of(token)), tokens == token
        indices[places] = numbers = np.arange(places.sum()) % grid.tokens
        if vision.has_grid_positions:
            within[places, 1:] = np.stack(divmod(numbers, grid.blocks[1]), -1)
            steps[places] = (numbers == grid.tokens - 1) * max(grid.blocks)
    return Layout(indices, (np.cumsum(steps) - steps)[:, None] + within)
