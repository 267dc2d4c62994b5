"""The keys under `optimizer.`: the learning-rate schedule, and one update by the chosen rule."""

import dataclasses
import functools
import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax
from jax.interpreters.partial_eval import dce_jaxpr

from jaxreflect import plugins
from jaxreflect.engine import optimizer_state
from jaxreflect.engine.update_rules import RULES, Custom, Options, Rule, find_rule, matrices
from jaxreflect.errors import UserError, refuse, unknown
from jaxreflect.losses.schedules import hold_then_cosine, hold_then_decay, linear_warmup
from jaxreflect.model import lora
from jaxreflect.model.config import Architecture
from jaxreflect.model.decoder import Params, param_shapes
from jaxreflect.options import option


@dataclasses.dataclass(frozen=True)
class OptimizerConfig:
    learning_rate: float = option(1e-6, "The peak learning rate.", low=0)
    warmup_steps: int = option(0, "Steps of linear warmup to the peak learning rate.", low=0)
    decay_start: int = option(0, "The step at which the learning rate starts to decay.", low=0)
    decay_steps: int = option(0, "Steps of learning-rate decay; 0 for a constant rate.", low=0)
    final_fraction: float = option(0.1, "The learning rate after the decay, as a fraction of the peak.", low=0, high=1)
    beta1: float = option(
        0.9, "Adam's decay rate for the first moment, and the momentum of muon and sgd.", low=0, high=0.999999
    )
    beta2: float = option(0.999, "Adam's decay rate for the second moment.", low=0, high=0.999999)
    weight_decay: float = option(
        0.0, "Decoupled weight decay, on all trained parameters unless decay_norms is False.", low=0
    )
    max_grad_norm: float | None = option(
        1.0, "Gradient clipping: the maximum global norm; None for no clipping.", low=1e-12
    )
    updates_per_step: int = option(
        1,
        "PPO epochs: passes over each step's batch (num_iterations in TRL). Clipping of the importance ratio has an "
        "effect from the second update on.",
        low=1,
    )
    minibatches: int = option(
        1,
        "PPO mini-batches: each pass splits the step's groups into this many optimizer updates. For gradient "
        "accumulation, see engine.micro_batch_tokens.",
        low=1,
    )
    name: str = option(
        "adamw",
        "The optimiser: adamw, muon, adafactor, sgd, or file.py:function, a function from the learning rate to any "
        "optax transformation.",
    )
    schedule: Literal["linear", "cosine"] = option("linear", "The shape of the learning rate's decay over decay_steps.")
    decay_norms: bool = option(True, "Apply weight decay to norms and biases too. False decays only matrices.")
    warmup_share: float = option(
        0.0, "The warmup as a share of the run's steps, in place of warmup_steps.", low=0, high=1
    )
    decay_to_end: bool = option(
        False, "Decay from the end of the warmup to the run's last step, in place of decay_start and decay_steps."
    )
    balance_weight: float = option(
        0.0,
        "For a mixture of experts, the weight of the load-balancing loss (router_aux_loss_coef in transformers, "
        "usually 0.001). Above 0, each update takes one more forward pass.",
        low=0,
    )

    def __post_init__(self) -> None:
        if self.name not in RULES and not plugins.is_plugin(self.name):
            raise unknown("optimizer.name", self.name, RULES, "For your own, give file.py:function.")
        faults = {
            "optimizer.schedule=cosine needs a length. Set optimizer.decay_to_end=True, or optimizer.decay_steps.": (
                self.schedule == "cosine" and not (self.decay_steps or self.decay_to_end)
            ),
            "optimizer.warmup_share and warmup_steps both give the warmup. Set one of them to 0.": (
                self.warmup_share and self.warmup_steps
            ),
            "optimizer.decay_to_end places the decay. Set it to False, or decay_start and decay_steps to 0.": (
                self.decay_to_end and (self.decay_start or self.decay_steps)
            ),
        }
        refuse(faults)

    @property
    def depends_on_steps(self) -> bool:
        return bool(self.warmup_share or self.decay_to_end)

    def for_steps(self, steps: int) -> "OptimizerConfig":
        """The same schedule in whole steps, for a run of this length."""
        warmup = math.ceil(self.warmup_share * steps) or self.warmup_steps
        start, length = (warmup, max(steps - warmup, 1)) if self.decay_to_end else (self.decay_start, self.decay_steps)
        return dataclasses.replace(
            self, warmup_steps=warmup, decay_start=start, decay_steps=length, warmup_share=0.0, decay_to_end=False
        )

    def rate(self, step: int) -> float:
        """The learning rate, by the keys that count whole steps. `for_steps` comes first."""
        decay = hold_then_cosine if self.schedule == "cosine" else hold_then_decay
        left = decay(step, self.decay_start, self.decay_steps) if self.decay_steps else 1
        fraction = self.final_fraction + (1 - self.final_fraction) * left
        return float(self.learning_rate * linear_warmup(step, self.warmup_steps) * fraction)


DEFAULT = OptimizerConfig()


def _options(config: OptimizerConfig) -> Options:
    def decay_mask(params: Params) -> Params:
        return jax.tree.map(lambda is_matrix: is_matrix or config.decay_norms, matrices(params))

    return {"beta1": config.beta1, "beta2": config.beta2, "weight_decay": config.weight_decay, "decay_mask": decay_mask}


def ignored_keys(config: OptimizerConfig) -> dict[str, str]:
    """The keys that this optimiser does not read, each with the argument by which a user's function would take it."""
    arguments = {"beta1": "beta1", "beta2": "beta2", "weight_decay": "weight_decay", "decay_norms": "decay_mask"}
    rule = find_rule(config.name)
    return {key: argument for key, argument in arguments.items() if not rule.reads(argument)}


def keeps_state(old: OptimizerConfig, new: OptimizerConfig) -> bool:
    """Whether a run under `new` can go on from the optimiser's state of a run under `old`."""
    return old.name == new.name and (new.name != "sgd" or bool(old.beta1) == bool(new.beta1))


def init_state(params: Params, config: OptimizerConfig = DEFAULT, rule: Rule | None = None) -> Any:
    """`rule` is that of `config`. A run finds it once, so that an edit to the user's file does not reach it."""
    return (rule or find_rule(config.name)).init(_options(config), params, jnp.float32(config.learning_rate))


def apply_gradient(
    config: OptimizerConfig,
    params: Params,
    state: Any,
    gradient: Params,
    norm: jax.Array,
    rate: jax.Array,
    rule: Rule | None = None,
) -> tuple[Params, Any]:
    """The new parameters and state, from a gradient whose `norm` is finite."""
    if config.max_grad_norm is not None:
        gradient = optax.tree.scale(jnp.minimum(1, config.max_grad_norm / norm), gradient)
    return (rule or find_rule(config.name)).apply(_options(config), params, state, gradient, rate)


@functools.cache
def state_shapes(config: OptimizerConfig, rule: Rule, arch: Architecture) -> Any:
    """The state for a model's trained weights, as shapes. A user's optimiser that cannot train them is refused."""
    params = lora.trainable(param_shapes(arch))
    state = jax.eval_shape(functools.partial(init_state, config=config, rule=rule), params)
    if isinstance(rule, Custom):
        update = jax.make_jaxpr(functools.partial(rule.apply, _options(config)), return_shape=True)
        traced, after = update(params, state, params, jnp.float32(1))
        if optimizer_state.layout(after) != optimizer_state.layout((params, state)):
            raise UserError(
                f"An update of the optimiser {config.name} changes the shapes or types of its state or of the "
                "weights. Make its init return them as its update does."
            )
        if not dce_jaxpr(traced.jaxpr, [True] * len(traced.jaxpr.outvars))[1][-1]:
            raise UserError(
                f"The updates of the optimiser {config.name} ignore the learning rate that it is given. Pass that "
                "straight on, as in optax.lion(learning_rate), and not through optax.inject_hyperparams."
            )
    return state
