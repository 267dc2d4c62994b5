"""The FLOPs of a forward pass, counted from the model's shape."""

from typing import Any

import numpy as np

from jaxreflect.engine.mesh import expert_parameters, parameter_count
from jaxreflect.model.attention import Pack
from jaxreflect.model.config import Architecture


def of_head(arch: Architecture, tokens: float) -> float:
    return 2 * arch.vocab_size * arch.width * tokens


def keys_seen(arch: Architecture, position: Any) -> Any:
    """How many keys a token at `position` attends to, summed over the layers."""
    windowed = sum(arch.windowed)
    return (arch.layers - windowed) * position + windowed * np.minimum(position, arch.window or 0)


def of_token(arch: Architecture, position: Any) -> Any:
    """Through the layers."""
    weights = parameter_count(arch) - (2 - arch.tied) * arch.vocab_size * arch.width
    if arch.experts:
        weights -= expert_parameters(arch) // arch.experts.count * (arch.experts.count - arch.experts.active)
    return 2.0 * weights + 4.0 * arch.heads * arch.head_size * keys_seen(arch, position)


def of_pack(arch: Architecture, pack: Pack) -> float:
    """Through the layers. Padding is what has position 0 and is continued by nothing."""
    real = (pack.positions > 0) | (pack.ends > np.arange(1, pack.ends.shape[1] + 1))
    return float(of_token(arch, pack.positions[real]).sum())
