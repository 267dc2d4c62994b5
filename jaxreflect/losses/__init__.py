"""Arrays in, arrays out. Nothing here knows of models, tokenizers or meshes.

Shapes: `G` samples of a group, `N` responses, `T` response tokens, `V` vocabulary.
"""

from jaxreflect.losses.advantages import group_advantages
from jaxreflect.losses.aggregation import aggregate
from jaxreflect.losses.costs import tightened_cost, tool_cost_reward
from jaxreflect.losses.divergences import clipped_teacher_mass, divergence, forward_kl, reverse_kl, sampled_divergence
from jaxreflect.losses.policy import clipped_policy_loss, reference_kl, sampler_correction
from jaxreflect.losses.reflection import improvement_reward, retry_reward, transition_reward
from jaxreflect.losses.schedules import hold_then_decay, linear_warmup
from jaxreflect.losses.teaching import departure_weight, future_cost, gate, gated_gap, hint_contrast, shift_keeping_sign

__all__ = [
    "aggregate",
    "clipped_policy_loss",
    "clipped_teacher_mass",
    "departure_weight",
    "divergence",
    "forward_kl",
    "future_cost",
    "gate",
    "gated_gap",
    "group_advantages",
    "hint_contrast",
    "hold_then_decay",
    "improvement_reward",
    "linear_warmup",
    "reference_kl",
    "retry_reward",
    "reverse_kl",
    "sampled_divergence",
    "sampler_correction",
    "shift_keeping_sign",
    "tightened_cost",
    "tool_cost_reward",
    "transition_reward",
]
