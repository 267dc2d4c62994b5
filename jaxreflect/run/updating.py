"""One step's update of each trained model, and their metrics as one line."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxreflect.engine import learner, memory
from jaxreflect.engine.optimizer import OptimizerConfig
from jaxreflect.engine.rows import Row
from jaxreflect.engine.terms import POLICY, Term
from jaxreflect.methods.base import TrainedModel
from jaxreflect.rollout.models import Model
from jaxreflect.run.state import TrainState

_SUMMED = ("rows/trained", "tokens/trained", "updates/non_finite")
_OF_EACH_MODEL = ("loss", "grad_norm", "learning_rate", "sampler_gap")


class Updated(NamedTuple):
    state: TrainState
    metrics: dict[str, float]
    gaps: dict[int, dict[str, np.ndarray]]  # As in `learner.Update`.
    flops: float


def update_models(
    state: TrainState,
    rows: Sequence[Row],
    terms: Sequence[Term],
    trained: Mapping[str, TrainedModel],
    config: OptimizerConfig,
    rate_factor: float,
    model: Model,
    others: Mapping[str, Model],
) -> Updated:
    """The models are updated in turn, so only one gradient exists at a time."""
    if model.is_remote:
        return Updated(state, dict.fromkeys(("loss", "grad_norm", *_SUMMED), 0), {}, 0.0)
    teachers = {name: (other.programs, other.weights[POLICY]) for name, other in others.items() if not other.is_remote}
    metrics: dict[str, float] = {}
    gaps: dict[int, dict[str, np.ndarray]] = {}
    flops = 0.0
    for name, rule in trained.items():
        its_terms = [term for term in terms if term.trains == name]
        given = state.weights, state.optimizer_of(name), rows, its_terms, state.step, model.sizes, teachers
        # Once the policy's old weights are gone, the step can no longer be abandoned.
        with memory.explained(memory.learning_advice(model.programs.config, model.sizes.packing)):
            how = rate_factor * rule.rate_factor, name == POLICY, rule.penalty
            routes = model.workspace.routes.get(id(state.weights[name]))
            update = learner.update(model.programs, config, *given, *how, routes)
        state, flops = state.with_model(name, update.params, update.state), flops + update.flops
        for key, value in update.metrics.items():
            logged = f"models/{name}/{key}" if name != POLICY and key in _OF_EACH_MODEL else key
            metrics[logged] = value + metrics.get(key, 0) if key in _SUMMED else value
        gaps |= {index: gaps.get(index, {}) | by_term for index, by_term in update.gaps.items()}
    return Updated(state, metrics, gaps, flops)
