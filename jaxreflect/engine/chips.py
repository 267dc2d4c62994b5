"""What one chip of each TPU generation offers."""

from typing import Any, NamedTuple

GIB = 2**30


class Chip(NamedTuple):
    kinds: tuple[str, ...]  # JAX's `device_kind`.
    memory: float  # Bytes that programs may use: the compiler's limit, a little under the nominal size.
    bandwidth: float  # Bytes a second, from that memory.
    flops: float  # In bfloat16, a second.


CHIPS = {
    "v4": Chip(("TPU v4",), 30.75 * GIB, 1200e9, 275e12),
    "v5e": Chip(("TPU v5 lite", "TPU v5e"), 15.75 * GIB, 819e9, 197e12),
    "v5p": Chip(("TPU v5", "TPU v5p"), 95 * GIB, 2765e9, 459e12),
    "v6e": Chip(("TPU v6 lite", "TPU v6e"), 31.24 * GIB, 1640e9, 918e12),
}


def device_memory(devices: list[Any]) -> float | None:
    """The bytes of one of these devices, or None for CPUs. Every host gets the same figure, and so does `plan`."""
    for chip in CHIPS.values():
        if devices[0].device_kind in chip.kinds:
            return chip.memory
    local = next((device for device in devices if device in device.client.local_devices()), None)
    limit = ((local and local.memory_stats()) or {}).get("bytes_limit")
    return limit and limit // GIB * GIB
