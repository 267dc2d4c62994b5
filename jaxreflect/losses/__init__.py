"""Arrays in, arrays out. Nothing here knows of models, tokenizers or meshes.

Shapes: `G` samples of a group, `N` responses, `T` response tokens, `V` vocabulary.
"""

from jaxreflect.losses.advantages import group_advantages
from jaxreflect.losses.aggregation import aggregate
from jaxreflect.losses.divergences import clipped_teacher_mass, forward_kl, reverse_kl
from jaxreflect.losses.policy import clipped_policy_loss, reference_kl, sampler_correction
from jaxreflect.losses.reflection import improvement_reward, retry_reward, transition_reward
from jaxreflect.losses.schedules import hold_then_decay, linear_warmup

__all__ = [
    "aggregate",
    "clipped_policy_loss",
    "clipped_teacher_mass",
    "forward_kl",
    "group_advantages",
    "hold_then_decay",
    "improvement_reward",
    "linear_warmup",
    "reference_kl",
    "retry_reward",
    "reverse_kl",
    "sampler_correction",
    "transition_reward",
]
