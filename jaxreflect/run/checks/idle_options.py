"""Options that act only under another option's value, and so may be set to no effect.

Wording, skills and capacities are not listed, since a config may keep them ready for a part that a flag switches on.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jaxreflect.engine.optimizer import ignored_keys
from jaxreflect.engine.update_rules import RULES
from jaxreflect.errors import UserError
from jaxreflect.methods.agents.starpo_s import StarPOS
from jaxreflect.methods.distillation.drift import DRIFT
from jaxreflect.methods.on_pairs import PreferenceOptions
from jaxreflect.methods.parts.budget import BudgetOptions
from jaxreflect.methods.parts.buffer import BufferOptions
from jaxreflect.methods.parts.distillation import DivergenceOptions
from jaxreflect.methods.parts.evidence import EvidenceOptions
from jaxreflect.methods.parts.imitation import ImitationOptions
from jaxreflect.methods.parts.judges import JudgeOptions
from jaxreflect.methods.parts.pairs import PairOptions
from jaxreflect.methods.parts.penalties import BrevityOptions, PenaltyOptions, kl_in_reward
from jaxreflect.methods.parts.planning import PlanningOptions
from jaxreflect.methods.parts.policy_loss import LossOptions
from jaxreflect.methods.parts.problem_filter import FilterOptions
from jaxreflect.methods.parts.recall import RankingOptions
from jaxreflect.methods.parts.replay import ReplayOptions
from jaxreflect.methods.parts.rewards import RewardOptions
from jaxreflect.methods.parts.similarity import SimilarityOptions
from jaxreflect.methods.parts.store import StoreOptions
from jaxreflect.methods.parts.teacher_context import ContextOptions
from jaxreflect.methods.parts.teachers import TeacherOptions
from jaxreflect.methods.parts.text_search import SearchOptions
from jaxreflect.methods.parts.tool_costs import ToolCostOptions
from jaxreflect.methods.reflection.expo import ExPO
from jaxreflect.methods.reflection.sage import SAGE
from jaxreflect.methods.reflection.score import SCoRe
from jaxreflect.methods.registry import METHODS
from jaxreflect.methods.self_reward.covo import CoVo
from jaxreflect.methods.storing import Storing
from jaxreflect.model.remote import is_remote
from jaxreflect.run.settings import Resolved, Settings
from jaxreflect.run.storage import former_defaults
from jaxreflect.run.storage.directory import flatten

logger = logging.getLogger(__name__)


class _Need(NamedTuple):
    owner: type | tuple[type, ...]
    options: str
    holds: Callable[[Any], Any]
    text: str


def _only(owner: type, options: str, switch: str, *values: str) -> _Need:
    return _Need(owner, options, lambda m: getattr(m, switch) in values, f"method.{switch}={' or '.join(values)}")


def _set(owner: type, options: str, switch: str) -> _Need:
    return _Need(owner, options, lambda m: getattr(m, switch), f"method.{switch} above 0")


def _shown(view: str, options: str) -> _Need:
    return _Need(ContextOptions, options, lambda m: view in m.teacher_sees, f"{view} in method.teacher_sees")


_NEEDS = (
    _only(LossOptions, "clip_low clip_high", "objective", "clipped", "capped", "masked"),
    _only(LossOptions, "drift_rise drift_fall", "objective", "drift"),
    _set(PenaltyOptions, "kl_estimator kl_enters", "kl_weight"),
    _only(PenaltyOptions, "kl_estimator", "kl_enters", "loss"),
    _Need(PenaltyOptions, "penalty_estimator", kl_in_reward, "method.kl_enters=reward and method.kl_weight above 0"),
    _set(BrevityOptions, "cues cue_limits cue_shares", "brevity_weight"),
    _set(ImitationOptions, "expert_weight", "expert_below"),
    _only(BudgetOptions, "fewest_samples most_samples", "budget", "knapsack"),
    _only(ReplayOptions, "replayed", "replay", "successes"),
    _Need(ReplayOptions, "earlier_share", lambda m: m.replay_from, "method.replay_from"),
    _only(ReplayOptions, "earlier_share", "replay", "buffer"),
    _only(ToolCostOptions, "cost_column", "tool_cost", "fixed", "tightened"),
    _only(FilterOptions, "filter_every", "reward", "reference"),
    _set(FilterOptions, "filter_problems hardest_share max_rank steady_share carried_share", "filter_every"),
    _set(DRIFT, "rhythm_scale", "rhythm_window"),
    _only(BufferOptions, "reuse success_share", "replay", "buffer"),
    _only(RewardOptions, "soft_majority min_share", "reward", "majority"),
    _only(RewardOptions, "vote_centre vote_width min_votes dissent_penalty weighs_problems", "reward", "soft_votes"),
    _only(RewardOptions, "most_steps scores_every_line pooling min_consistency", "reward", "consistency"),
    _only(RewardOptions, "rater fading length_weight min_spread", "reward", "reference"),
    _only(RewardOptions, "rater_refresh", "rater", "periodic"),
    _only(
        RewardOptions,
        "judged_by judge_votes judge_temperature judge_scale judge_criteria rubric_column unread_score",
        "reward",
        "judge",
    ),
    _only(JudgeOptions, "judge_refresh", "judged_by", "periodic"),
    _only(JudgeOptions, "judge_model", "judged_by", "model"),
    _only(TeacherOptions, "teacher_refresh", "teacher", "periodic"),
    _only(TeacherOptions, "teacher_rate", "teacher", "average"),
    _Need((TeacherOptions, ExPO), "decay_steps", lambda m: m.hold_steps is not None, "method.hold_steps"),
    _only(SAGE, "min_accuracy max_accuracy", "levels_from", "history"),
    _Need(SCoRe, "second_stage_steps", lambda m: m.cycles > 1, "method.cycles above 1"),
    _Need(CoVo, "advantage_ddof", lambda m: not m.is_whitened, "method.whitens=False"),
    _only(PairOptions, "chosen_column rejected_column unusable_pairs", "pairs", "data"),
    _only(PreferenceOptions, "target_margin", "form", "simpo"),
    _Need(StarPOS, "discount gae_lambda value_clip critic_rate", lambda m: m.critic, "method.critic=True"),
    _Need(
        StarPOS,
        "advantage_scale advantage_ddof advantage_eps leave_one_out advantage_shift advantage_cap",
        lambda m: not m.critic,
        "method.critic=False",
    ),
    _only(SimilarityOptions, "embedding_model", "similarity", "embedding"),
    _only(RankingOptions, "ranked", "ranking", "model"),
    _only(StoreOptions, "same_above", "admission", "novel"),
    _only(StoreOptions, "banned_words trusted_sources most_risk", "admission", "screened"),
    _only(Storing, "expert_column", "writer", "edits"),
    _only(SearchOptions, "survivors", "selection", "beam"),
    _only(EvidenceOptions, "flags false_alarms", "evidence", "failures", "episodes"),
    _only(PlanningOptions, "examples predict_tries helper_model helper_function", "predictor", "model"),
    _shown("advice", "coach"),
    _shown("stored_success", "stored_successes stored_problems"),
    _shown("skill", "skill_count"),
    _only(DivergenceOptions, "top_k tail", "support", "student_top_k", "teacher_top_k"),
    _only(DivergenceOptions, "ratio_cap replaces_policy entropy_bonus_weight high_entropy_share", "enters", "loss"),
    _Need(
        DivergenceOptions, "mixture", lambda m: "jensen_shannon" in m.routes.values(), "the divergence jensen_shannon"
    ),
    _Need(DivergenceOptions, "gate_sharpness", lambda m: "gated" in m.routes.values(), "the divergence gated"),
    _Need(
        DivergenceOptions,
        "weight_margin weight_cap",
        lambda m: m.enters == "weight" or isinstance(m, DRIFT),
        "method.enters=weight",
    ),
    _set(
        DivergenceOptions,
        "brevity_weight advantage_scale advantage_ddof advantage_eps leave_one_out advantage_shift advantage_cap "
        "entropy_bonus_weight high_entropy_share",
        "reward_weight",
    ),
    _Need(
        DivergenceOptions,
        "objective ratio clip_low clip_high dual_clip",
        lambda m: m.reward_weight or m.enters != "loss",
        "method.reward_weight above 0",
    ),
)


# Outside the method, each of these switches is off at its default.
_SWITCHES = {
    "lora.rank": "lora.alpha lora.targets lora.base_dtype",
    "env.name": "env.rules rollout.max_turns rollout.turn_tokens rollout.history",
    "rollout.repetition_penalty": "rollout.penalty_window",
    "rollout.ending_penalty": "rollout.ending_length",
    "rollout.ending_length": "rollout.ending_penalty",
    "curriculum.score": "curriculum.share curriculum.temperature",
    "endpoint.helper_url": "endpoint.helper_key_variable",
    "optimizer.decay_steps": "optimizer.decay_start optimizer.final_fraction",
    "optimizer.weight_decay": "optimizer.decay_norms",
}
# These ask for a behaviour that the run would lack. The rest only tune a part that is off, as in any ablation.
_REQUESTS = (
    "kl_estimator kl_enters brevity_weight success_share ratio_cap replaces_policy soft_majority min_share rater "
    "fading length_weight min_spread pooling coach tail objective ratio dual_clip advantage_scale leave_one_out "
    "advantage_shift advantage_cap history ending_penalty weight_decay base_dtype earlier_share cost_column "
    "judged_by judge_model judge_criteria rubric_column banned_words expert_column url helper_url "
    "entropy_bonus_weight high_entropy_share"
)


def idle_options(config: Resolved) -> dict[str, str]:
    """What each key needs that is not at its default, and cannot act."""
    values, defaults = flatten(config.record()), flatten(config.defaults())
    needs = {
        key: switch for switch, keys in _SWITCHES.items() if values[switch] == defaults[switch] for key in keys.split()
    }
    if config.settings.optimizer.decay_to_end:
        needs.pop("optimizer.final_fraction", None)
    if not any(map(is_remote, [config.settings.model.name, *config.method.other_models()])):
        needs |= dict.fromkeys(["endpoint.url", "endpoint.helper_url"], "a model that is named endpoint:NAME")
    for need in _NEEDS:
        if isinstance(config.method, need.owner) and not need.holds(config.method):
            needs |= {f"method.{name}": need.text for name in need.options.split()}
    needs = _optimizer_needs(config.settings) | needs
    former = flatten(former_defaults.defaults(config))  # A stored run may hold one that nobody has set.
    return {key: need for key, need in needs.items() if values[key] not in (defaults[key], former[key])}


def _optimizer_needs(settings: Settings) -> dict[str, str]:
    name, needs = settings.optimizer.name, {}
    for key, argument in ignored_keys(settings.optimizer).items():
        readers = " or ".join(other for other, rule in RULES.items() if rule.reads(argument))
        needs[f"optimizer.{key}"] = (
            f"optimizer.name={readers}" if name in RULES else f"an argument {argument} in {name}"
        )
    return needs | ({"optimizer.decay_norms": "lora.rank=0"} if settings.lora.rank else {})


def _sentence(config: Resolved, key: str, need: str) -> str:
    return f"{key}={flatten(config.record())[key]!r} does nothing without {need}."


def warn_of_idle_options(config: Resolved) -> None:
    for key, need in idle_options(config).items():
        logger.warning("%s", _sentence(config, key, need))


def refuse_idle_options(configs: Sequence[Resolved]) -> None:
    """Refuses a request that acts in none of `configs`, which are one run or the arms of a sweep."""
    arms = [(config, flatten(config.record()), idle_options(config)) for config in configs]
    for config, values, idle in arms:
        # A user's subclass may read an option in its own way.
        for key, need in idle.items() if config.method_name in METHODS else ():
            acts = any(key not in unmet and (key, values[key]) in other.items() for _, other, unmet in arms)
            if not acts and key.partition(".")[2] in _REQUESTS.split():
                raise UserError(f"{_sentence(config, key, need)} Set that, or leave it out.")
