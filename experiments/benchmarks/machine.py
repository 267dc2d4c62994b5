"""Measures the matrix rate and the memory bandwidth of JAX's first device: machine.py DTYPE PLATFORM."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_COPIES = 100  # In one call, so that its launch does not count.


def fastest(function: Callable[[], Any]) -> float:
    seconds = []
    for _ in range(8):
        started = time.perf_counter()
        jax.block_until_ready(function())
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def main(dtype: str, platform: str) -> None:
    jax.devices(platform)  # Raises if there is none, where JAX would fall back to the CPU.
    on_cpu = jax.default_backend() == "cpu"
    size = 2048 if on_cpu else 16384
    # A GPU multiplies constant matrices faster than it does real ones, since they draw less power.
    square, tall = jax.random.normal(jax.random.key(0), (size, size), dtype), jnp.ones((64 * 2048, size), dtype)
    # The better of XLA and NumPy's BLAS, so that a slow library does not flatter us.
    pairs = [(square, tall), *([(np.asarray(square), np.asarray(tall))] if on_cpu else [])]
    flops = max(2 * size**3 / fastest(lambda a=a: a @ a) for a, _ in pairs)
    bandwidth = max(tall.nbytes / fastest(lambda a=a, b=b: b @ a[0]) for a, b in pairs)
    if not on_cpu:  # A GPU's product with a vector reaches only half of what a copy does.
        copy_often = jax.jit(lambda array: jax.lax.fori_loop(0, _COPIES, lambda _, copied: -copied, array))
        bandwidth = max(bandwidth, 2 * _COPIES * square.nbytes / fastest(lambda: copy_often(square)))
    print(json.dumps({"device": jax.devices()[0].device_kind, "flops": flops, "bandwidth": bandwidth}))


if __name__ == "__main__":
    main(*sys.argv[1:])
