"""Checks a run's environment against the rest of its config."""

import logging
from collections.abc import Iterable, Mapping, Sequence

from jaxreflect.errors import refuse
from jaxreflect.methods.base import Method
from jaxreflect.rollout.world import World
from jaxreflect.run.settings import Settings
from jaxreflect.tasks.data.mixtures import examples
from jaxreflect.tasks.data.specs import own_verifiers
from jaxreflect.tasks.problem import Level, Problem

logger = logging.getLogger(__name__)


def open_world(settings: Settings, method: Method | None, sets: Iterable[Sequence[Problem]]) -> World | None:
    """Returns the run's environment, or None if it has none. No worker starts yet."""
    taken = list if settings.env.name else examples  # Without an environment, a large set need not be read.
    problems, rollout = [problem for problem_set in sets for problem in taken(problem_set)], settings.rollout
    if not settings.env.name:
        faults: dict[str, object] = {
            "This method needs an environment. Set env.name.": method and method.needs_environment,
            "Levels are seeds for an environment. Set env.name.": any(isinstance(p.target, Level) for p in problems),
            "turn_budget counts actions in an environment. Set env.name, or use token_budget.": settings.turn_budget,
        }
        refuse(faults)
        return None
    world = World(settings.env, problems)
    faults = {
        f"The environment {world.name} gives its own rewards. Unset the key verifier.": (
            (settings.verifier or own_verifiers(settings.data.train)) and not world.kind.uses_verifier
        ),
        "rollout.max_new_tokens limits a whole episode, so it must be at least rollout.turn_tokens.": (
            rollout.max_new_tokens < rollout.turn_tokens
        ),
        f"In {world.name} a cut-off action is played as it is, and the environment says what is won. "
        "Unset rollout.cut_off_score and grading.success.": (
            not world.kind.uses_verifier and (rollout.cut_off_score or settings.grading.success != 1)
        ),
        "eval.retry_prompt is for single replies. In an environment, a plain retry is a further sample.": (
            settings.eval.retry_prompt
        ),
    }
    refuse(faults)
    if method:
        method.check_environment(rollout, world.kind)
    return world


def warn_of_equal_levels(world: World, train: Sequence[Problem], sets: Mapping[str, Sequence[Problem]]) -> None:
    """Warns of evaluation levels that also occur in training, as two seeds can give a small puzzle the same board.

    Games of several players are exempt, since they are meant to begin alike.
    """
    known = {problem.opening.state for problem in train if problem.opening and world.kind.seats == 1}
    for name, problems in sets.items():
        if shared := sum(bool(problem.opening and problem.opening.state in known) for problem in problems):
            text = "%d of the %d levels in %s also occur in training, so their accuracy is not held out."
            logger.warning(text, shared, len(problems), name)
