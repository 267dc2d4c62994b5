"""Each rule against a plain reference that sees one layer's array at a time, and the keys that choose it."""

import dataclasses
import functools
import math

import jax
import numpy as np
import pytest

from jaxreflect import UserError
from jaxreflect.engine import optimizer, optimizer_state
from jaxreflect.engine.mesh import MeshConfig, make_mesh, param_shardings
from jaxreflect.engine.optimizer import OptimizerConfig
from jaxreflect.engine.update_rules import find_rule
from jaxreflect.model.decoder import param_shapes
from jaxreflect.model.source import open_model
from jaxreflect.run.checks.idle_options import idle_options, refuse_idle_options
from jaxreflect.run.settings import resolve
from tests.helpers import assert_trees_close

ARCH = open_model("tiny").arch
# There are more layers than columns, so a rule that took the stack for one array would factor the wrong axes.
SHAPES = {
    "embed_tokens": {"weight": (7, 4)},
    "layers": {"q_proj": {"weight": (5, 6, 4), "bias": (5, 6)}, "up_proj": {"lora_a": (5, 2, 4)}},
    "norm": {"weight": (4,)},
}
RATE, DECAY, BETA1, BETA2 = 0.1, 0.3, 0.8, 0.9


def adam(gradients):
    first = second = 0
    for step, gradient in enumerate(gradients, 1):
        first, second = BETA1 * first + (1 - BETA1) * gradient, BETA2 * second + (1 - BETA2) * gradient**2
        yield first / (1 - BETA1**step) / (np.sqrt(second / (1 - BETA2**step)) + 1e-8)


def sgd(gradients):
    momentum = 0
    for gradient in gradients:
        yield (momentum := BETA1 * momentum + gradient)


def muon(gradients):
    for gradient, momentum in zip(gradients, sgd(gradients), strict=True):
        left, values, right = np.linalg.svd(gradient + BETA1 * momentum, full_matrices=False)
        values /= np.linalg.norm(values)
        for _ in range(5):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        yield 0.2 * math.sqrt(max(gradient.shape)) * (left * values) @ right


def adafactor(gradients):
    squares = 0
    for step, gradient in enumerate(gradients, 1):
        squares = squares + step**-0.8 * (gradient**2 - squares)
        factored = np.outer(squares.sum(1), squares.sum(0)) / squares.sum() if gradient.ndim == 2 else squares
        direction = gradient / np.sqrt(factored)
        yield direction / max(1, np.sqrt(np.mean(direction**2)))


@pytest.mark.parametrize(
    ("name", "in_layers", "elsewhere"),
    [("adamw", adam, adam), ("muon", muon, adam), ("adafactor", adafactor, adafactor), ("sgd", sgd, sgd)],
)
def test_a_rule_treats_each_layer_by_itself_and_spares_norms_and_biases(name, in_layers, elsewhere):
    rng = np.random.default_rng(0)

    def draw(shape):  # Layers and steps differ in scale, so that Adafactor clips some and not others.
        return np.float32(rng.normal(size=shape).T * rng.lognormal(size=shape[0])).T

    start, *gradients = (jax.tree.map(draw, SHAPES, is_leaf=lambda it: isinstance(it, tuple)) for _ in range(4))

    def follow(rule, weight, *gradients):
        for direction in (rule if weight.ndim == 2 else elsewhere)(np.float64(gradients)):
            weight = weight - RATE * (direction + DECAY * weight * (weight.ndim == 2))
        return weight

    def expected(path, *arrays):
        if path[0].key != "layers":
            return follow(elsewhere, *arrays)
        return np.stack([follow(in_layers, *layer) for layer in zip(*arrays, strict=True)])

    config = OptimizerConfig(name=name, beta1=BETA1, beta2=BETA2, weight_decay=DECAY, decay_norms=False)
    config = dataclasses.replace(config, max_grad_norm=None)
    params, state = start, jax.jit(functools.partial(optimizer.init_state, config=config))(start)
    update = jax.jit(functools.partial(optimizer.apply_gradient, config))
    for gradient in gradients:
        params, state = update(params, state, gradient, 1.0, RATE)
    assert_trees_close(params, jax.tree.map_with_path(expected, start, *gradients), 1e-5)


def test_the_cosine_schedule_warms_up_holds_and_ends_at_its_floor():
    config = OptimizerConfig(1.0, warmup_steps=2, decay_start=3, decay_steps=3, final_fraction=0.2, schedule="cosine")
    assert [config.rate(step) for step in range(8)] == pytest.approx([0.5, 1, 1, 1, 0.8, 0.4, 0.2, 0.2])
    with pytest.raises(UserError, match=r"cosine needs a length.*decay_steps"):
        OptimizerConfig(schedule="cosine")


def test_a_schedule_may_follow_the_runs_length():
    fitted = OptimizerConfig(schedule="cosine", warmup_share=0.1, decay_to_end=True).for_steps(25)
    assert fitted == OptimizerConfig(schedule="cosine", warmup_steps=3, decay_start=3, decay_steps=22)
    for keys in ({"warmup_share": 0.1, "warmup_steps": 2}, {"decay_to_end": True, "decay_steps": 2}):
        with pytest.raises(UserError, match="to 0"):
            OptimizerConfig(**keys)


def state_of(**keys):
    config = OptimizerConfig(**keys)
    return optimizer.state_shapes(config, find_rule(config.name), ARCH)


def test_the_states_sizes_and_which_of_them_can_be_taken_over():
    weights = optimizer_state.size_in_bytes(param_shapes(ARCH))
    configs = [
        {},
        {"beta1": 0.0},
        {"name": "muon"},
        {"name": "adafactor"},
        {"name": "sgd"},
        {"name": "sgd", "beta1": 0},
    ]
    copies = [optimizer_state.size_in_bytes(state_of(**keys)) / weights for keys in configs]
    assert copies == pytest.approx([2, 2, 1.31, 0.03, 1, 0], abs=0.01)
    for old in configs:
        for new in configs:
            same = optimizer_state.layout(state_of(**old)) == optimizer_state.layout(state_of(**new))
            assert optimizer.keeps_state(OptimizerConfig(**old), OptimizerConfig(**new)) == same
    assert list(optimizer_state.to_stored(state_of())) == ["count", "mu", "nu"]
    optimizer_state.require_layout(state_of(), None)
    for stored in (None, optimizer_state.layout(state_of())):
        with pytest.raises(UserError, match="other arrays"):
            optimizer_state.require_layout(state_of(name="muon"), stored)


def test_any_state_is_split_over_the_mesh():
    mesh, params = make_mesh(MeshConfig(2, 2, 2), ARCH), param_shapes(ARCH)
    others = [jax.ShapeDtypeStruct(shape, "float32") for shape in [(3, 128, 128), (8192,), (4099,), (), (64,)]]
    placed = optimizer_state.shardings(mesh, ({"mirror": params}, others), params, param_shardings(mesh, ARCH))
    assert placed[0]["mirror"] == param_shardings(mesh, ARCH)
    shards = [sharding.shard_shape(leaf.shape) for sharding, leaf in zip(placed[1], others, strict=True)]
    assert shards == [(3, 64, 64), (2048,), (4099,), (), (64,)]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def make(): return optax.lion(1e-3)", "must take the learning rate"),
        ("def make(rate): return optax.lion", "returned function"),
        ("def make(rate): return optax.lion(rate, b9=1)", r"mine\.py, line 2: TypeError"),
        ("def make(rate): return optax.lion(1e-3)", "ignore the learning rate"),
        ("def make(rate): return optax.inject_hyperparams(optax.sgd)(rate)", "inject_hyperparams"),
        ("def make(rate): return optax.GradientTransformation(lambda p: 0, lambda g, s, p: (g, rate))", "types of its"),
        ("def made(rate): pass", "Did you mean 'made'"),
    ],
)
def test_a_users_optimiser_that_cannot_work_is_refused_from_shapes_alone(source, message, tmp_path):
    (tmp_path / "mine.py").write_text(f"import optax\n{source}\n")
    with pytest.raises(UserError, match=message):
        state_of(name=f"{tmp_path}/mine.py:make")


def test_keys_that_an_optimiser_ignores_are_named():
    def idle(lora=0, **keys):
        return idle_options(resolve({"optimizer": keys, "lora": {"rank": lora}}))

    assert idle(name="muon", beta1=0.95, beta2=0.9, weight_decay=0.1, decay_norms=False) == {}
    assert idle(name="sgd", beta1=0.5, beta2=0.9) == {"optimizer.beta2": "optimizer.name=adamw or muon"}
    assert list(idle(name="adafactor", beta1=0.5, weight_decay=0.1)) == ["optimizer.beta1"]
    assert idle(decay_norms=False) == {"optimizer.decay_norms": "optimizer.weight_decay"}
    assert idle(8, decay_norms=False, weight_decay=0.1) == {"optimizer.decay_norms": "lora.rank=0"}
    assert idle(name="optax:lion", weight_decay=0.1) == {}
    with pytest.raises(UserError, match="without an argument weight_decay in optax:adam"):
        refuse_idle_options([resolve({"optimizer": {"name": "optax:adam", "weight_decay": 0.1}})])
    with pytest.raises(UserError, match=r"base_dtype='bfloat16' does nothing without lora\.rank"):
        refuse_idle_options([resolve({"lora": {"base_dtype": "bfloat16"}})])
    with pytest.raises(UserError, match="Did you mean 'adamw'"):
        idle(name="adam")
