"""For each paper with a judge, a proposer or a second learner: the sign that its mechanism works, and the control."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

Keys = Mapping[str, Any]
_NONE: Keys = MappingProxyType({})


class Control(NamedTuple):
    text: str
    spoiler: str | None = None  # In controls.py.
    keys: Keys = _NONE
    config: str | None = None  # In place of the paper's.


class Sign(NamedTuple):
    """That `metric` is higher in a run of `lab:METHOD` than in its control, or with `is_lower` lower."""

    method: str
    metric: str
    control: Control
    keys: Keys = _NONE  # For both runs.
    is_lower: bool = False


ACCURACY = "eval/accuracy"
SWAPPED = Control("Swapped labels", "swapped")
SHUFFLED = Control("Shuffled rewards", "shuffled")
FROZEN_PROPOSER = Control("A frozen proposer", "unproposing")
_HARD = {"data.train": "puzzles:moves=6:dead_ends=2", "steps": 12, "rollout.prompts": 32, "rollout.group_size": 1}
_UNSEEN = Control("GRPO on plain requests", None, {"data.train": "vault", "rollout.max_new_tokens": 12}, "puzzles:grpo")

SIGNS = [
    Sign("reflective_po", "pairs/found", Control("Blank hints", "unhinted"), _HARD),
    Sign("rlrf", ACCURACY, SWAPPED),
    Sign("inspo", ACCURACY, SWAPPED),
    Sign("self_reinforcement", ACCURACY, SWAPPED, {"method.round_steps": 10, "steps": 20}),
    Sign("stepwise_dpo", ACCURACY, SWAPPED, {"method.correction_steps": 0, "steps": 12}),
    Sign("rlsf", ACCURACY, SWAPPED),
    Sign("sirlc", ACCURACY, SHUFFLED),
    Sign("ssr_zero", ACCURACY, SHUFFLED),
    Sign("rubric_self_reward", ACCURACY, SHUFFLED),
    Sign("writer_r1", ACCURACY, SHUFFLED),
    Sign("spark", "eval/verdict_accuracy", Control("GRPO", keys={"method.recycled_share": 0})),
    Sign("j1", "eval/verdict_accuracy", SHUFFLED),
    Sign("constraint_rl", ACCURACY, SHUFFLED, {"steps": 50}),
    Sign("know_rl", "feasible/agreement", SHUFFLED),
    Sign("batcoder", "rebuild/similarity", SHUFFLED),
    Sign("mr_rlvr", "puzzle/reward", SHUFFLED),
    Sign("serl", ACCURACY, SHUFFLED),
    Sign("spell", "proposals/in_band", FROZEN_PROPOSER, {"rollout.prompts": 16}),
    Sign("seif", "constraints/met", FROZEN_PROPOSER, {"method.instructor_steps": 20}, is_lower=True),
    Sign("tool_r0", "proposals/in_band", FROZEN_PROPOSER, {"method.generator_steps": 20}),
    Sign("sws", "proposals/accuracy", Control("Any problem is weak", "undiscerning"), {"steps": 40}, is_lower=True),
    Sign(
        "eva",
        "regret/rewritten",
        Control("Any prompt with a gap", keys={"method.rewritten_share": 1, "method.rewrites": 1}),
    ),
    Sign("rlanything", "verdicts/with_outcome", Control("A frozen judge", "unjudging")),
    Sign("sotopia_pi", "reward", Control("Every episode is kept", keys={"method.least_rating": 0})),
    Sign("omar", "reward", SHUFFLED),
    Sign("echo", "retry/mended", Control("A frozen critic", keys={"method.critic_rate": 0})),
    Sign("self_redteam", ACCURACY, _UNSEEN),
    Sign("safety_self_play", ACCURACY, _UNSEEN),
    Sign("triplay_rl", ACCURACY, _UNSEEN, {"steps": 30}),
]
