"""Training a mixture of experts: the gradient, the balance loss, routing replay and whole runs."""

import dataclasses
import functools
import json

import jax
import numpy as np
import pytest

import jaxreflect
from experiments.benchmarks import tiny_mixture
from jaxreflect import UserError
from jaxreflect.engine import inference, learner, programs
from jaxreflect.engine.inference import Workspace
from jaxreflect.engine.mesh import MeshConfig, make_mesh
from jaxreflect.engine.optimizer import OptimizerConfig
from jaxreflect.engine.routing import Routes
from jaxreflect.engine.sampler import Sampling
from jaxreflect.engine.sizes import Sizes
from jaxreflect.engine.update_rules import RULES
from jaxreflect.methods import PolicyGradient, Row
from jaxreflect.run.settings import resolve
from jaxreflect.run.trainer import Trainer
from tests import dense
from tests.engine.test_learner import ROWS, TERMS, gradient_and_loss, with_reference
from tests.helpers import (
    ONE_DEVICE,
    REFERENCES,
    all_logits,
    assert_trees_close,
    load,
    load_checkpoint,
    smoke,
    trained_weights,
)
from tests.run.runs import untimed

SPREAD = MeshConfig(1, 2, 2, expert=2)
DESCENT = OptimizerConfig(name="sgd", beta1=0, learning_rate=1, max_grad_norm=None)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_mixture.write(tmp_path_factory.mktemp("mixture"))


model_in = functools.cache(load)


def descended(model, rows, config=DESCENT, **options):
    """The gradient that one update follows, and its metrics."""
    own, params = model.programs.with_optimizer(config, RULES["sgd"]), model.weights["policy"]
    given = {"policy": own.copy(params)}, own.init_state(params), rows, [PolicyGradient()], 0
    update = learner.update(own, config, *given, **options)
    return jax.tree.map(np.subtract, params, update.params), update.metrics


def test_the_dense_reference_matches_transformers():
    expected, (arch, params) = np.load(REFERENCES / "qwen3_moe/expected.npz"), load_checkpoint(REFERENCES / "qwen3_moe")
    logits = np.asarray(jax.jit(dense.logits, static_argnums=0)(arch, params, expected["tokens"]))
    np.testing.assert_allclose(logits[expected["positions"]], expected["logits"], rtol=0, atol=1e-4)


@functools.cache
def naive(folder):
    model, factors = model_in(folder), {"reference_weight": 0.3, "forward_weight": 0.5, "reverse_weight": 0.2}
    weights = with_reference(model)
    loss = functools.partial(dense.loss, arch=model.programs.arch, teacher=weights["reference"], rows=ROWS, **factors)
    return jax.jit(jax.value_and_grad(loss))(weights["policy"])


@pytest.mark.contract
@pytest.mark.parametrize(
    ("mesh", "engine"),
    [
        (ONE_DEVICE, {"micro_batch": 3}),
        (SPREAD, {"micro_batch": 2, "remat": True}),
        (MeshConfig(1, 1, 1, expert=8), {"micro_batch": 2}),
        (MeshConfig(2, 2, 1), {"micro_batch": 2}),
    ],
    ids=["one device", "fsdp, expert and tensor, remat", "an expert on each device", "no expert axis"],
)
def test_the_gradient_equals_the_dense_reference(folder, mesh, engine):
    expected_loss, expected = naive(folder)
    gradient, loss = gradient_and_loss(model_in(folder, mesh, **engine), ROWS, TERMS)
    assert loss == pytest.approx(float(expected_loss), abs=1e-5)
    assert_trees_close(gradient, expected, 1e-4)


@pytest.mark.contract
@pytest.mark.parametrize(("mesh", "micro_batch"), [(ONE_DEVICE, 2), (SPREAD, 1)])
def test_the_balance_loss_is_that_of_the_whole_batch(folder, mesh, micro_batch):
    model, rows = model_in(folder, mesh, micro_batch=micro_batch), [row.replace(advantages=1e-30) for row in ROWS]
    loss = functools.partial(dense.balance_loss, arch=model.programs.arch, rows=rows)
    expected_loss, expected = jax.jit(jax.value_and_grad(loss))(model_in(folder).weights["policy"])
    gradient, metrics = descended(model, rows, dataclasses.replace(DESCENT, balance_weight=100))
    assert metrics["loss"] == metrics["loss/balance"] == pytest.approx(100 * float(expected_loss), rel=1e-5)
    for ours, theirs in zip(jax.tree.leaves(gradient), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, 100 * theirs, atol=1e-5, rtol=1e-4)
    assert np.abs(gradient["layers"]["mlp"]["gate"]["weight"]).max() > 0.1


def test_routes_are_found_by_their_tokens_and_the_first_of_a_beginning_stands():
    routes = Routes()
    assert routes.of((1, 2)) is None
    for tokens, chosen in [((1, 2, 3), [10, 20, 30]), ((1, 2, 5, 6), [11, 21, 50, 60]), ((7,), [70])]:
        routes.add(tokens, np.array(chosen))
    asked = (1, 2, 5, 6), (1, 2, 3, 4), (1, 2, 4), (1,), (0,), (8,)
    assert [routes.of(it).tolist() for it in asked] == [[10, 20, 50, 60], [10, 20, 30], [10, 20], [10], [], []]


@pytest.mark.contract
@pytest.mark.parametrize(
    ("mesh", "engine"), [(ONE_DEVICE, {"wave": 2}), (SPREAD, {"decode_attention": "fused"})], ids=["one", "eight"]
)
def test_the_learner_replays_the_samplers_routing(folder, mesh, engine, monkeypatch):
    """The learner's routers differ by a hair, as with rounding, and nearly tied experts make that change choices."""
    monkeypatch.setattr(programs, "LARGE_MATRIX", 1)
    model, workspace = model_in(folder, mesh, **engine), Workspace()

    def with_routers(seed):
        params = jax.tree.map(lambda leaf: leaf, model.weights["policy"])
        router = params["layers"]["mlp"]["gate"]
        noise = np.random.default_rng(seed).normal(size=router["weight"].shape).astype(np.float32)
        router["weight"] = 1e-6 * (router["weight"] + 0.02 * noise)
        return params

    sampling, learning, settings = with_routers(0), with_routers(1), Sampling(20, min_new_tokens=20)

    def rows_after(contexts):
        given = settings, (256,), (0,), Sizes(keeps_routes=True), workspace
        pairs = zip(contexts, inference.sample(model.programs, sampling, contexts, 3, *given), strict=True)
        return [Row(context, it.tokens, 1.0, sampler_logprobs=it.logprobs) for context, group in pairs for it in group]

    with workspace.kept():  # Shared and copied pages, and then a second turn that finds its first in the cache.
        rows = rows_after([(*range(3, 24), 5), (*range(3, 24), 6, 7, 8, 9)])
        rows += rows_after([(*rows[0].context, *rows[0].tokens, 40, 41)])
    routes, model = workspace.routes[id(sampling)], dataclasses.replace(model, weights={"policy": learning})
    gradient, replayed = descended(model, rows, routes=routes)
    assert replayed["sampler_gap"] < 1e-5 and descended(model, rows)[1]["sampler_gap"] > 1e-3

    sequences = np.stack([dense.pad(row.context + row.tokens, dense.LENGTH) for row in rows])
    chosen = [routes.of(row.context + row.tokens) for row in rows]
    chosen = np.stack([np.pad(it, [(0, dense.LENGTH - len(it)), (0, 0), (0, 0)]) for it in chosen])
    mask = np.stack([dense.pad([0] * (len(row.context) - 1) + [1] * 20, dense.LENGTH) for row in rows])

    def loss(params):
        forward = functools.partial(dense.hidden_and_routing, model.programs.arch, params)
        logprobs = jax.nn.log_softmax(jax.vmap(forward)(sequences, chosen)[0] @ params["lm_head"]["weight"].T)
        return -(dense.pick(logprobs, np.roll(sequences, -1, 1)) * mask).sum() / mask.sum()

    assert_trees_close(gradient, jax.jit(jax.grad(loss))(jax.device_get(learning)), 1e-3)


@pytest.mark.contract
@pytest.mark.parametrize(
    "keys",
    [{"mesh__expert": 2, "optimizer__name": "muon", "rollout__lag": 1}, {"lora__rank": 4}],
    ids=["all weights", "lora"],
)
def test_a_run_replays_resumes_exactly_and_exports(folder, keys, tmp_path, monkeypatch):
    known, in_pack = [], Routes.in_pack

    def counted(self, arch, pack, spans, rows):
        routes = in_pack(self, arch, pack, spans, rows)
        known.extend((routes[span] >= 0).all() for span in spans.values())
        return routes

    monkeypatch.setattr(Routes, "in_pack", counted)
    keys = keys | {"rollout__routing_replay": True, "optimizer__balance_weight": 0.01, "optimizer__minibatches": 2}
    config = smoke("minirl", model__name=folder, steps=3, eval__problems=0, **keys)
    whole = jaxreflect.train(config, tmp_path / "whole")
    assert known and all(known) and all(line["loss/balance"] > 0 for line in whole.metrics[-3:])
    jaxreflect.train(config, tmp_path / "parts", callbacks=[lambda line: line["step"] == 1])
    resumed = jaxreflect.train(config, tmp_path / "parts")
    arch, params = trained_weights(config, whole.workdir)
    assert untimed(resumed) == untimed(whole)
    assert_trees_close(trained_weights(config, resumed.workdir)[1], params, 0)

    exported, tokens = load_checkpoint(jaxreflect.export(whole.workdir, tmp_path / "out")), range(3, 30)
    ours = all_logits(arch, jax.device_get(params), tokens)
    np.testing.assert_allclose(all_logits(*exported, tokens), ours, atol=1e-4)
    assert np.abs(ours - all_logits(*load_checkpoint(folder), tokens)).max() > 1e-2
    if arch.lora:
        adapter = jaxreflect.export(whole.workdir, tmp_path / "adapter", adapter=True)
        targets = json.loads((adapter / "adapter_config.json").read_text())["target_modules"]
        assert targets == ["q_proj", "k_proj", "v_proj", "o_proj"]
        np.testing.assert_allclose(all_logits(*load_checkpoint(adapter), tokens), ours, atol=1e-4)


@pytest.mark.parametrize(
    ("has_experts", "keys", "cause"),
    [
        (False, {"rollout__routing_replay": True}, "routing_replay.*no experts"),
        (False, {"optimizer__balance_weight": 0.001}, "balance_weight.*no experts"),
        (True, {"mesh__expert": 3}, "mesh.expert=3 does not divide the model's 8 experts"),
        (True, {"lora__rank": 4, "lora__targets": ("q_proj", "up_proj")}, "lora.targets.*up_proj"),
    ],
)
def test_keys_that_cannot_act_are_refused(folder, has_experts, keys, cause):
    with pytest.raises(UserError, match=cause):
        Trainer(resolve(smoke(model__name=folder if has_experts else "tiny", **keys)))


def test_each_device_holds_its_own_experts_also_while_sampling(folder):
    arch = load_checkpoint(folder)[0]
    own = programs.programs(arch, make_mesh(MeshConfig(expert=4), arch), programs.EngineConfig())

    def held(shardings):
        layers = shardings["layers"]
        experts = layers["mlp"]["experts"]["up_proj"]["weight"].shard_shape((2, 8, 32, 64))
        return experts, layers["self_attn"]["q_proj"]["weight"].shard_shape((2, 64, 64))

    assert held(own.param_shardings) == ((2, 2, 32, 32), (2, 64, 8))
    assert held(own.sampling.param_shardings) == ((2, 2, 32, 64), (2, 64, 64))
