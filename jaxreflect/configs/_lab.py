"""What the configs of the labs share."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from jaxreflect.errors import UserError
from jaxreflect.methods.base import Method
from jaxreflect.methods.reflection_method import ReflectionMethod
from jaxreflect.methods.registry import find_method
from jaxreflect.methods.with_memory import WithMemory
from jaxreflect.run.config import default_config
from jaxreflect.run.settings import resolve
from jaxreflect.tasks.lab import language, prompts
from jaxreflect.tasks.puzzles import prompts as puzzles

_LABELS = (language.ANY_KIND, *language.KINDS)
_HINTS = ("feedback", "advice", "skill", "memory", "reflection", "hint")
# The model knows only its own wording. A method gets each of these options that it has.
_OPTIONS = {
    "annotator_prompt": prompts.ANNOTATE,
    "annotator_tokens": 8,
    "key_labels": _LABELS,
    "error_labels": _LABELS,
    "labels_prompt": prompts.LABELS,
    "solution_prompt": prompts.SOLUTION,
    "wrong_sibling_prompt": prompts.SOLUTION.format(solution="{wrong_sibling}"),
    **{f"{name}_prompt": prompts.HINT.format(hint=f"{{{name}}}") for name in _HINTS},
    "keep_thinking": True,  # All the steps are in there.
    "skill_column": "hint",
    "coach_prompt": f"{{feedback}} {prompts.ADVISE}",
    "coach_tokens": 12,
    "feedback_characters": 64,
    "right_verdict": prompts.RIGHT,
    "wrong_verdict": prompts.WRONG,
    "reflect_prompt": f"{{feedback}} {prompts.REFLECT}",
    "reflection_tokens": 12,
    "reflection_pattern": r"(?P<perfect>Correct)|Wrong\.(?P<advice>.+)",
    "retry_prompt": f"{{feedback}} {prompts.RETRY}",
    "history_prompt": prompts.HINT.format(hint="{turns}"),
    "turns": 1,  # It cannot say which of several attempts to redo.
    "critique": "feedback",  # It gains nothing from the final answer.
    "refine_prompt": f"{{critique}} {prompts.RETRY}",
    "write_hint_prompt": prompts.WRITE_HINT.format(problem="{problem}", solution="{reference}", level="{level}"),
    "hint_tokens": 20,
    "explain_prompt": prompts.ANSWER,
    "explanation_end": "</think>",
    "conclusion": "<answer> {answer}</answer>",
    "recheck_prompt": prompts.RECHECK,
    "first_stage_steps": 20,
    "instruction_prompt": prompts.SELF_CORRECT,
    "verify_prompt": prompts.VERIFY,
    "rethink_prompt": prompts.RETRY,
    "debate_prompt": prompts.DEBATE.format(solution="{rival}"),
    "paraphrase_prompt": prompts.PARAPHRASE,
    "paraphrase_tokens": 16,
    "cue_turn": prompts.CONCLUDE,
    **dict.fromkeys(("answer_cue", "reference_form"), "<answer> {answer}</answer>"),
    "score_token": "<|reserved|>",
    "rhythm_window": 2,  # A step of a solution has only a few tokens.
    "max_rank": 2.0,  # An answer is one of ten digits.
    # Schedules and stores for a run of 80 steps.
    "mix_from": 40,
    "shrink_steps": 80,
    "buffer_size": 256,
    "seed_steps": 20,
    "pool_samples": 4,
    "explore_steps": 20,
    "tuning_steps": 20,
    "tuning_rows": 64,
    "growth": 1.0,
}
# What episodes need in place of those.
EPISODE_OPTIONS = {
    "attempts": 3,
    "reflection_tokens": 16,
    "coach_tokens": 16,
    "reflection_pattern": r"(?P<perfect>Correct)|Step (?P<turn>\d) is wrong\.(?P<advice>.+)",
    "review_prompt": f"{{feedback}} {prompts.VERIFY}",
    "review_pattern": r"(?P<subtasks>(?: ?yes| ?no)+) (?:(?P<success>Correct)|Wrong)\.(?P<lesson>.+)",
}

# For the methods that learn in text. Only the model `puzzles` can merge notes.
_MEMORY_OPTIONS = {
    "helper_tokens": 24,
    "note_tag": "advice",
    "note_tokens": 96,
    "evidence_tokens": 64,
    "similarity": "bm25",
    "ranking": "similarity",
    "shown": 3,
    "memory_prompt": prompts.HINT.format(hint="{memory}"),
    **{f"{name}_prompt": f"{{feedback}} {prompts.ADVISE}" for name in ("lesson", "strategy", "warning", "extract")},
    **{f"{name}_prompt": f"{{feedback}} {prompts.ADVISE}" for name in ("skills", "teach", "reflect")},
    "episode_prompt": "{feedback}",
    "rewrite_prompt": puzzles.MERGE.format(notes="{instruction}\n{evidence}"),
    "trial_problems": 64,
}


def _fits(kind: type[Method], key: str, value: Any) -> bool:
    """A user's method may have a prompt of the same name that cannot fill the lab's fields. It keeps its wording."""
    try:
        return not key.endswith("_prompt") or bool(kind(**{key: value}))
    except UserError:
        return False


def shared(method: str, options: Mapping[str, Any]) -> ConfigDict:
    """`options` come before those above."""
    config = default_config(method)
    config.steps = 80
    config.model.name = "lab"
    config.data.train = "lab"
    config.rollout.update(prompts=8, group_size=8, max_new_tokens=32)
    config.optimizer.learning_rate = 4e-4
    config.engine.update(micro_batch=16, wave=128)
    config.checkpoint.update(every=40, keep=1)
    config.eval.update(every=20, problems=512, temperature=1.0)
    kind = find_method(method)
    wanted = {**_OPTIONS, **options, **(_MEMORY_OPTIONS if issubclass(kind, WithMemory) else {})}
    config.method.update({key: wanted[key] for key in wanted if key in config.method and _fits(kind, key, wanted[key])})
    if issubclass(kind, ReflectionMethod):  # One step of its stages may fill the small buffer.
        config.method.buffer_size = default_config(method).method.buffer_size
    if config.method.get("annotator") == "self":
        config.method.annotator = "verifier"
    if config.method.get("teacher") == "model":
        config.method.teacher_model = "lab-teacher"
    if "instruction_prompt" in config.method:  # One completion holds several answers.
        config.rollout.max_new_tokens = 112
    if resolve(config).method.needs_updates:
        config.optimizer.update(minibatches=2, learning_rate=2e-4)
    if config.method.get("pairs") == "data":  # The task has none, so the initial model stands in for a data set.
        config.method.pairs = "reference"
    if "explore_steps" in config.method:  # A round sees each problem once, in a group of 8.
        config.method.hard_below = 0.9
    if method in ("ppo", "omar"):  # A head that starts at zero would take most of so short a run to catch up.
        config.method.critic_rate = 4.0
    if method == "reflect_retry_reward":  # The paper's model is told only that it failed.
        config.method.update(reflect_prompt=f"{{verdict}} {prompts.REFLECT}", retry_prompt=prompts.RETRY)
    return config
