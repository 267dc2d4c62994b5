"""Runs the vision tower once for each image, and hands the features to whichever program reads that image.

The features stay on the host. Each crop is computed by itself, in a shape that follows from its size alone, so neither
its neighbours nor what was kept from earlier steps can change a result.
"""

import itertools
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreflect.engine.packing import chunks
from jaxreflect.engine.programs import Programs
from jaxreflect.model import image_tokens
from jaxreflect.model.attention import Pack
from jaxreflect.model.decoder import Decoder, ImageInputs, Params
from jaxreflect.model.vision.config import Vision
from jaxreflect.model.vision.patches import Patches, block_places, crops_of, grid_of, patches_of

KEPT_BYTES = 2**32  # Of features, for one set of weights. It is fixed, since all hosts must run the tower together.

Features = dict[str, np.ndarray]  # [tokens, F, D], by an image's key.

_kept: dict[tuple[int, int], Features] = {}  # By the identities of programs and weights. The latest used comes last.


class Run(NamedTuple):
    """The last `length` tokens of `sequence`, which stand in a program's input `[B, X]` from `place` on."""

    shard: int
    place: int
    length: int
    sequence: np.ndarray


class _Shown(NamedTuple):
    """Where a program's input has the tokens `indices` of an image."""

    key: str
    indices: np.ndarray
    at: tuple[int, np.ndarray]


class _Crop(NamedTuple):
    key: str
    tokens: slice  # Among its image's.
    places: np.ndarray  # Of those, among the tower's outputs.
    patches: Patches


def no_images(decoder: Decoder, shape: tuple[int, ...]) -> ImageInputs | None:
    """The inputs for `[B, X]` tokens of padding, if the model has a tower."""
    if (vision := decoder.arch.vision) is None:
        return None
    features = np.zeros((*shape, 1 + len(vision.deep_layers), vision.out_width), decoder.execution.dtype)
    return ImageInputs(features, np.zeros((*shape, 3), np.int32))


def _runs_of(pack: Pack) -> Iterator[Run]:
    """In depth-first order, a token continues the one before it exactly if its position is the next."""
    for shard, (tokens, positions) in enumerate(zip(pack.tokens, pack.positions, strict=True)):
        used, path = len(np.trim_zeros(positions, "b")), tokens[:0]
        starts = np.flatnonzero(np.diff(positions[:used], prepend=-2) != 1)
        for start, end in itertools.pairwise([*starts, used]):
            path = np.concatenate([path[: positions[start]], tokens[start:end]])
            yield Run(shard, start, end - start, path)


def _placed(vision: Vision, shape: tuple[int, ...], runs: Iterable[Run]) -> tuple[list[_Shown], np.ndarray]:
    """The images among these runs, and every token's coordinates `[B, X, 3]`."""
    shown, coordinates = [], np.zeros((*shape, 3), np.int32)
    for shard, place, length, sequence in runs:
        layout, tokens = image_tokens.layout(vision, sequence), sequence[-length:]
        coordinates[shard, place : place + length] = layout.coordinates[-length:]
        for token in np.unique(tokens[tokens < 0]):
            at = np.flatnonzero(tokens == token)
            shown.append(_Shown(image_tokens.key_of(token), layout.indices[-length:][at], (shard, place + at)))
    return shown, coordinates


def _batches(vision: Vision, keys: Iterable[str], shards: int) -> Iterator[tuple[Sequence[_Crop], Patches]]:
    """The images' crops, one of equal shape for each shard. The last is repeated where a shard would have none."""

    def size(key: str) -> int:
        return block_places(vision, grid_of(vision, key).blocks)[1]

    def crops(key: str) -> Iterator[_Crop]:
        places = block_places(vision, grid_of(vision, key).blocks)[0]
        for index, crop in enumerate(crops_of(vision, key)):
            yield _Crop(key, slice(index * len(places), (index + 1) * len(places)), places, patches_of(vision, crop))

    for _, alike in itertools.groupby(sorted(keys, key=size), size):
        for some in chunks(list(alike), shards):
            for dealt in chunks([crop for key in some for crop in crops(key)], shards):
                filled = [dealt[min(shard, len(dealt) - 1)].patches for shard in range(shards)]
                yield dealt, Patches(*map(np.stack, zip(*filled, strict=True)))


def _zeros(vision: Vision, key: str, dtype: Any) -> np.ndarray:
    return np.zeros((grid_of(vision, key).tokens, 1 + len(vision.deep_layers), vision.out_width), dtype)


def features_of(programs: Programs, params: Params, keys: Iterable[str]) -> Features:
    """Snapshots share a frozen tower's arrays with the policy, and therefore its features too."""
    vision, keys = programs.arch.vision, list(dict.fromkeys(keys))
    assert vision
    witness = params[vision.key]["patch"]["weight"]
    if (identity := (id(programs.see), id(witness))) not in _kept:
        weakref.finalize(witness, _kept.pop, identity)
    kept = _kept.setdefault(identity, {})
    new = {key: _zeros(vision, key, programs.decoder.execution.dtype) for key in keys if key not in kept}
    for crops, patches in _batches(vision, new, programs.shards):
        for crop, outputs in zip(
            crops, np.asarray(programs.see(params[vision.key], programs.put(patches))), strict=False
        ):
            new[crop.key][crop.tokens] = outputs[crop.places]
    kept |= (found := {key: new[key] if key in new else kept.pop(key) for key in keys})
    excess = sum(features.nbytes for features in kept.values()) - KEPT_BYTES if new else 0
    while excess > 0:
        excess -= kept.pop(next(iter(kept))).nbytes
    return found


def image_inputs(programs: Programs, params: Params, shape: tuple[int, ...], runs: Iterable[Run]) -> ImageInputs:
    inputs, vision = no_images(programs.decoder, shape), programs.arch.vision
    assert inputs and vision
    shown, coordinates = _placed(vision, shape, runs)
    features = features_of(programs, params, (part.key for part in shown))
    for key, indices, at in shown:
        inputs.features[at] = features[key][indices]
    return inputs._replace(coordinates=coordinates)


def with_images(programs: Programs, params: Params, pack: Pack) -> Pack:
    """A pack as the devices read it."""
    if not programs.arch.vision:
        return pack
    inputs = image_inputs(programs, params, pack.tokens.shape, _runs_of(pack))
    return pack._replace(tokens=np.maximum(pack.tokens, -1), images=inputs)


def add_feature_gradient(vision: Vision, totals: Features, pack: Pack, gradient: np.ndarray) -> None:
    """Sums the gradient `[B, X, F, D]` of a pack's features by image, in place."""
    for key, indices, at in _placed(vision, pack.tokens.shape, _runs_of(pack))[0]:
        np.add.at(totals.setdefault(key, _zeros(vision, key, np.float32)), indices, gradient[at])


def with_tower_gradient(programs: Programs, params: Params, total: Params, gradients: Features) -> Params:
    """Takes the features' gradients back through the tower, once for each image, and adds the result to `total`."""
    vision = programs.arch.vision
    assert vision
    tower = total[vision.key]
    for crops, patches in _batches(vision, gradients, programs.shards):
        blocks = patches.real.shape[1] // vision.merge**2
        cotangent = np.zeros((programs.shards, blocks, *gradients[crops[0].key].shape[1:]), np.float32)
        for shard, crop in enumerate(crops):
            cotangent[shard, crop.places] = gradients[crop.key][crop.tokens]
        tower = programs.add_tower_gradient(tower, params[vision.key], *programs.put((patches, cotangent)))
    return total | {vision.key: jax.block_until_ready(tower)}
