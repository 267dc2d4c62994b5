"""A fork: a new run that goes on from another's checkpoint, with some keys changed."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from typing import Any

from jaxreflect import files
from jaxreflect.engine.optimizer import OptimizerConfig, keeps_state
from jaxreflect.engine.programs import Programs
from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import UserError
from jaxreflect.model.remote import is_remote
from jaxreflect.options import build
from jaxreflect.run.settings import Resolved
from jaxreflect.run.state import TrainState, followed, in_use
from jaxreflect.run.storage.addresses import find_run
from jaxreflect.run.storage.directory import RunDirectory, changed_keys
from jaxreflect.run.storage.history import Past

logger = logging.getLogger(__name__)

# These decide what a checkpoint holds.
_FIXED_KEYS = ("model.name", "model.train_tower", "method.name", "lora.")
# These decide which replies `rollout.lag` has begun.
_SAMPLING_KEYS = ("seed", "rollout.", "model.chat", "model.template_options.", "model.image_options.")


def find_origin(name: str | os.PathLike[str] | None, run: RunDirectory) -> Past | None:
    """The checkpoint that `run` has yet to be forked from. None for a run that is no fork, or has its own."""
    recorded = (run.stored() or {}).get("origin")
    path, _, label = os.fspath(name or "").rpartition("@")
    if recorded and (name is None or _is_recorded(recorded, os.fspath(name), path, label)):
        if run.has_checkpoint():
            return None
        name = f"{recorded['run']}@{recorded['step']}"
    elif name is None:
        return None
    elif run.has_checkpoint():
        raise UserError(f"{run.path} already holds a run that is no fork of {name}. Choose a new workdir for the fork.")
    if (address := find_run(name)) is None:
        raise UserError(
            f"Cannot fork from {name}: it is not a run directory. Give RUN, RUN@STEP or RUN@best. "
            "To start from a model's weights, set model.name."
        )
    if address.model != POLICY:
        raise UserError(f"A fork takes over all of a run's models, so leave out :{address.model}.")
    checkpoints = address.run.checkpoint_files
    if (step := address.step or address.run.read(checkpoints.newest_intact)) is None:
        raise UserError(f"The run in {address.run.path} has no checkpoint yet.")
    return Past(address.run, address.stored, step)


def _is_recorded(recorded: Mapping[str, Any], name: str, path: str, label: str) -> bool:
    """The same command again must resume the fork, even if its origin has since gone on, or been deleted."""

    def is_origin(folder: str) -> bool:
        return bool(folder) and str(files.canonical(files.locate(folder))) == recorded["run"]

    return is_origin(name) or (is_origin(path) and label in ("best", str(recorded["step"])))


def check_changes(config: Resolved, origin: Past) -> None:
    changed = changed_keys(origin.stored, config.record(), config.defaults())
    fixed = [key for key in changed if key.startswith(_FIXED_KEYS)]
    if origin.stored.get("trained_models", {}).keys() != config.method.trained_models().keys():
        fixed.append("which models are trained")
    if "method.memory_from" in changed:
        raise UserError(
            "A fork takes over the checkpoint's memory. To begin with method.memory_from, leave out --from."
        )
    if fixed and is_remote(origin.stored["model"]["name"]):
        raise UserError(
            f"A fork cannot change {fixed[0]}. To start a new run from that memory, leave out --from and set "
            f"method.memory_from={origin.run.path}."
        )
    for key in fixed:
        raise UserError(
            f"A fork cannot change {key}, since it takes over the checkpoint. To start a new run from those weights, "
            f"leave out --from and set model.name={origin.run.path}@{origin.fork_step}."
        )
    listed = ", ".join(f"{key}={new!r}" for key, (_, new) in changed.items())
    logger.info("Forking from step %d of %s, with %s", origin.fork_step, origin.run.path, listed or "no key changed")


def check_rounds(config: Resolved, origin: Past, has_new_data: bool, round_steps: int) -> None:
    """A method that trains in rounds finds its place in them from the step and the number of problems."""
    if round_steps > 1 and (has_new_data or config.settings.rollout.prompts != origin.stored["rollout"]["prompts"]):
        raise UserError(
            f"{config.method_name} trains in rounds over its problems, so a fork cannot change them or "
            f"rollout.prompts. Start a new run with model.name={origin.run.path}@{origin.fork_step}."
        )


def has_new_optimizer(config: Resolved, origin: Past) -> bool:
    """Whether the origin's optimiser state is of no use to the fork's optimiser."""
    if keeps_state(build(OptimizerConfig, origin.stored["optimizer"]), config.settings.optimizer):
        return False
    logger.info("The optimiser has changed, so %s starts with a new state", config.settings.optimizer.name)
    return True


def adapted(state: TrainState, config: Resolved, origin: Past, has_new_data: bool, programs: Programs) -> TrainState:
    """The origin's state, as the fork's config needs it."""
    changed = changed_keys(origin.stored, config.record(), config.defaults())
    if state.carried and (has_new_data or any(key.startswith(_SAMPLING_KEYS) for key in changed)):
        state = dataclasses.replace(state, carried=[])
    weights = dict(state.weights)
    for name, rule in in_use(config.method.snapshots(), state.step).items():
        if name not in weights:
            logger.warning("The origin kept no %s weights, so they are those of step %d", name, state.step)
            weights[name] = programs.copy(followed(rule, weights))
    return dataclasses.replace(state, weights=weights)
