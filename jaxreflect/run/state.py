"""The training state: everything that a run carries from one step to the next."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import jax

from jaxreflect.engine.programs import Programs
from jaxreflect.engine.terms import POLICY
from jaxreflect.methods.base import Snapshot
from jaxreflect.methods.parts.picking import Visits
from jaxreflect.model import lora
from jaxreflect.model.decoder import Params
from jaxreflect.rollout.lag import Carried


@dataclasses.dataclass(frozen=True)
class TrainState:
    """Randomness and the position in the data follow from `step`, so they need no state."""

    step: int  # Steps taken.
    weights: Mapping[str, Params]  # The trained models, and the method's snapshots.
    optimizer: Any  # The policy's. None if the method has no loss.
    method: Any = None
    carried: Carried = dataclasses.field(default_factory=list)  # The partial rollouts of `rollout.lag`.
    optimizers: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Of the other trained models.
    visits: Visits = dataclasses.field(default_factory=dict)  # What `curriculum` knows of the problems.

    @property
    def trained(self) -> list[str]:
        return [POLICY, *self.optimizers]

    def optimizer_of(self, model: str) -> Any:
        return self.optimizer if model == POLICY else self.optimizers[model]

    def with_model(self, model: str, params: Params, optimizer: Any) -> "TrainState":
        changed = {"optimizer": optimizer} if model == POLICY else {"optimizers": {**self.optimizers, model: optimizer}}
        return dataclasses.replace(self, weights={**self.weights, model: params}, **changed)


def with_copies(state: TrainState, models: Iterable[str], programs: Programs) -> TrainState:
    """Adds each of these trained models that the state lacks, as a copy of the policy with a new optimiser."""
    for name in (name for name in models if name not in state.trained):
        params = programs.copy(state.weights[POLICY])
        state = state.with_model(name, params, programs.init_state(lora.trainable(params)))
    return state


def in_use(snapshots: Mapping[str, Snapshot], step: int) -> dict[str, Snapshot]:
    """The snapshots that the step after `step` still needs."""
    return {name: rule for name, rule in snapshots.items() if rule.until is None or step < rule.until}


def followed(rule: Snapshot, weights: Mapping[str, Params]) -> Params:
    """What the snapshot copies. One that follows a snapshot which has not been taken yet starts as the policy."""
    return weights.get(rule.of, weights[POLICY])


def _is_due(rule: Snapshot, step: int) -> bool:
    return step == rule.taken_at or (bool(rule.every) and step % rule.every == 0)


def with_snapshots(state: TrainState, snapshots: Mapping[str, Snapshot], programs: Programs) -> TrainState:
    """Takes, keeps or frees each snapshot, as its rule says for the coming step."""
    weights = {name: state.weights[name] for name in state.trained}
    for name, rule in in_use(snapshots, state.step).items():
        due = state.step == 0 or (rule.of in state.trained and _is_due(rule, state.step))
        if due and rule.renew:
            weights[name] = programs.made_by(rule.renew, state.weights if state.step else {POLICY: weights[POLICY]})
        else:
            weights[name] = programs.copy(followed(rule, state.weights)) if due else state.weights[name]
    return dataclasses.replace(state, weights=weights)


def with_averages(state: TrainState, snapshots: Mapping[str, Snapshot], programs: Programs) -> TrainState:
    """Updates each moving average and each snapshot of a snapshot. It ends a step, so a resume cannot repeat it."""
    chained = {name: rule for name, rule in in_use(snapshots, state.step).items() if rule.of in snapshots}
    handed = {name: programs.copy(state.weights[it.of]) for name, it in chained.items() if _is_due(it, state.step)}
    rules = {name: rule for name, rule in snapshots.items() if rule.rate and name in state.weights}
    moved = {name: programs.blend(state.weights[name], state.weights[it.of], it.rate) for name, it in rules.items()}
    return dataclasses.replace(state, weights={**state.weights, **handed, **moved})


def restarted(state: TrainState, snapshot: str, programs: Programs) -> TrainState:
    """Resets the policy to a snapshot, with a new optimiser state. The old ones are freed first, to make room."""
    for leaf in jax.tree.leaves((lora.trainable(state.weights[POLICY]), state.optimizer)):
        leaf.delete()
    params = programs.copy(state.weights[snapshot])
    return state.with_model(POLICY, params, programs.init_state(lora.trainable(params)))
