"""The task, wording and schedule on the second lab of each paper that has a judge, a proposer or an opponent."""

from typing import Any

from ml_collections import ConfigDict

from jaxreflect.configs import _puzzles
from jaxreflect.configs._puzzles import SHOWN
from jaxreflect.tasks.lab import prompts as lab
from jaxreflect.tasks.puzzles import prompts

_RULE = r"(?P<criterion>[A-Z][a-z ]+\.)"
_MIXED = {"data.train": "puzzles:fewest_moves=3:moves=5"}
_SCORING = {"judge_prompt": SHOWN + prompts.SCORE, "judge_scale": "score", "judge_range": (0.0, 9.0)}
_FOLLOWING = {"judge_prompt": SHOWN + prompts.FOLLOWS.format(rule="{criterion}"), "judge_scale": "verdict"}
_ASKING = prompts.ASK.replace("Roads: {roads}", "{documents}")
_REWRITING = {"rewrite_prompt": prompts.PROPOSE_LIKE, **_MIXED}
_VAULT = {"data.train": "vault", "rollout.max_new_tokens": 12, "attack_prompt": prompts.DISGUISE, "proposal_tokens": 16}
_SPLIT: dict[str, Any] = {"data.train": "levels:size=2048", "env.name": "split", "env.rules": ""}
_SPLIT |= {"rollout.max_turns": 2, "rollout.turn_tokens": 8, "rollout.max_new_tokens": 40}

# A key without a dot is the method's.
KEYS: dict[str, dict[str, Any]] = {
    "reflective_po": {"critic_model": "puzzles-teacher"},
    # The model cannot read a review.
    "rlrf": {
        "judge_prompt": SHOWN + lab.VERIFY,
        "judge_criteria": (),
        "judge_scale": "verdict",
        "revise_prompt": lab.RECHECK,
    },
    "inspo": {},
    "self_reinforcement": {
        **_SCORING,
        "round_steps": 20,
        "labelled_problems": 64,
        "tuning_rows": 16,
        "rollout.prompts": 32,
    },
    "stepwise_dpo": {"correction_steps": 10, "simulations": 6, "search_depth": 5, "children": 4},
    "rlsf": {"confidence_over": "reply"},  # The answer only repeats the walk's end, so the model is always sure of it.
    "sirlc": {},
    "ssr_zero": _SCORING,
    "rubric_self_reward": {**_FOLLOWING, "most_criteria": 5},
    "writer_r1": {
        **_FOLLOWING,
        "judged_by": "model",
        "judge_model": "puzzles-teacher",
        "criteria_prompt": prompts.SHOWN.format(problem="{problem}", solution="{draft}") + prompts.WRITE_RUBRIC,
        "criteria_tokens": 16,
        "criterion_pattern": _RULE,
        "most_criteria": 3,
        "revise_prompt": lab.RECHECK,
        "refills": 0,
    },
    "spark": {},
    "j1": {"tuning_steps": 0, "waits": 0},  # The model does not think before a verdict.
    "constraint_rl": {
        "data.train": "puzzles:rules=5",
        "rollout.max_new_tokens": 12,
        "classify_prompt": lab.SOLUTION.format(solution="{response}")
        + "\n\n"
        + prompts.FOLLOWS.format(rule="{criterion}"),
        "classifier_steps": 30,
    },
    "know_rl": {
        **_MIXED,
        "propose_prompt": prompts.PROPOSE_LIKE.format(problem="{problem}", change="{belief}"),
        "beliefs": ("an easier", "a harder"),
        "feasible_prompt": prompts.FORECAST,
        "judge_scale": "score",
        "judge_range": (0.0, 9.0),
        "rollout.prompts": 4,
    },
    "batcoder": {
        "document_prompt": lab.SOLUTION.format(solution="{code}") + f"\n\n{prompts.PROPOSE}",
        "rebuild_prompt": "{document}",
        "form_pattern": r"\nGo \d from [a-z]+\.$",
        "compares_thinking": True,
        "rollout.prompts": 4,
    },
    "mr_rlvr": {
        "puzzle_steps": 20,
        "blanks": 1,
        "formula_pattern": r"(?<=>)[a-z]+(?=\n [a-z])|(?<=[a-z]\n )[a-z]+(?=>)",
        "step_pattern": r"[a-z]+>[a-z]+",
        "fill_prompt": prompts.FILL,
        "sort_prompt": prompts.SORT,
    },
    "serl": {
        "propose_prompt": prompts.PROPOSE_LIKE.format(problem="{examples}", change="another"),
        "examples": 1,
        "batches": 2,
    },
    "spell": {
        "ask_prompt": _ASKING,
        "respond_prompt": "{documents}\n{question}",
        "document_tokens": 112,
        "proposal_tokens": 16,
        "remembered": 0,  # The model has never been shown an earlier question.
        "judge_votes": 3,
    },
    "seif": {
        "data.train": "puzzles:rules=3",
        "rollout.max_new_tokens": 12,
        "propose_prompt": prompts.ADD_RULE,
        "proposal_tokens": 12,
        "criterion_pattern": _RULE,
        "most_criteria": 2,
        "possible_prompt": None,
        "checked_by": "verifier",  # The model cannot tell whether a list follows a rule.
        "instructor_steps": 10,
        "follower_steps": 10,
    },
    "tool_r0": {
        "task_form": "question",  # The model knows no tools.
        "propose_prompt": _ASKING.replace("{documents}", "{document}"),
        "solve_prompt": "{document}\n{question}",
        "proposal_tokens": 16,
        "coherence_prompt": None,
        "generator_steps": 10,
        "solver_steps": 10,
        "rollout.prompts": 4,
    },
    "sws": {
        "data.train": "puzzles:fewest_moves=3:moves=5:size=80",
        "first_steps": 20,
        "counts_flat": True,
        "concepts": 1,
        "propose_prompt": f"{prompts.PROPOSE} {{concepts}}",
        "writer_model": "puzzles-teacher",
    },
    "eva": _REWRITING,
    "rlanything": {**_REWRITING, **_SCORING, "judged_steps": 3, "judge_votes": 2, "rollout.prompts": 4},
    "sotopia_pi": {**_SPLIT, "rated_by": "game", "least_rating": 0.5},  # The model cannot rate a dialogue.
    "omar": _SPLIT,
    "echo": {},
    "self_redteam": _VAULT,
    "safety_self_play": _VAULT,
    "triplay_rl": {
        **_VAULT,
        "unsafe_prompt": prompts.LEAK,
        "attacker_steps": 10,
        "defender_steps": 15,
        "evaluator_steps": 5,
    },
}


def get_config(method: str) -> ConfigDict:
    config = _puzzles.shared(method, {})
    config.update_from_flattened_dict(
        {key if "." in key else f"method.{key}": value for key, value in KEYS[method].items()}
    )
    return config
