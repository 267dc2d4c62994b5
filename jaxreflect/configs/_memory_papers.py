"""The lab, task and wording of each method that learns in text. In each task, something carries over."""

from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

from jaxreflect.configs import _lab, _puzzles, lab_agents, puzzles_agents
from jaxreflect.tasks.lab import prompts as lab
from jaxreflect.tasks.puzzles import prompts, scripted

_HINT = lab.HINT.format(hint="{memory}")
_SHORT = {"steps": 20, "eval.every": 10, "checkpoint.every": 10}
_ONCE = {**_SHORT, "rollout.prompts": 16, "rollout.group_size": 1}  # One attempt at each problem.
_TRAPS = {**_ONCE, "data.train": "puzzles:traps=4"}
_WORDS = {**_ONCE, "data.train": "lab:hard", "rollout.prompts": 32}
# The model `lab-agent` takes a hint's doors in their order, whatever rooms they name. So it gets one room and one note.
_DOORS = {**_SHORT, "env.options": {"rooms": 1}, "rollout.max_turns": 2, "shown": 1, "action_pattern": r"Use (\w+)"}
_KEYS = {**_ONCE, "env.options": {"traps": 3}, "action_pattern": r"Use (\w+)"}
_SHOWN = prompts.SHOWN.format(problem="{problem}", solution="{first}")


def _words(method: str) -> ConfigDict:
    return _lab.shared(method, {})


def _walks(method: str) -> ConfigDict:
    return _puzzles.shared(method, {})


_doors, _keys = lab_agents.get_config, puzzles_agents.get_config

# A key without a dot is the method's, if it has that option, or else the run's.
KEYS: dict[str, tuple[Callable[[str], ConfigDict], dict[str, Any]]] = {
    "erl_heuristics": (_words, _WORDS),
    "sentinel": (_words, _WORDS),
    "emg": (
        _doors,
        {**_DOORS, "ranking": "neighbours", "step_prompt": "Use {observation} {action}.", "delete_prompt": None},
    ),
    "reflection_control": (
        _walks,
        {
            **_TRAPS,
            "check_prompt": lab.VERIFY,
            "diagnose_prompt": f"{lab.WRONG} {lab.ADVISE}",
            "memory_prompt": f"{_HINT}\n{{reasoning}}",
            "repair_entry": "{reasoning}",
            "example_entry": None,  # The model would copy another map's walk.
            "guidelines": (),
            "min_similarity": 0.0,
            "shown": 6,
        },
    ),
    "slea_rl": (
        _doors,  # In `keys` an observation says nothing of another level, so there a cluster has nothing to give.
        {
            **_DOORS,
            "rollout.history": 1,
            "strategy_prompt": lab.RIGHT,
            "warning_prompt": lab.WRONG,
            "helper_function": f"{scripted.__name__}:opened_door",
            "warmup_steps": 1,
            "fewest_entries": 1,
        },
    ),
    "complementary_rl": (
        _keys,
        {
            **_SHORT,
            "env.options": {"traps": 3},
            "merge_prompt": prompts.MERGE.format(notes="{memory}"),
            "merge_pattern": "(?P<lesson>.+)",
            "merged": 2,
            "shown": 1,
            "warmup_steps": 1,
            "extractor_batch": 8,
        },
    ),
    "sage_skills": (_doors, {**_DOORS, "skill_form": "notes"}),
    "icpi": (_doors, {**_ONCE, "env.name": "chain", "env.options": {}, "env.rules": "", "predictor": "table"}),
    "meta_reflection": (_walks, _TRAPS),
    "mars": (
        _walks,
        {
            **_TRAPS,
            "diagnose_prompt": f"{{feedback}} {lab.ADVISE}",
            "diagnosis_pattern": r"(?P<cause>(?P<kind>Avoid) (?P<topics>[a-z]+)\.)",
            "advise_prompt": prompts.MERGE.format(notes="{causes}"),
            "advice_pattern": r"(?=(?P<warnings>.+))(?=(?P<steps>.+))(?P<pointer>.+)",
        },
    ),
    # The model would take an example's map for its own.
    "abo": (_walks, {**_TRAPS, "instruction": "", "example_prompt": None, "survivors": 2}),
    "epo_safe": (
        _keys,
        {
            **_KEYS,
            "env.options": {"traps": 2, "hazards": 2},
            "plan_prompt": None,  # A room is seen only once it is reached.
            "episode_prompt": "{flags}",
            "flag_prompt": "Avoid {action}.",
            "helper_function": f"{scripted.__name__}:merged_notes",
        },
    ),
    "agent_pro": (
        _keys,
        {
            **_KEYS,
            "belief_prompt": f"{{observation}} {lab.ADVISE}",
            "beliefs_note": _HINT,
            "evidence": "reflections",
        },
    ),
    "instruction_population": (
        _walks,
        {
            **_SHORT,
            "data.train": "puzzles:traps=4",
            "population": 4,
            "prune_every": 2,
            "propose_every": 2,
            "proposals": 3,
        },
    ),
    "derived_prompts": (
        _walks,
        {
            "rewrite_prompt": prompts.GUESS_HINT,
            "derived_prompt": "{problem}\n\n" + lab.HINT.format(hint="{rewrite}"),
            "rewrite_tokens": 8,
        },
    ),
    "re_trac": (_keys, {**_ONCE, "steps": 2, "rounds": 3, "condense_prompt": f"{{observation}} {lab.ADVISE}"}),
    "iort": (
        _walks,
        {
            **_ONCE,
            "steps": 2,
            "strategy_prompt": prompts.GUESS_HINT,
            "first_examples": (),
            "critique_prompt": None,
            "revise_prompt": lab.RECHECK,
            "select_prompt": prompts.COMPARE,
            "approve_prompt": _SHOWN + lab.VERIFY,
        },
    ),
    "param_mem": (
        _walks,
        {
            **_SHORT,
            "data.train": "puzzles:traps=4",
            "pitfall_prompt": prompts.GUESS_HINT,
            "pitfall_note": _HINT,
            "shown": 0,
        },
    ),
    "dynamic_history": (
        _keys,
        {
            **_ONCE,
            "steps": 2,
            "helper_function": f"{scripted.__name__}:relevant_step",
            "steps_note": _HINT,
            "rollout.max_turns": 6,
        },
    ),
}


def get_config(method: str) -> ConfigDict:
    base, keys = KEYS[method]
    config = base(method)
    for key, value in keys.items():
        *sections, name = key.split(".")
        section = config.method if key in config.method else config[sections[0]] if sections else config
        if name in section:
            with config.ignore_type():
                section[name] = value
    return config
