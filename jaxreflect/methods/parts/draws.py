"""Random draws that keep the type of the items, where NumPy's own would make an array of them."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")


def shuffled(rng: np.random.Generator, items: Sequence[Item], most: int | None = None) -> list[Item]:
    """The items in a random order, or the first `most` of that order."""
    return [items[place] for place in rng.permutation(len(items))[:most].tolist()]
