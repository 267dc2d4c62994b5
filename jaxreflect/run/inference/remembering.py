"""Decides which memory a call answers with, and through which method."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxreflect import files, plugins
from jaxreflect.errors import UserError
from jaxreflect.methods import entries
from jaxreflect.methods.base import Method
from jaxreflect.methods.registry import METHODS, method_name
from jaxreflect.rollout import Actor
from jaxreflect.run import stored_memory
from jaxreflect.run.config import with_overrides
from jaxreflect.run.evaluation.answering import ALONE, Answering
from jaxreflect.run.inference.abilities import TRAINED, Choice
from jaxreflect.run.inference.lazy_model import LazyModel
from jaxreflect.run.inference.spelling import Spelling
from jaxreflect.run.settings import resolve
from jaxreflect.run.storage import memory_copy
from jaxreflect.run.storage.addresses import adopt_images_of, find_run
from jaxreflect.run.stored_memory import Remembered
from jaxreflect.tasks.puzzles import scripted

logger = logging.getLogger(__name__)

Source = bool | str  # True for the model's own memory, False for none, or a file, a run or an export.

_CODE_OPTIONS = ("name", "similarity", "helper_function")


class Found(NamedTuple):
    answering: Answering
    initial_model: str | None  # Which stands for the snapshot `reference`.
    overrides: Mapping[str, Any]  # Those that are left for the rest of the call.

    def ready(self, model: LazyModel, checker: Actor, reviser: Method | None) -> Actor:
        """An actor with all the weights that it needs."""
        actor, method = model.with_weights(checker), self.answering.method or reviser
        actor = model.with_others_trained(actor, reviser.trained_models()) if reviser else actor
        is_needed = method and method.answers_by_reference
        return model.with_reference(actor, self.initial_model) if is_needed else actor


def find(
    model: LazyModel,
    source: Source,
    overrides: Mapping[str, Any],
    spell: Spelling,
    revise: Choice,
    rater: Choice = None,
) -> Found:
    """The keys of a method in `overrides` are for the method that revises or rates, if the call names one."""
    if revise:  # Its second attempts would lack the memory, and so seem to break right answers.
        if not isinstance(source, bool):
            raise UserError(f"{spell('revise')} answers without a memory, so leave out {spell('memory', str(source))}.")
        if source and model.stored.get(stored_memory.USES_MEMORY):
            logger.warning("With %s, the model answers without the run's memory", spell("revise"))
        return Found(ALONE, None, overrides)
    names_rater = rater not in (None, TRAINED)
    keys = {key: value for key, value in overrides.items() if key.startswith("method.") and not names_rater}
    if names_rater and not isinstance(source, bool) and "method.name" in overrides:
        raise UserError(
            f"With {spell('best_of_n')}, a method's keys are those of the one that rates. Leave out method.name, and "
            f"give {spell('memory')} a run or an export, which names its own method."
        )
    if seed := keys.get("method.memory_from"):
        raise UserError(f"method.memory_from begins a training run. To answer with it, give {spell('memory', seed)}.")
    remembered = _remembered(model, source, keys, spell) if source else None
    if remembered is None or not (remembered.is_used or keys or source is not True):
        return Found(ALONE, None, overrides)
    method, rest = _method(remembered, keys, spell), {key: it for key, it in overrides.items() if key not in keys}
    if not method.uses_memory:
        if source is not True:
            raise UserError(f"With its options, {method_name(type(method))} would not use the memory in {source}.")
        return Found(ALONE, None, overrides)
    logger.info("Answering as %s does, with %d entries", method_name(type(method)), len(remembered.memory))
    adopt_images_of(model.name if source is True else str(source))
    answering = Answering(method, entries.read_only(remembered.memory))
    return Found(answering, remembered.initial_model, overrides if rater else rest)


def _remembered(model: LazyModel, source: Source, keys: Mapping[str, Any], spell: Spelling) -> Remembered | None:
    named = Remembered({}, model.name, []) if "method.name" in keys else None
    if source is True:
        if model.remembered:
            _warn_if_edited(model.name, spell)
        return model.remembered or named
    place = files.locate(str(source))
    if find_run(str(source)) or stored_memory.METHOD_FILE in files.names(place):
        if not (found := stored_memory.of_model(str(source))):
            raise UserError(f"The run in {source} has no memory: its method keeps none, or no step is saved yet.")
        _warn_if_edited(str(source), spell)
        return found._replace(initial_model=model.name)
    memory, beside = entries.load(str(source)), str(place.parent)
    # A file says nothing of how it is used. The model's own method does, or that of the folder that the file is in.
    has_method = find_run(beside) or stored_memory.METHOD_FILE in files.names(place.parent)
    found = model.remembered or named
    if not found and has_method and (found := stored_memory.of_model(beside)):
        found = found._replace(initial_model=model.name)
    if not found:
        raise UserError(f"Say which method is to use {source}, as in {spell('method.name', 'erl_heuristics')}.")
    return found._replace(memory=memory)


def _warn_if_edited(name: str, spell: Spelling) -> None:
    if address := find_run(name):
        memory_copy.warn_if_edited(address.run, f"add {spell('memory', str(address.run.path / entries.FILE))}")


def _method(remembered: Remembered, keys: Mapping[str, Any], spell: Spelling) -> Method:
    stored = dict(remembered.method)
    if "method.name" in keys and method_name(keys["method.name"]) != stored.get("name"):
        # A user's class may be found under another path than in training.
        is_same = stored.get("name") not in METHODS and method_name(keys["method.name"]) not in METHODS
        stored = stored if is_same else {}
    for option in (name for name in _CODE_OPTIONS if stored.get(name) and f"method.{name}" not in keys):
        value = str(stored[option])
        is_foreign = value not in METHODS if option == "name" else plugins.is_plugin(value)
        if is_foreign and value.partition(":")[0] != scripted.__name__:
            raise UserError(
                f"This memory is used by code of the run's own. To allow that, add {spell(f'method.{option}', value)}. "
                f"For the model alone, add {spell('memory', False)}."
            )
    return resolve(with_overrides({"method": stored}, keys)).method
