"""The optimisers, as optax transformations: the built-in ones, and a user's own.

Each is a function whose arguments say which options it reads. The weights under `layers` are stacks `[L, ...]`, so a
rule that looks at a whole matrix has to be applied to each layer by itself.
"""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import optax

from jaxreflect import plugins
from jaxreflect.errors import UserError
from jaxreflect.model.decoder import Params, is_matrix
from jaxreflect.model.vision import parameters as tower
from jaxreflect.model.vision.config import TOWERS

Options = Mapping[str, Any]  # beta1, beta2, weight_decay and decay_mask.

_ADAM_RMS = 0.2  # Of a usual AdamW update. Muon's is scaled to it, so that one learning rate serves both.


def matrices(params: Params) -> Params:
    """True for each weight matrix and adapter, and False for each norm and bias."""

    def counts(path: tuple[Any, ...], _: Any) -> bool:
        if path[0].key in TOWERS:
            return tower.is_matrix(tuple(entry.key for entry in path[1:]))
        return is_matrix(path) or path[-1].key.startswith("lora_")

    return jax.tree.map_with_path(counts, params)


def adamw(beta1: float, beta2: float) -> optax.GradientTransformation:
    return optax.scale_by_adam(beta1, beta2)


def sgd(beta1: float) -> optax.GradientTransformation:
    return optax.trace(beta1) if beta1 else optax.identity()


def muon(beta1: float, beta2: float) -> optax.GradientTransformation:
    """Orthogonalised Nesterov momentum for the layers' matrices, and Adam for the vocabulary, norms and biases."""

    def labels(params: Params) -> Params:
        hidden = jax.tree.map(lambda chosen: "muon" if chosen else "adam", matrices(params)["layers"])
        return jax.tree.map(lambda _: "adam", params) | {"layers": hidden}

    # One layer at a time, since the iteration holds several arrays of a matrix's size.
    orthogonalise = optax.stateless_with_tree_map(lambda stack, _: jax.lax.map(_orthogonalised, stack))
    rules = {"muon": optax.chain(optax.trace(beta1, nesterov=True), orthogonalise), "adam": adamw(beta1, beta2)}
    return optax.partition(rules, labels)


def _orthogonalised(matrix: jax.Array) -> jax.Array:
    if matrix.ndim == 3:  # A layer's experts.
        return jax.vmap(_orthogonalised)(matrix)
    axes = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=0)
    newton_schulz = optax.contrib.scale_by_muon(beta=0, nesterov=False, weight_dimension_numbers=axes)
    return newton_schulz.update(matrix, newton_schulz.init(matrix))[0] * (_ADAM_RMS * max(matrix.shape) ** 0.5)


def adafactor() -> optax.GradientTransformation:
    """Without momentum or scaling by the weights' size, as transformers' Trainer runs it."""
    rule = optax.chain(optax.scale_by_factored_rms(min_dim_size_to_factor=1), optax.clip_by_block_rms(1.0))
    each_layer = optax.GradientTransformation(jax.vmap(rule.init), jax.vmap(rule.update))
    return optax.partition(
        {"layers": each_layer, "rest": rule}, lambda params: dict.fromkeys(params, "rest") | {"layers": "layers"}
    )


def _named(function: Callable[..., Any], options: Options) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in inspect.signature(function).parameters}


@dataclasses.dataclass(frozen=True)
class BuiltIn:
    """`function` gives the direction of descent, to which the learning rate and decoupled weight decay are applied."""

    function: Callable[..., optax.GradientTransformation]

    def reads(self, name: str) -> bool:
        return name in ("weight_decay", "decay_mask", *inspect.signature(self.function).parameters)

    def init(self, options: Options, params: Params, rate: Any) -> Any:
        return self.function(**_named(self.function, options)).init(params)

    def apply(self, options: Options, params: Params, state: Any, gradient: Params, rate: Any) -> tuple[Params, Any]:
        direction, state = self.function(**_named(self.function, options)).update(gradient, state, params)

        def moved(weight: jax.Array, step: jax.Array, decays: bool) -> jax.Array:
            return weight - rate * (step + options["weight_decay"] * weight if decays else step)

        return jax.tree.map(moved, params, direction, options["decay_mask"](params)), state


@dataclasses.dataclass(frozen=True)
class Custom:
    """`function` maps the learning rate, which is a traced scalar, to a whole optimiser such as `optax.lion(rate)`."""

    name: str
    function: Callable[..., Any]

    def reads(self, name: str) -> bool:
        return name in inspect.signature(self.function).parameters

    def _built(self, options: Options, rate: Any) -> optax.GradientTransformation:
        named, arguments = _named(self.function, options), inspect.signature(self.function).parameters
        if not arguments.keys() - named.keys():
            raise UserError(
                f"The optimiser {self.name} must take the learning rate, as in: "
                "def make(learning_rate): return optax.lion(learning_rate)"
            )
        if "learning_rate" in arguments:
            built = self.function(learning_rate=rate, **named)
        else:
            built = self.function(rate, **named)
        built = built.gradient_transformation() if isinstance(built, optax.MultiSteps) else built
        if not isinstance(built, optax.GradientTransformation):
            raise UserError(
                f"The optimiser {self.name} returned {type(built).__name__}. It must return an optax "
                "transformation, such as optax.lion(learning_rate)."
            )
        return built

    def init(self, options: Options, params: Params, rate: Any) -> Any:
        with plugins.blame_plugin(self.name):
            return _strongly_typed(self._built(options, rate).init(params))

    def apply(self, options: Options, params: Params, state: Any, gradient: Params, rate: Any) -> tuple[Params, Any]:
        with plugins.blame_plugin(self.name):
            updates, state = self._built(options, rate).update(gradient, state, params)
            return optax.apply_updates(params, updates), _strongly_typed(state)


def _strongly_typed(state: Any) -> Any:
    """A Python number in the state would promote otherwise before a checkpoint than after it."""
    arrays = jax.tree.map(jax.numpy.asarray, state)
    return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype) if jax.typeof(leaf).weak_type else leaf, arrays)


Rule = BuiltIn | Custom

RULES = {function.__name__: BuiltIn(function) for function in (adamw, muon, adafactor, sgd)}


def find_rule(name: str) -> Rule:
    return RULES.get(name) or Custom(name, plugins.load_object(name))
