"""Options that act only under another option's value, and so may be set to no effect."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from jaxreflect.methods.base import Method
from jaxreflect.methods.brevity import Brevity
from jaxreflect.methods.charges import Charging
from jaxreflect.methods.distillation.distilling import Distilling
from jaxreflect.methods.distillation.drift import DRIFT
from jaxreflect.methods.distillation.teachers import Teaching
from jaxreflect.methods.distillation.views import Showing
from jaxreflect.methods.optimising import Optimising
from jaxreflect.methods.replay.budget import Budgeting
from jaxreflect.methods.replay.experts import Imitating
from jaxreflect.methods.replay.replaying import Replaying
from jaxreflect.methods.self_reward.sources import Rewarding


class _Need(NamedTuple):
    owner: type
    options: str
    holds: Callable[[Any], Any]
    text: str


def _only(owner: type, options: str, switch: str, *values: str) -> _Need:
    return _Need(owner, options, lambda m: getattr(m, switch) in values, f"method.{switch}={' or '.join(values)}")


def _set(owner: type, options: str, switch: str) -> _Need:
    return _Need(owner, options, lambda m: getattr(m, switch), f"method.{switch} above 0")


_NEEDS = (
    _only(Optimising, "clip_low clip_high", "objective", "clipped", "capped", "masked"),
    _only(Optimising, "drift_rise drift_fall", "objective", "drift"),
    _set(Charging, "kl_estimator kl_enters", "kl_weight"),
    _only(Charging, "kl_estimator", "kl_enters", "loss"),
    _set(Brevity, "cues cue_limits cue_shares", "brevity_weight"),
    _set(Imitating, "expert_weight", "expert_below"),
    _only(Budgeting, "fewest_samples most_samples", "budget", "knapsack"),
    _only(Replaying, "replayed", "replay", "successes"),
    _only(Replaying, "reuse success_share", "replay", "buffer"),
    _only(Rewarding, "soft_majority min_share", "reward", "majority"),
    _only(Rewarding, "vote_centre vote_width min_votes dissent_penalty weighs_problems", "reward", "soft_votes"),
    _only(Rewarding, "most_steps pooling min_consistency", "reward", "consistency"),
    _only(Rewarding, "rater fading length_weight min_spread", "reward", "reference"),
    _only(Rewarding, "rater_refresh", "rater", "periodic"),
    _only(Teaching, "teacher_refresh", "teacher", "periodic"),
    _only(Teaching, "teacher_rate", "teacher", "average"),
    _Need(Teaching, "decay_steps", lambda m: m.hold_steps is not None, "method.hold_steps"),
    _Need(
        Showing,
        "stored_successes stored_problems",
        lambda m: "stored_success" in m.teacher_sees,
        "stored_success in method.teacher_sees",
    ),
    _Need(Showing, "skills skill_count", lambda m: "skill" in m.teacher_sees, "skill in method.teacher_sees"),
    _only(Distilling, "top_k tail", "support", "student_top_k", "teacher_top_k"),
    _only(Distilling, "ratio_cap replaces_policy", "enters", "loss"),
    _Need(Distilling, "mixture", lambda m: "jensen_shannon" in m.routes.values(), "the divergence jensen_shannon"),
    _Need(Distilling, "gate_sharpness", lambda m: "gated" in m.routes.values(), "the divergence gated"),
    _Need(
        Distilling,
        "weight_margin weight_cap",
        lambda m: m.enters == "weight" or isinstance(m, DRIFT),
        "method.enters=weight",
    ),
    _set(
        Distilling,
        "brevity_weight advantage_scale advantage_ddof advantage_eps leave_one_out advantage_shift advantage_cap",
        "reward_weight",
    ),
    _Need(
        Distilling,
        "objective ratio clip_low clip_high dual_clip",
        lambda m: m.reward_weight or m.enters != "loss",
        "method.reward_weight above 0",
    ),
)


def idle_options(method: Method) -> Iterator[str]:
    """A sentence on each option that is not at its default, and cannot act."""
    defaults = type(method)()
    for need in _NEEDS:
        if isinstance(method, need.owner) and not need.holds(method):
            for name in need.options.split():
                if (value := getattr(method, name)) != getattr(defaults, name):
                    yield f"method.{name}={value} does nothing without {need.text}. Set that, or leave it out."
