"""The lab, task, wording and schedule of each paper on finer credit, self-correction, curricula and brevity."""

from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

from jaxreflect.configs import _lab, _puzzles, lab_agents, puzzles_agents
from jaxreflect.tasks.lab import prompts as lab
from jaxreflect.tasks.puzzles import prompts

Keys = dict[str, Any]  # One without a dot is the method's.

_MOVE = r"[a-z]+>[a-z]+"
_JUDGE: Keys = {"judged_by": "model", "judge_model": "puzzles-teacher", "judge_range": (0.0, 9.0), "rollout.prompts": 4}
_SEARCH: Keys = {"data.train": "lookups", "env.name": "search_qa", "env.rules": "", "env.options": {"passages": 1}}
_SEARCH |= {"rollout.max_turns": 3, "rollout.turn_tokens": 16, "rollout.max_new_tokens": 128, "eval.samples": 8}

_ON_WORDS: dict[str, Keys] = {
    "d_core": {},
    "ssrl": {"result_pattern": r"= \d"},  # A step's result stands for a search's.
    "demo_regularised": {"cloning_steps": 4},
    "ditto": {"steps": 40, "rollout.max_new_tokens": 48},
}
ON_PUZZLES: dict[str, Keys] = {
    "rubric_em": {
        **_JUDGE,
        "data.train": "puzzles:size=80",
        "stage_pattern": rf"{_MOVE}\n(?: wait {_MOVE}\n)*",
        "stage_prompt": _puzzles.SHOWN + prompts.SCORE,
        "reflection_request": lab.REFLECT,
        "useful_prompt": prompts.VET.format(problem="{problem}", note="{reflection}"),
        "useful_scale": "verdict",
        "recall_prompt": lab.HINT.format(hint="{reflection}"),
    },
    "scft": {},
    "rlerr": {**_JUDGE, "quality_prompt": _puzzles.SHOWN + prompts.SCORE},  # Its judge can only score the whole walk.
    "sd_grpo": {"blind_prompt": "{problem}", "rollout.prompts": 4},
    "barl": {"step_tokens": 8, "rollout.group_size": 5},
    "s2r": {},
    "reflector": {"marker_pattern": "wait"},
    "csc_sql": {"voters": 4, "eval.problems": 256},
    "evoscale": {"examples": 2},
    "afterburner": {"cheaper_prompt": f"{{feedback}} {lab.RETRY}", "cost": "tokens"},
    "dars": {
        "decision_pattern": _MOVE,
        "reflection_model": "puzzles-teacher",
        "differences_prompt": f"Step {{decisions}} is wrong. {lab.REFLECT}",
        "criticise_prompt": lab.REFLECT,
        "heed_prompt": f"{{reflection}} {lab.RETRY}",
        "rounds": 2,
    },
    "her": {},
    "masa": {
        "data.train": "puzzles:fewest_moves=2:moves=6",
        "forecast_prompt": prompts.FORECAST,
        "forecast_tokens": 4,
        "top_rate": 9,
        "rate_pattern": r"(\d)",
        "length_pattern": None,  # The model can forecast only a rate.
        "concepts_pattern": None,
    },
    "space": {"data.train": "puzzles:fewest_moves=3:moves=7", "pool_problems": 64, "round_steps": 8},
    "polychromic_ppo": {"data.train": "puzzles:rules=1", "rollout.max_new_tokens": 12},  # Many lists are right.
    "self_critical": {},
    "cpo": {
        "data.train": [{"source": "puzzles:rules=5"}, {"source": "puzzles"}],
        "task_steps": 30,
        "anchor_weight": 10.0,
    },
    "pipo": {},
    # The answer is known only at the end, so every second thought counts as a check.
    "rapo": {"counted_by": "cues", "first_pattern": "<think>", "check_range": (0, 2), "refills": 1},
    "adaptive_effort": {"effort_prompt": lab.HINT.format(hint="{percent}"), "effort_range": (0.8, 1.4)},
}
_IN_DOORS: dict[str, Keys] = {
    "webseer": {**_SEARCH, "resubmit_prompt": lab.RECHECK},
    "saas": {**_SEARCH, "no_search_prompt": lab.CONCLUDE, "charge_from": 10},
    "sight": {**_SEARCH, "repeat_hint": lab.RECHECK, "missing_hint": lab.RETRY, "answer_hint": lab.CONCLUDE},
    "early_experience": {
        "world_steps": 10,
        "compare_actions_prompt": f"{{problem}} {lab.ADVISE}",
        "explanation_tokens": 16,
    },
    "critical_training": {"choose_prompt": lab.HINT.format(hint="{first}. {second}."), "critic_steps": 40},
    "cleaner": {"call_pattern": r"Use \w+", "error_pattern": "^Wrong", "cleaned_share": 0.5},
    "spear": {"tool_steps": 10, "replay_steps": 10, "replay_rows": 32},
    "rlvmr": {"tag_pattern": "(?P<explore>Use)", "action_pattern": r"Use \w+"},  # The model knows no tags.
    "arpo": {"data.train": "levels:size=32", "tried_problems": 32},
}
_IN_KEYS: dict[str, Keys] = {
    "agent_r": {
        "rate_prompt": prompts.CHECK_STEPS,
        "rating_tokens": 12,
        "admission": lab.WRONG,
        "simulations": 3,
        "rollout.group_size": 4,
    },
}
_LABS: list[tuple[Callable[[str], ConfigDict], dict[str, Keys]]] = [
    (lambda method: _lab.shared(method, {}), _ON_WORDS),
    (lambda method: _puzzles.shared(method, {}), ON_PUZZLES),
    (lab_agents.get_config, _IN_DOORS),
    (puzzles_agents.get_config, _IN_KEYS),
]
METHODS = {method for _, papers in _LABS for method in papers}


def get_config(method: str) -> ConfigDict:
    [(config, keys)] = [(base(method), papers[method]) for base, papers in _LABS if method in papers]
    for key, value in keys.items():
        *sections, name = key.split(".") if "." in key or key == "steps" else ("method", key)
        node = config[sections[0]] if sections else config
        with node.ignore_type():
            node[name] = value
    return config
