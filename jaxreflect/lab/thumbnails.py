"""Small copies of the images in the viewer's rollouts, within a budget of bytes."""

import base64
import contextlib
import io
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from jaxreflect import images
from jaxreflect.errors import UserError
from jaxreflect.tasks.problem import strings_in

_SIDE = 192  # In pixels.


def thumbnails(groups: Sequence[Mapping[str, Any]], budget: int) -> tuple[dict[str, str], int]:
    """A data: URI by key, and the number of images without one. The steps take turns, so that all get some."""
    steps = [list(own) for _, own in itertools.groupby(groups, lambda group: group["step"])]
    in_turn = [group for turn in itertools.zip_longest(*steps) for group in turn if group]
    keys = dict.fromkeys(key for text in strings_in(in_turn) for key in images.keys_in(text))
    found: dict[str, str] = {}
    for key in keys:
        with contextlib.suppress(UserError):  # A damaged file must not cost the report.
            if (budget := budget - len(uri := _thumbnail(key))) < 0:
                break
            found[key] = uri
    return found, len(keys) - len(found)


def _thumbnail(key: str) -> str:
    """A drawing is smaller as PNG, and a photograph as JPEG."""
    (pixels := images.pixels_of(key)).thumbnail((_SIDE, _SIDE))
    uris = []
    for kind in ("png", "jpeg"):
        pixels.save(buffer := io.BytesIO(), kind)
        uris.append(f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}")
    return min(uris, key=len)
