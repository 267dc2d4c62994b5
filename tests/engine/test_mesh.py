import dataclasses

import numpy as np
import pytest

from jaxreflect.engine.mesh import device_grid
from jaxreflect.errors import UserError


@dataclasses.dataclass(frozen=True)
class Chip:
    id: int
    slice_index: int
    coords: tuple
    core_on_chip: int = 0
    platform: str = "tpu"
    device_kind: str = "TPU v5p"


CHIPS = [Chip(index, index // 4, (index % 2, index // 2 % 2, 0)) for index in range(16)]


@pytest.mark.parametrize("shape, slices_along_fsdp", [((4, 2, 2), 1), ((2, 4, 2), 2), ((1, 16, 1), 4)])
def test_data_crosses_slices_first_and_tensor_never(shape, slices_along_fsdp):
    grid = device_grid(shape, CHIPS)
    slices = np.vectorize(lambda chip: chip.slice_index)(grid)
    assert grid.shape == shape and set(grid.flat) == set(CHIPS)
    assert (slices == slices[..., :1]).all()
    assert {len(set(row.flat)) for row in slices} == {slices_along_fsdp}


def test_a_tensor_axis_wider_than_a_slice_is_refused():
    with pytest.raises(UserError, match="the 4 devices of one TPU slice"):
        device_grid((1, 2, 8), CHIPS)
