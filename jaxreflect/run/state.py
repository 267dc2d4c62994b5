"""The training state: everything that a run carries from one step to the next."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax

from jaxreflect.engine.programs import Programs
from jaxreflect.engine.terms import POLICY
from jaxreflect.methods.base import Snapshot
from jaxreflect.model import lora
from jaxreflect.model.decoder import Params
from jaxreflect.rollout.lag import Carried


@dataclasses.dataclass(frozen=True)
class TrainState:
    """Randomness and the position in the data follow from `step`, so they need no state."""

    step: int  # Steps taken.
    weights: Mapping[str, Params]  # The policy, and the method's snapshots.
    optimizer: Any
    method: Any = None
    carried: Carried = dataclasses.field(default_factory=list)  # The partial rollouts of `rollout.lag`.


def in_use(snapshots: Mapping[str, Snapshot], step: int) -> dict[str, Snapshot]:
    """The snapshots that the step after `step` still needs."""
    return {name: rule for name, rule in snapshots.items() if rule.until is None or step < rule.until}


def with_snapshots(state: TrainState, snapshots: Mapping[str, Snapshot], programs: Programs) -> TrainState:
    """Takes, keeps or frees each snapshot, as its rule says for the coming step."""
    weights = {POLICY: state.weights[POLICY]}
    for name, rule in in_use(snapshots, state.step).items():
        due = state.step == 0 or (rule.every and state.step % rule.every == 0)
        weights[name] = programs.copy(weights[POLICY]) if due else state.weights[name]
    return dataclasses.replace(state, weights=weights)


def with_averages(state: TrainState, snapshots: Mapping[str, Snapshot], programs: Programs) -> TrainState:
    """Updates each exponential moving average of the policy. It is part of a step, so a resume cannot repeat it."""
    rates = {name: rule.rate for name, rule in snapshots.items() if rule.rate and name in state.weights}
    moved = {name: programs.blend(state.weights[name], state.weights[POLICY], rate) for name, rate in rates.items()}
    return dataclasses.replace(state, weights={**state.weights, **moved})


def restarted(state: TrainState, snapshot: str, programs: Programs) -> TrainState:
    """Resets the policy to a snapshot, with a new optimiser state. The old ones are freed first, to make room."""
    for leaf in jax.tree.leaves((lora.trainable(state.weights[POLICY]), state.optimizer)):
        leaf.delete()
    params = programs.copy(state.weights[snapshot])
    optimizer = programs.init_state(lora.trainable(params))
    return dataclasses.replace(state, weights={**state.weights, POLICY: params}, optimizer=optimizer)
