"""The commands `generate` and `eval`."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxreflect import hosts, images
from jaxreflect.errors import UserError
from jaxreflect.run.inference import evaluating, generating
from jaxreflect.run.inference.lazy_model import LazyModel
from jaxreflect.run.inference.spelling import as_flag
from jaxreflect.tasks.data.pictures import with_images
from jaxreflect.tasks.problem import Problem


@hosts.together()
def generate(
    model: str,
    prompt: str,
    overrides: Mapping[str, Any],
    revise: str | None = None,
    memory: str | None = None,
    image_files: Sequence[str] = (),
) -> str:
    if image_files:
        [message] = with_images([{"role": "user", "content": prompt}], {"image": [*map(images.image, image_files)]})
        prompt = message["content"]
    if not prompt.strip():
        raise UserError("The prompt is empty.")
    problems = [Problem("--prompt", prompt)]
    [reply] = generating.replies(LazyModel(model), problems, overrides, as_flag, revise, _source(memory))
    return reply


@hosts.together()
def evaluate(
    model: str,
    spec: str,
    overrides: Mapping[str, Any],
    replies: str | None = None,
    revise: str | None = None,
    best_of_n: str | None = None,
    memory: str | None = None,
) -> dict[str, Any]:
    given = as_flag, revise, best_of_n, replies, _source(memory)
    return evaluating.evaluation(LazyModel(model), spec, overrides, *given).metrics


def _source(flag: str | None) -> bool | str:
    return flag is None or (flag.lower() != "none" and flag)
