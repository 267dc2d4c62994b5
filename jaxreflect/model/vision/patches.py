"""An image, resized as transformers does it, and cut into the tower's inputs.

A *block* is the square of patches that becomes one token. A *crop* is what the tower sees at once: one of SmolVLM's
tiles, or the whole image.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from jaxreflect import images
from jaxreflect.errors import UserError
from jaxreflect.model.vision.config import Area, Tiling, Vision

Size = tuple[int, int]  # Height and width.

_LONGEST = 4096  # transformers' limit for SmolVLM's first resizing.
_MOST_ELONGATED = 200


class Grid(NamedTuple):
    """How an image becomes tokens."""

    sizes: tuple[Size, ...]  # It is resized to each in turn.
    tiles: Size  # Rows and columns of tiles, which come before the whole image. (0, 0) if there are none.
    blocks: Size  # Of each crop.

    @property
    def crops(self) -> int:
        return math.prod(self.tiles) + 1

    @property
    def tokens(self) -> int:
        return self.crops * math.prod(self.blocks)


class Patches(NamedTuple):
    """A crop's `N` patches, block by block. With windows, each window's blocks stand together and are padded."""

    pixels: Any  # [N, 3 * patch * patch], from 0 to 255.
    coordinates: Any  # [N, 2]: row and column.
    real: Any  # [N]
    entries: Any  # [N, 4]: of the table of learned positions,
    shares: Any  # and how much of each a patch gets.


def _with_longer_side(size: Size, longer: int, shorter_from: Any) -> Size:
    height, width = size
    if width >= height:
        return shorter_from(int(longer / (width / height))), longer
    return longer, shorter_from(int(longer * (width / height)))


def _tiled(size: Size, tiling: Tiling, block: int) -> Grid:
    tile, sizes = tiling.tile, []
    if tiling.longest:
        size = _with_longer_side(size, tiling.longest, lambda side: max(side + side % 2, 1))
        sizes.append(size := _with_longer_side(size, _LONGEST, int) if max(size) > _LONGEST else size)

    def whole_tiles(side: int) -> int:
        return max(math.ceil(side / tile), 1) * tile

    size = _with_longer_side(size, whole_tiles(max(size)), whole_tiles) if tiling.splits else (tile, tile)
    tiles = (size[0] // tile, size[1] // tile) if max(size) > tile else (0, 0)
    return Grid((*sizes, size), tiles, (tile // block,) * 2)


def _whole(size: Size, area: Area, block: int) -> Grid:
    if max(size) / min(size) > _MOST_ELONGATED:
        raise UserError(f"An image of {size[1]} x {size[0]} pixels is over {_MOST_ELONGATED} times as long as wide.")
    rows, columns = (round(side / block) for side in size)
    if rows * columns * block**2 > area.most:
        rows, columns = (max(math.floor(side / math.sqrt(math.prod(size) / area.most) / block), 1) for side in size)
    elif rows * columns * block**2 < area.fewest:
        rows, columns = (math.ceil(side * math.sqrt(area.fewest / math.prod(size)) / block) for side in size)
    return Grid(((rows * block, columns * block),), (0, 0), (rows, columns))


def grid_for(vision: Vision, size: Size) -> Grid:
    sizing, block = vision.sizing, vision.patch * vision.merge
    return _tiled(size, sizing, block) if isinstance(sizing, Tiling) else _whole(size, sizing, block)


@functools.lru_cache(maxsize=2**16)
def grid_of(vision: Vision, key: str) -> Grid:
    width, height = images.pixels_of(key).size
    return grid_for(vision, (height, width))


def crops_of(vision: Vision, key: str) -> list[np.ndarray]:
    """Each as `[height, width, 3]`, in the order of their tokens."""
    picture, grid = images.pixels_of(key), grid_of(vision, key)
    for height, width in grid.sizes:
        picture = picture.resize((width, height), vision.resample)
    if grid.crops == 1:
        return [np.asarray(picture)]
    tiles = [tile for row in np.split(np.asarray(picture), grid.tiles[0]) for tile in np.split(row, grid.tiles[1], 1)]
    return [*tiles, np.asarray(picture.resize(tiles[0].shape[:2], vision.resample))]


def largest_crop(vision: Vision, tokens: int) -> np.ndarray:
    """A blank one, of a square image that may fill this many tokens."""
    sizing, block = vision.sizing, vision.patch * vision.merge
    side = (
        sizing.tile if isinstance(sizing, Tiling) else max(math.isqrt(min(tokens, sizing.most // block**2)), 1) * block
    )
    return np.zeros((side, side, 3), np.uint8)


def _padded_count(count: int) -> int:
    """A power of two, or one and a half times one, so that images of all sizes need few programs."""
    power = 1 << (count - 1).bit_length()
    return power * 3 // 4 if count <= power * 3 // 4 else power


@functools.lru_cache(maxsize=1024)
def block_places(vision: Vision, blocks: Size) -> tuple[np.ndarray, int]:
    """Where each block, in raster order, stands among the tower's outputs, and how many of those there are."""
    count, side = math.prod(blocks), vision.window
    if not side:
        return np.arange(count), count if isinstance(vision.sizing, Tiling) else _padded_count(count)
    rows, columns = np.indices(blocks).reshape(2, -1)
    windows = rows // side * math.ceil(blocks[1] / side) + columns // side
    return (windows * side + rows % side) * side + columns % side, _padded_count(int(windows[-1]) + 1) * side**2


def _table_entries(vision: Vision, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of `count` patches along a side, two rows `[count, 2]` of the table and their shares."""
    table = max(vision.table, 1)
    if isinstance(vision.sizing, Tiling):  # The one below, with transformers' rounding.
        bounds = (1 / table + np.arange(table - 1) * (1 / table)).astype(np.float32)
        at = np.searchsorted(bounds, np.arange(count, dtype=np.float32) * np.float32(1 / count), "right") * 1.0
    else:
        at = np.linspace(0, table - 1, count)
    below, beyond = at.astype(np.int32), at % 1
    return np.stack([below, np.minimum(below + 1, table - 1)], -1), np.stack([1 - beyond, beyond], -1)


def patches_of(vision: Vision, crop: np.ndarray) -> Patches:
    patch, merge = vision.patch, vision.merge
    rows, columns = crop.shape[0] // patch, crop.shape[1] // patch
    places, total = block_places(vision, (rows // merge, columns // merge))
    squares = crop[: rows * patch, : columns * patch].reshape(rows, patch, columns, patch, 3).transpose(0, 2, 4, 1, 3)
    (down, down_shares), (across, across_shares) = _table_entries(vision, rows), _table_entries(vision, columns)
    entries = down[:, None, :, None] * vision.table + across[None, :, None, :]
    shares = down_shares[:, None, :, None] * across_shares[None, :, None, :]

    def by_block(values: np.ndarray, dtype: Any) -> np.ndarray:
        """From `[rows, columns, ...]` to `[N, C]`."""
        split = values.reshape(rows // merge, merge, columns // merge, merge, -1).swapaxes(1, 2)
        placed = np.zeros((total, merge**2, split.shape[-1]), dtype)
        placed[places] = split.reshape(len(places), merge**2, -1)
        return placed.reshape(total * merge**2, -1)

    coordinates = by_block(np.indices((rows, columns)).transpose(1, 2, 0), np.int32)
    real = by_block(np.ones((rows, columns)), bool)[:, 0]
    return Patches(by_block(squares, np.uint8), coordinates, real, by_block(entries, "i4"), by_block(shares, "f4"))
