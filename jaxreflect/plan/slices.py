"""TPU slices and sets of GPUs by name, as devices that can be compiled for but not run on."""

import functools
import importlib.util
import math
import os
import re
from typing import Any, NamedTuple

import jax

from jaxreflect.engine.chips import CARDS, CHIPS, TPUS, Chip, usable_memory
from jaxreflect.errors import UserError, unknown
from jaxreflect.plan import cards

_FLAT = ("1x1", "2x2", "2x4", "4x4", "4x8", "8x8", "8x16", "16x16")
_CUBIC = ("2x2x1", "2x2x2", "2x2x4", "2x4x4", "4x4x4", "4x4x8", "4x8x8", "8x8x8", "8x8x16", "8x16x16")
_MOST_CARDS = 1024


class Slice(NamedTuple):
    generation: str  # Of a TPU, or a card's name.
    sides: tuple[int, ...]  # Of the grid of chips. Cards have one side, their count.

    @property
    def platform(self) -> str:
        return "gpu" if self.generation in CARDS else "tpu"

    @property
    def chips(self) -> int:
        """The devices that JAX sees. A TPU7x chip is two."""
        return math.prod(self.sides) * (2 if self.generation == "tpu7x" else 1)

    @property
    def chip(self) -> Chip:
        chip = CHIPS[self.generation]
        return chip._replace(memory=usable_memory(chip))

    @property
    def name(self) -> str:
        """The names of v4, v5p and TPU7x count cores, of which a chip has two."""
        return f"{self.generation}-{math.prod(self.sides) * (2 if len(self.sides) == 3 else 1)}"


SLICES = [
    Slice(generation, tuple(map(int, sides.split("x"))))
    for generation in TPUS
    for sides in (_FLAT if generation.endswith("e") else _CUBIC)
] + [Slice(card, (2**power,)) for card in CARDS for power in range(_MOST_CARDS.bit_length())]


def find_slice(name: str, platform: str | None = None) -> Slice:
    """A TPU slice such as v5e-16, or GPUs such as h100-8. `platform` admits only "tpu" or "gpu"."""
    name = re.sub(r"^v5lite(pod)?-", "v5e-", name.lower())  # gcloud's spelling.
    name = re.sub(r"^v7x?-", "tpu7x-", name)
    named = "tpu" if re.match(r"(v|tpu)\d[a-z]?(-|$)", name) else "gpu" if name.partition("-")[0] in CARDS else None
    if platform and named and named != platform:
        raise UserError(f"{name} is not a {platform.upper()}. Use --{named} {name}.")
    if not (platform or named):
        raise unknown("TPU or GPU", name.partition("-")[0], CHIPS, "Add the size, as in v5e-16 or h100-8.")
    return _find_cards(name) if (platform or named) == "gpu" else _find_tpu(name)


def _find_tpu(name: str) -> Slice:
    known = {tpu.name: tpu for tpu in SLICES if tpu.platform == "tpu"}
    if name not in known:
        related = [other for other in known if other.partition("-")[0] == name.partition("-")[0]]
        raise unknown("TPU slice", name, related or known)
    return known[name]


def _find_cards(name: str) -> Slice:
    card, _, digits = name.rpartition("-")
    if name in CARDS:
        raise UserError(f"Say how many cards, as in {name}-1 or {name}-8.")
    if card not in CARDS:
        raise unknown("GPU", card or name, CARDS, "Give CARD-COUNT, as in h100-8.")
    count = int(digits) if re.fullmatch(r"[0-9]{1,4}", digits) else 0
    if not 0 < count <= _MOST_CARDS or (count > cards.CARDS_A_HOST and count % cards.CARDS_A_HOST):
        raise UserError(
            f"Cannot plan for {digits!r} cards. Give 1 to {cards.CARDS_A_HOST}, or a multiple of {cards.CARDS_A_HOST} "
            f"up to {_MOST_CARDS}, as in {card}-8."
        )
    return Slice(card, (count,))


@functools.cache  # Plans for the same devices share their compiled programs, and two calls' devices do not mix.
def devices(target: Slice) -> list[Any]:
    """Loads the target's compiler into this process, which from then on runs JAX on the CPU only."""
    return cards.devices(target.generation, target.chips) if target.platform == "gpu" else _tpu_devices(target)


def _tpu_devices(tpu: Slice) -> list[Any]:
    if importlib.util.find_spec("libtpu") is None:
        raise UserError("plan needs the TPU compiler. Install the extra, which needs no TPU: pip install '.[tpu]'.")
    # libtpu must not ask a metadata service where it is, nor claim this machine's chips from a run.
    os.environ.update(TPU_SKIP_MDS_QUERY="1", ALLOW_MULTIPLE_LIBTPU_LOAD="1", TPU_LOG_DIR="disabled")
    os.environ.update(TPU_ACCELERATOR_TYPE="v5litepod-1", TPU_WORKER_HOSTNAMES="localhost")
    jax.config.update("jax_platforms", "cpu")
    from jax.experimental import topologies

    cubic = len(tpu.sides) == 3
    wrap = [tpu.chips >= 64] * 3 if cubic else [*(side == 16 for side in tpu.sides), False]
    topology = topologies.get_topology_desc(
        platform="tpu",
        topology_name=f"{tpu.generation.removesuffix('p')}:{'x'.join(map(str, tpu.sides))}",
        chip_config_name="megacore" if tpu.generation in ("v4", "v5p") else "default",
        chips_per_host_bounds=(2, 2, 1) if tpu.chips > 1 else (1, 1, 1),
        num_slices=1,
        wrap=tuple(wrap),
    )
    return list(topology.devices)
