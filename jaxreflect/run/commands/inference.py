"""The commands `generate` and `eval`."""

from collections.abc import Mapping
from typing import Any

from jaxreflect import hosts
from jaxreflect.errors import UserError
from jaxreflect.run.inference import evaluating, generating
from jaxreflect.run.inference.lazy_model import LazyModel
from jaxreflect.run.inference.spelling import as_flag
from jaxreflect.tasks.problem import Problem


@hosts.together()
def generate(model: str, prompt: str, overrides: Mapping[str, Any], revise: str | None = None) -> str:
    if not prompt.strip():
        raise UserError("The prompt is empty.")
    [reply] = generating.replies(LazyModel(model), [Problem("--prompt", prompt)], overrides, as_flag, revise)
    return reply


@hosts.together()
def evaluate(
    model: str,
    spec: str,
    overrides: Mapping[str, Any],
    replies: str | None = None,
    revise: str | None = None,
    best_of_n: str | None = None,
) -> dict[str, Any]:
    return evaluating.evaluation(LazyModel(model), spec, overrides, as_flag, revise, best_of_n, replies).metrics
