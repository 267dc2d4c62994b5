"""Rotary position embeddings and their scaling types."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreflect.errors import UserError, unknown


@dataclasses.dataclass(frozen=True)
class Rope:
    """One frequency for each pair of a head's channels, and a factor on cosine and sine."""

    frequencies: tuple[float, ...]
    amplitude: float = 1.0
    axes: tuple[int, ...] = ()  # M-RoPE: which of a token's three coordinates each frequency turns with.

    def table(self, positions: jax.Array, coordinates: jax.Array | None = None) -> jax.Array:
        """Cosines and sines `[2, ..., 1, E / 2]` for positions `[...]`, or with M-RoPE for coordinates `[..., 3]`."""
        has_grid = self.axes and coordinates is not None
        turned = jnp.asarray(coordinates)[..., np.array(self.axes)] if has_grid else positions[..., None]
        angles = turned[..., None, :].astype(jnp.float32) * np.asarray(self.frequencies, np.float32)
        return self.amplitude * jnp.stack([jnp.cos(angles), jnp.sin(angles)])


def unturned(table: jax.Array) -> jax.Array:
    """A table of the same shape that rotates nothing."""
    return jnp.stack([jnp.ones_like(table[0]), jnp.zeros_like(table[1])])


def rotate(x: jax.Array, table: jax.Array) -> jax.Array:
    """Rotates heads `[..., H, E]`. Channel `i` pairs with channel `i + E / 2`."""
    cos, sin = table
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1).astype(x.dtype)


def make_rope(settings: Mapping[str, Any], head_size: int, max_positions: int) -> Rope:
    """Reads Hugging Face's `rope_parameters`."""
    if settings.get("partial_rotary_factor", 1) != 1:
        raise UserError("partial_rotary_factor is not supported.")
    kind = settings.get("rope_type") or settings.get("type") or "default"
    theta = float(settings["rope_theta"])
    # Rounded to float32 at the same points as in transformers: an angle's error grows with the position.
    exponents = np.arange(0, head_size, 2, dtype=np.float32) / np.float32(head_size)
    frequencies = 1 / (theta ** exponents.astype(np.float64)).astype(np.float32)
    amplitude = 1.0
    if kind in ("default", "mrope", "dynamic"):  # Dynamic scaling starts beyond max_positions, where we never go.
        kept: Any = 1.0
    elif kind == "linear":
        kept = 0.0
    elif kind == "llama3":
        turns = settings["original_max_position_embeddings"] * frequencies / (2 * math.pi)
        low, high = settings["low_freq_factor"], settings["high_freq_factor"]
        kept = np.clip((turns - low) / (high - low), 0, 1)
    elif kind == "yarn":
        kept, amplitude = _yarn(settings, theta, head_size, max_positions)
    else:
        raise unknown("RoPE scaling type", kind, ["default", "dynamic", "linear", "llama3", "yarn"])
    # Every type blends each frequency with the same one slowed down by `factor`.
    scaled = frequencies * kept + frequencies / settings.get("factor", 1.0) * (1 - kept)
    return Rope(tuple(np.asarray(scaled, np.float32).tolist()), amplitude)


def _yarn(settings: Mapping[str, Any], theta: float, head_size: int, max_positions: int) -> tuple[np.ndarray, float]:
    original = settings.get("original_max_position_embeddings") or max_positions

    def channel_with(turns: float) -> float:
        return head_size * math.log(original / (2 * math.pi * turns)) / (2 * math.log(theta))

    def gain(strength: float) -> float:
        return 1 + 0.1 * strength * math.log(max(settings["factor"], 1))

    start, end = channel_with(settings.get("beta_fast") or 32), channel_with(settings.get("beta_slow") or 1)
    if settings.get("truncate", True):
        start, end = math.floor(start), math.ceil(end)
    start, end = max(start, 0), min(end, head_size - 1)
    kept = 1 - np.clip((np.arange(head_size // 2) - start) / (end - start or 1e-3), 0, 1)
    amplitude = settings.get("attention_factor")
    if amplitude is None:
        above, below = settings.get("mscale"), settings.get("mscale_all_dim")
        amplitude = gain(above) / gain(below) if above and below else gain(1)
    return kept, amplitude
