"""Measures a model's accuracy on a dataset."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxreflect import hosts
from jaxreflect.errors import UserError
from jaxreflect.methods.registry import method_name
from jaxreflect.options import build
from jaxreflect.rollout import grouping
from jaxreflect.rollout.samples import Group
from jaxreflect.run.environments import open_world
from jaxreflect.run.evaluation import accuracy, revising
from jaxreflect.run.evaluation.result import Evaluation
from jaxreflect.run.grading import Verifiers, warn_if_overruled
from jaxreflect.run.inference import abilities, inheriting, remembering
from jaxreflect.run.inference.lazy_model import LazyModel
from jaxreflect.run.inference.spelling import Spelling
from jaxreflect.run.problems import subset, with_system
from jaxreflect.run.settings import EvalConfig
from jaxreflect.run.storage.logs import json_lines
from jaxreflect.run.xla import determinism
from jaxreflect.tasks.data import Columns, open_problems, pictures, specs
from jaxreflect.tasks.problem import Problem
from jaxreflect.tasks.verifiers import describe_verifier
from jaxreflect.tasks.verifiers.by_source import source_name
from jaxreflect.tasks.verifiers.functions import qualified_name

logger = logging.getLogger(__name__)

_COLUMNS = "data.columns."


def evaluation(
    model: LazyModel,
    data: Any,
    overrides: Mapping[str, Any],
    spell: Spelling,
    revise: abilities.Choice = None,
    best_of_n: abilities.Choice = None,
    replies_file: str | None = None,
    memory: remembering.Source = True,
) -> Evaluation:
    """Evaluates a model on all problems of `data`, or on `eval.problems` of them if that is given."""
    spec, given = _read(data, overrides)
    command = {spell("data"): str(spec), spell("revise"): revise, spell("best_of_n"): best_of_n, **overrides}
    command[spell("memory")] = memory
    if revise and best_of_n:
        raise UserError(f"{spell('revise')} and {spell('best_of_n')} each name a method. Run them one at a time.")
    remembered = remembering.find(model, memory, overrides, spell, revise, best_of_n)
    answering, overrides = remembered.answering, remembered.overrides
    rater, overrides = (None, overrides) if revise else abilities.rater_for(model, best_of_n, overrides, spell)
    method, overrides = abilities.method_for("revise", model, revise, overrides, spell)
    settings = inheriting.for_data(model, spec, overrides, spell)
    determinism.configure(settings.engine.deterministic)
    hosts.require_same("their command", _by_name(command), "Run the same command on every host.")
    config = _checked(settings.eval, overrides, spell, revises=bool(method), rates=bool(best_of_n))
    with pictures.for_model(model.sees):
        problems = pictures.as_read_for(model.sees, given) or open_problems(spec, "test", settings.data.columns)
    world = open_world(settings, method, [problems])
    problems = subset(problems, config.problems) if "eval.problems" in overrides else list(problems)
    problems = with_system(problems, settings.data.system)
    warn_if_overruled(settings, (problem.origin for problem in problems))
    with (
        contextlib.closing(Verifiers(settings)) as verifiers,
        contextlib.closing(world) if world else contextlib.nullcontext(),
    ):
        problems = world.opened(problems) if world else problems
        eval_set = accuracy.EvalSet(problems, verifiers.for_problems(problems), answering=answering)
        verifier, by_source = describe_verifier(verifiers.spec(problems)), _by_source(verifiers, problems)
        checker = model.checker(settings, eval_set.verifier, world, spell)
        eval_set.check(checker, method)
        groups: list[Group] = []
        with _new_file(replies_file if hosts.is_leader() else None) as file:
            actor = remembered.ready(model, checker, method)
            for done in eval_set.attempt(actor, config):
                groups += done
                logger.info("Evaluated %d of %d problems", len(groups), len(problems))
                if file and not method:
                    file.write(json_lines(_records(done, by_source, {})))
            cost = eval_set.cost(actor.drawn, config)
            # Revisions follow all first attempts, so that those are the same as without them.
            revisions = (
                revising.in_each_mode(method, eval_set.actor(actor, config), groups, config.attempts) if method else {}
            )
            if file and method:
                file.write(json_lines(_records(groups, by_source, revisions)))
        revised = revising.beside_votes(revisions, eval_set.actor(actor, config), eval_set.problems)
    metrics = {
        "model": model.name,
        "data": str(spec),
        "verifier": world.name if world and not world.kind.uses_verifier else verifier,
        "problems": len(problems),
        "samples": config.samples,
        "temperature": config.temperature,
        "max_new_tokens": settings.rollout.max_new_tokens,
        **({"turn_tokens": settings.rollout.turn_tokens} if world else {}),
        **accuracy.measure(groups),
        **(accuracy.best_of_n(rater, actor, groups) if rater else {}),
        **revised,
        **(
            {"method": method_name(type(answering.method)), "memory": len(answering.memory)} if answering.method else {}
        ),
        **cost,
        **model.endpoints.take_metrics(),
    }
    verdicts = [verdict for group in groups for verdict in group.verdicts]
    graded = zip(_records(groups, by_source, revisions), verdicts, strict=True)
    return Evaluation(metrics, [record | {"reward": verdict.score} for record, verdict in graded])


def _by_name(value: Any) -> Any:
    """With names in place of functions and classes, which are other objects on each host."""
    if isinstance(value, Mapping):
        return {key: _by_name(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_by_name(item) for item in value]
    if isinstance(value, str | int | float | os.PathLike | None):
        return value
    return qualified_name(value)


def _checked(
    config: EvalConfig, overrides: Mapping[str, Any], spell: Spelling, *, revises: bool, rates: bool
) -> EvalConfig:
    if rates and config.samples == 1:
        raise UserError(
            f"{spell('best_of_n')} needs several answers to choose from. Add {spell('samples', 8)}, for example."
        )
    if not config.problems:
        raise UserError(f"{spell('problems')} must be at least 1. Leave it out for all problems.")
    if "eval.attempts" in overrides and not revises:
        raise UserError(
            f"{spell('attempts')} needs a method that tries again. Add {spell('revise')}, or use {spell('samples')} "
            "for fresh tries."
        )
    if config.samples > 1 and "eval.temperature" not in overrides:
        return dataclasses.replace(config, temperature=1.0)  # Greedy samples would all be the same.
    return config


def _read(data: Any, overrides: Mapping[str, Any]) -> tuple[str, Sequence[Problem]]:
    """The text that names the data, and its problems if they were given as such."""
    if isinstance(data, list | tuple) and data and all(isinstance(item, Problem) for item in data):
        return f"{len(data)} problems", data
    columns = {key.removeprefix(_COLUMNS): name for key, name in overrides.items() if key.startswith(_COLUMNS)}
    return specs.as_spec(data, build(Columns, columns, _COLUMNS)), ()


def _by_source(verifiers: Verifiers, problems: Sequence[Problem]) -> dict[str | None, str]:
    """The name of each source's verifier."""
    sources: dict[str | None, list[Problem]] = {}
    for problem in problems:
        sources.setdefault(source_name(problem), []).append(problem)
    return {name: describe_verifier(verifiers.spec(members)) for name, members in sources.items()}


def _records(
    groups: Sequence[Group], verifiers: Mapping[str | None, str], revisions: Mapping[str, revising.Revision]
) -> Iterator[dict[str, Any]]:
    """Each problem's original record with a reply added, so that `grade` can read a file of them."""
    for index, (problem, sample, verdict) in enumerate(grouping.members(groups)):
        record = problem.columns or {"prompt": problem.prompt, "answer": problem.answer}
        ids = [token for token in sample.tokens if token >= 0]  # Without an episode's images.
        reply = {"response": sample.text, "completion_ids": ids, "stopped": sample.stopped}
        reply |= {"verifier": verifiers[source_name(problem)], "correct": verdict.correct}
        for mode, revision in revisions.items():
            last = revision.second[index]
            reply |= {f"{mode}_response": last.sample.text, f"{mode}_correct": last.verdict.correct}
        if record.keys() & {"response", "correct"} and problem.answer is not None:  # Those may have held the answer.
            reply["answer"] = problem.answer
        yield {**record, **reply}


def _new_file(path: str | None) -> Any:
    try:
        return Path(path).open("xb") if path else contextlib.nullcontext()
    except OSError as error:
        raise UserError(f"Cannot create {path}: {error.strerror}.") from None
