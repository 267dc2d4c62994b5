"""What a method needs with its default options, found from those options and by trying its own checks."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.methods import Actor, Method, Problem, vision
from jaxreflect.run import models
from jaxreflect.run.settings import Settings
from jaxreflect.tasks.verifiers import load_verifier

# What a teacher can be shown only once the responses have been graded.
_GRADED_VIEWS = {"right_sibling", "wrong_sibling", "stored_success", "feedback", "labels"}


def needs(method: Method) -> list[str]:
    options = dataclasses.asdict(method)
    teacher = options.get("teacher")
    rewrites = options.keys() & {"rewrite_prompt", "attack_prompt"}
    verifier = "a verifier without gold answers" if rewrites else "labels"
    found = {
        "a model that sees": type(method).__module__.startswith(vision.__name__),
        "an environment": method.needs_environment,
        verifier: not method.needs_environment and _uses_verifier(method, options),
        "a `rubric` column": options.get("rubric_column") == "rubric",
        **dict.fromkeys(_required_data(method, options), True),
        "feedback": not method.needs_environment and _shows_feedback(options),
        "an expert's actions": "alternatives" in options or "critic_steps" in options,
        "legal actions from it": "predictor" in options,
        "some reference solutions": "labelled_problems" in options,
        "a model that thinks": options.get("thinking_end") or options.get("reward") == "reference",
        f"a teacher ({'another model' if teacher == 'model' else 'itself'})": teacher,
    }
    return [need for need, holds in found.items() if holds] or ["only prompts"]


def _uses_verifier(method: Method, options: dict[str, Any]) -> bool:
    """Whether the verifier's scores reach training, and not only the metrics."""
    samples = any(load.sampled for load in method.loads(Settings().rollout, 1))
    is_used = options.get("reward_weight", 1) or _GRADED_VIEWS.intersection(options.get("teacher_sees", ()))
    return method.needs_verifier and samples and bool(is_used)


def _shows_feedback(options: dict[str, Any]) -> bool:
    if (views := options.get("teacher_sees")) is None:
        return any(isinstance(value, str) and "{feedback}" in value for value in options.values())
    return "feedback" in views or ("advice" in views and "{feedback}" in options["coach_prompt"])


def _required_data(method: Method, options: dict[str, Any]) -> Iterator[str]:
    """Takes one thing after another from a complete problem, and sees whether the method then refuses it."""
    columns = {value: "text" for key, value in options.items() if key.endswith("_column") and value}
    columns |= {"forbidden": "true"}
    if "relabel" in options:
        yield "a task whose goals can be changed"
        return
    complete = Problem("probe", "In this text, 1 + 1?", answer="2", solution="It is 2.", columns=columns)

    def check(problem: Problem) -> None:
        method.check(dataclasses.replace(_checker(), problems=[problem]), problem)

    def refuses(**changes: Any) -> bool:
        try:
            check(dataclasses.replace(complete, **changes))
        except UserError:
            return True
        return False

    check(complete)
    if refuses(answer=None):
        yield "final answers"
    elif refuses(answer=None, solution=None):
        yield "reference solutions"
    for column in columns:
        if refuses(columns={name: text for name, text in columns.items() if name != column}):
            yield f"a `{column}` column"


class _Checker(Actor):
    """Has room for any prompt, in the policy and in every other model."""

    def room(self, context: Any) -> int:
        return 2**31

    def other(self, name: str) -> Actor:
        return self


@functools.cache
def _checker() -> Actor:
    settings = Settings()
    model = models.place(models.open_source("tiny"), settings.model, settings.mesh, settings.engine)
    return _Checker(model, load_verifier("unscored"), settings.rollout)
