"""The lab: a model of a million parameters learns what some words mean. Offline, in about a minute on a CPU.

    jaxreflect train --config lab:trace --workdir runs/lab-trace
    jaxreflect train --config lab:grpo --workdir runs/lab-hard --config.data.train=lab:hard

docs/lab.md describes the model and the task, and docs/results.md gives the accuracies to expect.
"""

from ml_collections import ConfigDict

from jaxreflect.run.config import default_config
from jaxreflect.tasks.lab import language, prompts

_LABELS = (language.ANY_KIND, *language.KINDS)
# The model knows only its own wording. A method gets each of these options that it has.
_OPTIONS = {
    "annotator_prompt": prompts.ANNOTATE,
    "annotator_tokens": 8,
    "key_labels": _LABELS,
    "error_labels": _LABELS,
    "labels_prompt": prompts.LABELS,
    "solution_prompt": prompts.SOLUTION,
    "wrong_sibling_prompt": prompts.SOLUTION.format(solution="{wrong_sibling}"),
    **{f"{view}_prompt": prompts.HINT.format(hint=f"{{{view}}}") for view in ("feedback", "advice", "skill")},
    "keep_thinking": True,  # All the steps are in there.
    "skill_column": "hint",
    "coach_prompt": f"{{feedback}} {prompts.ADVISE}",
    "coach_tokens": 12,
    "feedback_characters": 64,
    "reflect_prompt": f"{prompts.WRONG} {prompts.REFLECT}",
    "reflection_tokens": 12,
    "retry_prompt": prompts.RETRY,
}


def get_config(method: str = "grpo") -> ConfigDict:
    config = default_config(method)
    config.steps = 80
    config.model.name = "lab"
    config.data.train = "lab"
    config.rollout.update(prompts=8, group_size=8, max_new_tokens=32)
    config.optimizer.learning_rate = 4e-4
    config.engine.update(micro_batch=16, wave=128)
    config.checkpoint.update(every=40, keep=1)
    config.eval.update(every=20, problems=512, temperature=1.0)
    config.method.update({key: value for key, value in _OPTIONS.items() if key in config.method})
    if config.method.get("annotator") == "self":
        config.method.annotator = "verifier"
    if config.method.get("teacher") == "model":
        config.method.teacher_model = "lab-teacher"
    return config
