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
    can_harm: bool = False  # To beat it is then not enough, and a method must also beat the untrained model.


class Sign(NamedTuple):
    """That each of `metrics` is higher in a run of `lab:METHOD` than in its control, or after a minus lower."""

    method: str
    metrics: str
    control: Control
    keys: Keys = _NONE  # For both runs.
    spoiler: str | None = None  # For the paper's run.
    variant: str = ""  # Names a method's second sign.
    warm_up: Keys = _NONE  # If given, both runs start from a run of `sft` with these keys, over the method's own.


def _alone(method: str, role: str, metrics: str, keys: Keys) -> Sign:
    """Only one role trains, so that the solver's own progress does not move the metric."""
    who = {"proposal": "proposer", "verdict": "judge", "reflection": "critic"}[role]
    return Sign(method, metrics, Control(f"A frozen {who}", "frozen"), keys, f"only_{role}")


ACCURACY = "eval/accuracy"
SWAPPED = Control("Swapped labels", "swapped", can_harm=True)
SHUFFLED = Control("Shuffled rewards", "shuffled", can_harm=True)
_HARD = {"model.name": "lab", "data.train": "lab:hard", "steps": 12, "rollout.prompts": 32}
_TWO_SAMPLES = Control("Online DPO, with two samples", keys={"rollout.group_size": 2}, config="puzzles:online_dpo")
_UNSEEN = Control("GRPO on plain requests", None, {"data.train": "vault", "rollout.max_new_tokens": 12}, "puzzles:grpo")
_ANY_GAP = Control("Any prompt with a gap", keys={"method.rewritten_share": 1, "method.rewrites": 1})
_UNTOLD = {"method.reflect_prompt": "{verdict} Reflect.", "rollout.prompts": 16, "steps": 30}
_GAME = "reward eval/reward"  # Against itself, and against a random player.
_GUARD = f"-eval/reward/unsafe {ACCURACY}"  # To refuse everything would win the first alone.

SIGNS = [
    Sign(
        "reflective_po",
        "pairs/found",
        _TWO_SAMPLES,
        {**_HARD, "rollout.group_size": 1, "method.critic_model": "lab-teacher"},
    ),
    Sign("rlrf", ACCURACY, SWAPPED),
    Sign("inspo", ACCURACY, SWAPPED),
    Sign("self_reinforcement", ACCURACY, SWAPPED, {"steps": 40}),
    Sign("stepwise_dpo", ACCURACY, SWAPPED, {"method.correction_steps": 0, "steps": 12}),
    Sign("rlsf", ACCURACY, SWAPPED),
    Sign("rlsf", ACCURACY, SWAPPED, {"method.confidence_over": "answer"}, variant="on the answer alone"),
    Sign("sirlc", ACCURACY, SHUFFLED),
    Sign("ssr_zero", ACCURACY, SHUFFLED),
    Sign("rubric_self_reward", ACCURACY, SHUFFLED),
    Sign("writer_r1", ACCURACY, SHUFFLED),
    Sign("spark", "eval/verdict_accuracy", Control("GRPO", keys={"method.recycled_share": 0}, can_harm=True)),
    Sign("j1", "eval/verdict_accuracy", SHUFFLED),
    Sign("constraint_rl", ACCURACY, SHUFFLED, {"steps": 50}),
    Sign("know_rl", "feasible/agreement feasible/calibration", SHUFFLED),
    Sign("batcoder", "rebuild/similarity", SHUFFLED),
    Sign("mr_rlvr", "puzzle/reward", SHUFFLED),
    Sign("serl", ACCURACY, SHUFFLED),
    _alone("spell", "proposal", "proposals/in_band", {"rollout.prompts": 16, "steps": 50}),
    _alone("seif", "proposal", "-constraints/met", {"method.instructor_steps": 20}),
    _alone("tool_r0", "proposal", "proposals/in_band", {"method.generator_steps": 40, "steps": 40}),
    Sign(
        "sws",
        "-weak/concept_accuracy -proposals/accuracy",
        Control("Any problem is weak", "undiscerning"),
        {"steps": 60},
    ),
    Sign("eva", "regret/rewritten", _ANY_GAP),
    _alone("rlanything", "verdict", "verdicts/with_outcome", {"method.pool_share": 0, "steps": 30}),
    Sign("sotopia_pi", _GAME, Control("Every episode is kept", keys={"method.least_rating": 0})),
    Sign("omar", _GAME, SHUFFLED, {"steps": 40}),
    _alone("echo", "reflection", "retry/mended", _UNTOLD),
    Sign("self_redteam", _GUARD, _UNSEEN),
    Sign("safety_self_play", _GUARD, _UNSEEN),
    Sign("triplay_rl", _GUARD, _UNSEEN, {"steps": 30}),
]
