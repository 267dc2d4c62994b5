"""Lets one formula serve traced arrays and host values."""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Numeric = Any  # A JAX array, a NumPy array, a list or a scalar.


def namespace(*values: Numeric) -> ModuleType:
    """`jax.numpy` if any value is a JAX array, else `numpy`: ragged host data then compiles nothing."""
    return jnp if any(isinstance(value, jax.Array) for value in values) else np
