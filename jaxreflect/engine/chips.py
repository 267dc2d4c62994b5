"""What one TPU chip or GPU card offers."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxreflect.errors import UserError

GIB = 2**30
MEMORY_FRACTION = "XLA_PYTHON_CLIENT_MEM_FRACTION"
_DEFAULT_FRACTION = 0.75  # Of a card's memory, which JAX takes.


class Chip(NamedTuple):
    kinds: tuple[str, ...]  # JAX's `device_kind`.
    memory: float  # Bytes that programs may use: a TPU compiler's limit, or JAX's default share of a card.
    bandwidth: float  # Bytes a second, from that memory.
    flops: float  # A second: dense bfloat16, or float32 on a card without bfloat16.
    capability: float | None = None  # A card's compute capability.
    card_memory: int = 0  # All of a card's bytes, as CUDA reports them.


def _whole_gib(size: float) -> int:
    """Drivers keep back slightly different amounts, and hosts must choose the same sizes."""
    return int(size // GIB * GIB or size)


def _card(kinds: tuple[str, ...], memory: int, bandwidth: float, flops: float, capability: float) -> Chip:
    return Chip(kinds, _whole_gib(memory * _DEFAULT_FRACTION), bandwidth, flops, capability, memory)


TPUS = {
    "v4": Chip(("TPU v4",), 30.75 * GIB, 1200e9, 275e12),
    "v5e": Chip(("TPU v5 lite", "TPU v5e"), 15.75 * GIB, 819e9, 197e12),
    "v5p": Chip(("TPU v5", "TPU v5p"), 95 * GIB, 2765e9, 459e12),
    "v6e": Chip(("TPU v6 lite", "TPU v6e"), 31.24 * GIB, 1640e9, 918e12),
    "tpu7x": Chip(("TPU7x",), 94 * GIB, 3690e9, 1153e12),  # For one of a chip's two halves, which JAX sees as devices.
}
# Kinds are matched whole: the PCIe, NVL and MIG variants have other rates.
CARDS = {
    "h100": _card(("NVIDIA H100 80GB HBM3",), 84_942_979_072, 3352e9, 989e12, 9.0),
    "h200": _card(("NVIDIA H200", "NVIDIA H200 141GB HBM3e"), 143_156 * 2**20, 4800e9, 989e12, 9.0),
    "a100": _card(("NVIDIA A100-SXM4-80GB",), 85_100_068_864, 2039e9, 312e12, 8.0),
    "a100-40gb": _card(("NVIDIA A100-SXM4-40GB",), 42_298_834_944, 1555e9, 312e12, 8.0),
    "l4": _card(("NVIDIA L4",), 22 * GIB, 300e9, 121e12, 8.9),
    "t4": _card(("Tesla T4",), int(14.73 * GIB), 320e9, 8.1e12, 7.5),
}
CHIPS = TPUS | CARDS


def chip_of(device: Any) -> Chip | None:
    """None for a CPU, and for any accelerator whose figures are not known."""
    return next((chip for chip in CHIPS.values() if device.device_kind in chip.kinds), None)


def usable_memory(chip: Chip) -> float:
    """`chip.memory`, unless the environment gives JAX another share of a card."""
    variable = next((name for name in (MEMORY_FRACTION, "XLA_CLIENT_MEM_FRACTION") if os.environ.get(name)), None)
    if not (chip.card_memory and variable):
        return chip.memory
    try:
        fraction = float(os.environ[variable])
    except ValueError:
        fraction = 0
    if not 0 < fraction <= 1:
        raise UserError(f"{variable} must be above 0 and at most 1, as in 0.9, not {os.environ[variable]!r}.")
    return _whole_gib(chip.card_memory * fraction)


def device_memory(devices: Sequence[Any]) -> float | None:
    """The bytes of one of these devices, or None for CPUs. Every host gets the same figure, and so does `plan`."""
    chip = chip_of(devices[0])
    if chip and not chip.card_memory:
        return chip.memory
    # Devices that can only be compiled for are local to no client.
    local = next((device for device in devices if device in device.client.local_devices()), None)
    if limit := ((local and local.memory_stats()) or {}).get("bytes_limit"):
        return _whole_gib(limit)
    return usable_memory(chip) if chip else None


def compute_capability(device: Any) -> float | None:
    """As in 8.9. None for anything but an NVIDIA GPU."""
    if device.platform != "gpu":
        return None
    try:
        return float(device.compute_capability)
    except (AttributeError, ValueError):  # AMD's cards give a name, such as gfx942.
        chip = chip_of(device)
        return chip.capability if chip else None
