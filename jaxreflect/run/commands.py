"""Using a model or a verifier outside training: `generate`, `eval` and `grade`."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxreflect import hosts
from jaxreflect.engine.packing import chunks
from jaxreflect.errors import UserError
from jaxreflect.methods.actor import Actor, Group
from jaxreflect.options import build
from jaxreflect.run import evaluation, models
from jaxreflect.run.config import with_overrides
from jaxreflect.run.directory import json_lines
from jaxreflect.run.grading import Verifiers
from jaxreflect.run.problems import subset, with_system
from jaxreflect.run.settings import Settings
from jaxreflect.tasks import data
from jaxreflect.tasks.graders import GRADERS
from jaxreflect.tasks.problem import Problem, Verifier
from jaxreflect.tasks.verifiers import describe_verifier, load_verifier, needs_local_judge

logger = logging.getLogger(__name__)

_ROWS_AT_ONCE = 512


def _settings(model: str, overrides: Mapping[str, Any], spec: str = "") -> Settings:
    """A run directory is prompted and graded as in training, but for a verifier that would run its code."""
    values: dict[str, Any] = {}
    if stored := models.stored_run(model):
        rollout = {key: stored["rollout"][key] for key in ("max_new_tokens", "cut_off", "cut_off_score")}
        values = {"model": stored["model"], "data": {"system": stored["data"]["system"]}, "rollout": rollout}
        # Columns and verifier belong to the run's data, so other data does not get them.
        if spec and Path(spec).resolve() in [
            Path(own).resolve() for own in (stored["data"]["train"], *stored["data"]["eval"])
        ]:
            values["data"]["columns"] = stored["data"].get("columns", {})
            values["verifier"] = stored["verifier"] if stored["verifier"] in GRADERS else None
    return build(Settings, with_overrides(values, {**overrides, "model.name": model}))


class _Opened:
    """A model whose prompts can be checked before its weights are loaded."""

    def __init__(self, settings: Settings, verifier: Verifier) -> None:
        models.enable_compilation_cache()
        self._source = models.open_source(settings.model.name)
        model = models.place(self._source, settings.model, settings.mesh, settings.engine)
        self.checker = Actor(model, verifier, settings.rollout, (settings.seed,))

    def load(self) -> Actor:
        return dataclasses.replace(self.checker, model=models.with_weights(self.checker.model, self._source))


@hosts.together()
def generate(model: str, prompt: str, overrides: Mapping[str, Any]) -> str:
    settings = _settings(model, {"rollout.temperature": 0.0, **overrides})
    if not prompt.strip():
        raise UserError("The prompt is empty.")
    opened = _Opened(settings, load_verifier("exact"))
    context = opened.checker.prompt(Problem("--prompt", prompt, system=settings.data.system))
    opened.checker.require_room("--prompt", context, settings.rollout.max_new_tokens)
    [[sample]] = opened.load().sample([context])
    if not sample.stopped:
        logger.warning("The reply was cut off after %d tokens. Raise --max-new-tokens.", len(sample.tokens))
    return sample.text


@hosts.together()
def evaluate(model: str, spec: str, overrides: Mapping[str, Any], replies: str | None = None) -> dict[str, Any]:
    """The measures of a model on all problems of `spec`, or on `eval.problems` of them if that is given."""
    settings = _settings(model, overrides, spec)
    hosts.require_same("their command", {"--data": spec, **overrides}, "Run the same command on every host.")
    config = settings.eval
    if config.samples > 1 and "eval.temperature" not in overrides:
        config = dataclasses.replace(config, temperature=1.0)  # Greedy samples would all be the same.
    if not config.problems:
        raise UserError("--problems must be at least 1. Leave it out for all problems.")
    problems = data.load_problems(spec, "test", settings.data.columns)
    if "eval.problems" in overrides:
        problems = subset(problems, config.problems)
    with contextlib.closing(Verifiers(settings)) as verifiers:
        own = evaluation.EvalSet(with_system(problems, settings.data.system), verifiers.for_problems(problems))
        opened = _Opened(settings, own.verifier)
        own.check(opened.checker)
        groups: list[Group] = []
        with _new_file(replies if hosts.is_leader() else None) as file:
            for done in own.attempt(opened.load(), config):
                groups += done
                logger.info("Evaluated %d of %d problems", len(groups), len(problems))
                if file:
                    file.write(json_lines(_replies(done, verifiers.spec(problems))))
    return {
        "model": model,
        "data": spec,
        "verifier": describe_verifier(verifiers.spec(problems)),
        "problems": len(problems),
        "samples": config.samples,
        "temperature": config.temperature,
        "max_new_tokens": settings.rollout.max_new_tokens,
        **evaluation.measure(groups),
    }


def _replies(groups: Sequence[Group], verifier: Any) -> Iterator[dict[str, Any]]:
    """Each problem's own record with a reply added, so that `grade` finds the same layout."""
    for group in groups:
        problem = group.problem
        record = problem.columns or {"prompt": problem.prompt, "answer": problem.answer}
        for sample, verdict in zip(group.samples, group.verdicts, strict=True):
            reply = {"response": sample.text, "completion_ids": sample.tokens, "stopped": sample.stopped}
            yield {**record, **reply, "verifier": describe_verifier(verifier), "correct": verdict.correct}


def _new_file(path: str | None) -> Any:
    try:
        return Path(path).open("xb") if path else contextlib.nullcontext()
    except OSError as error:
        raise UserError(f"Cannot create {path}: {error.strerror}.") from None


def grade(spec: str, response: str, overrides: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """A verdict for each row of a file, in order."""
    settings = build(Settings, with_overrides({}, overrides))
    # Only a local judge uses the devices. Any other verifier works on one host of a pod, without the rest.
    on_devices = settings.verifier and needs_local_judge(settings.verifier, settings.grading)
    with hosts.together() if on_devices else contextlib.nullcontext():
        yield from (record for record in _grade(spec, response, settings) if hosts.is_leader())


def _grade(spec: str, response: str, settings: Settings) -> Iterator[dict[str, Any]]:
    responses = data.load_responses(spec, settings.data.columns, response)
    right = unscored = 0
    with contextlib.closing(Verifiers(settings)) as verifiers:
        problems = [own.problem for own in responses]
        verifier, name = verifiers.for_problems(problems), describe_verifier(verifiers.spec(problems))
        for own in responses:
            verifier.check(own.problem)
        for some in chunks(responses, _ROWS_AT_ONCE):
            for own, verdict in zip(some, verifier(some), strict=True):
                right, unscored = right + verdict.correct, unscored + (verdict.score is None)
                details = {"feedback": verdict.feedback, "extracted": verdict.answer, "error": verdict.error}
                yield {"id": own.problem.id, "correct": verdict.correct, "score": verdict.score, **details}
    logger.info("%d of %d right by %s, %d without a score", right, len(responses), name, unscored)
