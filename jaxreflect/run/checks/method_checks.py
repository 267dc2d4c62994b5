"""Checks of a method, its loss terms and its rows, and the hashes by which hosts compare their rows."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxreflect.engine.batches import extras_of
from jaxreflect.engine.rows import Row
from jaxreflect.engine.terms import POLICY, Term
from jaxreflect.errors import UserError, refuse, unknown
from jaxreflect.methods.base import Method, all_trained
from jaxreflect.rollout.actor import Actor
from jaxreflect.rollout.config import Rollout
from jaxreflect.run.checks.term_probe import reads_across_rows
from jaxreflect.run.settings import Resolved, Settings

logger = logging.getLogger(__name__)


def misgivings(method: Method, settings: Settings, actor: Actor) -> Iterator[str]:
    """Warnings for a config under which the run would not show what its method does."""
    if method.needs_updates and settings.optimizer.updates_per_step * settings.optimizer.minibatches == 1:
        yield (
            "With one update a step every ratio is 1, so this loss is the plain policy gradient. "
            "Raise optimizer.minibatches or optimizer.updates_per_step."
        )
    if (end := next(step for step in method.ends_of_rounds(actor) if step >= settings.steps)) > settings.steps:
        yield f"This run ends within a round, whose weights may be the initial ones again. Raise steps to {end}."


def require_separate_rows(terms: Sequence[Term], resumes: bool) -> None:
    """Refuses a user's term whose loss mixes rows. A resumed run only gets a warning, since it must still resume."""
    for term in terms:
        if not type(term).__module__.startswith("jaxreflect.") and reads_across_rows(term):
            fault = (
                f"The loss of the term {term.name!r} at one row depends on other rows, so its gradient would depend on "
                "which rows share a micro-batch. Compute what compares rows in collect, and pass it in Row.advantages "
                "or Row.extras. Or tie the rows with Row.tie, set compares_rows = True, and use values.over_tie."
            )
            if not resumes:
                raise UserError(fault)
            logger.warning("%s", fault)


def with_lag(config: Resolved) -> Method:
    """The method as it trains under the config's `rollout.lag`."""
    if not config.settings.rollout.lag:
        return config.method
    try:
        refuse({"an episode cannot be carried over": config.settings.env.name})
        return config.method.lagging()
    except UserError as error:
        raise lag_refused(config.method_name, str(error)) from None


def lag_refused(method: str, reason: str) -> UserError:
    return UserError(f"{method} cannot train with rollout.lag: {reason}. Set rollout.lag=0.")


def digest_of(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:16]


def contents(rows: Sequence[Row]) -> Iterator[bytes]:
    """Everything in the rows that the learner reads, as bytes that are the same in every process."""
    groups: dict[Any, int] = {}
    ties: dict[Any, int] = {}
    for row in rows:
        by_name = row.contexts, row.weights, row.extras, row.masks
        named = [(name, mapping[name]) for mapping in by_name for name in sorted(mapping)]
        names = [name for name, _ in named]
        places = groups.setdefault(row.group, len(groups)), ties.setdefault(row.tie, len(ties))
        yield repr((row.role, places, names, len(row.tokens))).encode()
        numbers = (row.context, row.tokens, row.advantages, row.mask, row.sampler_logprobs, row.temperature)
        for value in (*numbers, row.old_logprobs, *(array for _, array in named)):
            yield np.asarray(() if value is None else value, np.float64).tobytes()


def checked_terms(method: Method, rollout: Rollout) -> Sequence[Term]:
    """The method's terms, if they and its snapshots name only models that it has."""
    terms, trained, snapshots = method.terms(rollout), all_trained(method), method.snapshots()
    names, weights, others = [term.name for term in terms], [*trained, *snapshots], method.other_models()
    if len(set(names)) < len(names):
        raise UserError(f"The method's terms need different names, not {names}.")
    for term in terms:
        if term.teacher and term.teacher.weights not in weights:
            raise unknown("teacher weights", term.teacher.weights, weights, "Declare others in snapshots().")
        if term.teacher and term.teacher.model not in (None, *others):
            raise unknown("teacher model", str(term.teacher.model), others, "Declare it in other_models().")
    followed = {rule.of for rule in snapshots.values()} - snapshots.keys()
    for name in sorted({*(term.trains for term in terms), *followed} - trained.keys()):
        raise unknown("trained model", name, trained, "Declare it in trained_models().")
    for name in (name for name in trained if name != POLICY):
        faults = {
            f"The name of a trained model may hold only letters, digits and _, and {name!r} does not.": (
                not name.isidentifier()
            ),
            f"{name!r} is both a trained model and a snapshot. Rename one.": name in snapshots,
            f"No term trains the model {name!r}. Give one trains={name!r}, or make the model a snapshot.": (
                not any(term.trains == name for term in terms)
            ),
        }
        refuse(faults)
    return terms


def check_names(rows: Sequence[Row], terms: Sequence[Term]) -> None:
    """Refuses unknown names in a row, since a misspelt one would silently leave a term at weight 1 or turn it off."""
    names, extras = {term.name for term in terms}, extras_of(terms)
    contexts = {term.teacher.context for term in terms if term.teacher and term.teacher.context}
    groups: dict[Any, Any] = {}  # Of each tie.
    for row in rows:
        if row.tie is not None and groups.setdefault(row.tie, row.group) != row.group:
            raise UserError(f"The rows of the tie {row.tie!r} are in different groups. A tie needs a key of its own.")
        for name in row.weights.keys() - names:
            raise unknown("term in a row's weights:", name, names)
        for name in row.masks.keys() - names:
            raise unknown("term in a row's masks:", name, names)
        for name in row.contexts.keys() - contexts:
            raise unknown("teacher context in a row:", name, contexts)
        for name in row.extras.keys() - extras:
            raise unknown("extra in a row:", name, extras)
