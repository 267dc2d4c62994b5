"""Samples a model's replies to prompts."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.methods.base import Method
from jaxreflect.rollout import grouping
from jaxreflect.rollout.actor import Actor
from jaxreflect.rollout.samples import Sample
from jaxreflect.run.evaluation.answering import Answering
from jaxreflect.run.inference import abilities, inheriting, remembering
from jaxreflect.run.inference.lazy_model import LazyModel
from jaxreflect.run.inference.spelling import Spelling
from jaxreflect.run.problems import with_system
from jaxreflect.run.xla import determinism
from jaxreflect.tasks.data import pictures
from jaxreflect.tasks.problem import Problem
from jaxreflect.tasks.verifiers import load_verifier

logger = logging.getLogger(__name__)


def replies(
    model: LazyModel,
    problems: Sequence[Problem],
    overrides: Mapping[str, Any],
    spell: Spelling,
    revise: abilities.Choice = None,
    memory: remembering.Source = True,
) -> list[str]:
    """One reply to each problem, all sampled as one batch. They are greedy unless `overrides` has a temperature."""
    remembered = remembering.find(model, memory, overrides, spell, revise)
    method, overrides = abilities.method_for("revise", model, revise, remembered.overrides, spell)
    if method and method.needs_environment:
        raise UserError("That method needs an environment, and generate has none. Use eval.")
    settings = inheriting.for_prompts(model, {"rollout.temperature": 0.0, **overrides})
    determinism.configure(settings.engine.deterministic)
    problems = pictures.as_read_for(model.sees, problems)
    problems, limit = with_system(problems, settings.data.system), settings.rollout.max_new_tokens
    checker = model.checker(settings, load_verifier("unscored"), spell=spell)
    for problem in problems:
        checker.check_prompt(problem, limit)
        if method:
            method.check_room(checker, problem)
    if not problems:
        return []
    actor = remembered.ready(model, checker, method)
    first, last = _first_and_last(actor, problems, method, remembered.answering)
    if method:
        spent = sum(len(sample.tokens) for sample in actor.drawn)
        votes = spent / max(sum(len(sample.tokens) for sample in first), 1)
        logger.info("%d tokens were sampled, enough for a vote among %.1f answers like the first", spent, votes)
    if cut_off := sum(not sample.stopped for sample in last):
        which = "The reply was" if len(last) == 1 else f"Of {len(last)} replies, {cut_off} had to be"
        logger.warning("%s cut off after %d tokens. Raise %s.", which, limit, spell("max_new_tokens"))
    return [sample.text for sample in last]


def _first_and_last(
    actor: Actor, problems: Sequence[Problem], method: Method | None, answer: Answering
) -> tuple[list[Sample], list[Sample]]:
    if pairs := method and method.two_answers(actor, problems):
        return [first for first, _ in pairs], [last for _, last in pairs]
    attempts = grouping.members(answer(actor, problems, 1))
    ends = (method and method.second_attempts(actor, attempts)) or attempts
    return [attempt.sample for attempt in attempts], [end.sample for end in ends]
