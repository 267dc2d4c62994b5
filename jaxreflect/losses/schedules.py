"""Schedules: factors between 0 and 1 that depend on the step, which counts from 0."""

import math

from jaxtyping import Float, Real

from jaxreflect.losses._arrays import Numeric, namespace


def hold_then_decay(step: Real[Numeric, "*B"], hold: int, decay: int) -> Float[Numeric, "*B"]:
    """1 up to step `hold`, then a linear decay to 0 at step `hold + decay`, and 0 from there on."""
    return namespace(step).clip((hold + decay - step) / max(decay, 1), 0.0, 1.0)


def hold_then_cosine(step: Real[Numeric, "*B"], hold: int, decay: int) -> Float[Numeric, "*B"]:
    """As `hold_then_decay`, along half a period of a cosine."""
    return (1 - namespace(step).cos(math.pi * hold_then_decay(step, hold, decay))) / 2


def linear_warmup(step: Real[Numeric, "*B"], steps: int) -> Float[Numeric, "*B"]:
    """Rises linearly to 1 over the first `steps` steps. It is never 0, so no step is wasted."""
    return namespace(step).minimum((step + 1) / max(steps, 1), 1.0)
