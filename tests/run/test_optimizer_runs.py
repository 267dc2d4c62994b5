"""Runs under each optimiser, and with a frozen base in bfloat16: they resume exactly, and on any mesh."""

import logging

import jax
import numpy as np
import optax
import pytest
import safetensors.numpy

import jaxreflect
from jaxreflect import UserError
from jaxreflect.cli import main
from jaxreflect.engine import memory
from jaxreflect.model import lora
from jaxreflect.model.decoder import narrowed
from jaxreflect.plan import budget, slices
from jaxreflect.run import models
from jaxreflect.run.settings import resolve
from jaxreflect.run.storage.checkpoints import Checkpoints
from jaxreflect.run.storage.directory import RunDirectory
from jaxreflect.run.trainer import Trainer
from tests.helpers import assert_trees_close, load_checkpoint, smoke
from tests.run.runs import untimed

MINE = """
import optax

def noisy(learning_rate, beta1, weight_decay, decay_mask):
    decay = optax.add_decayed_weights(weight_decay, decay_mask)
    return optax.chain(optax.add_noise(1e-6, 0.5, key=0), decay, optax.sgd(learning_rate, beta1))

def averaging(rate):
    return optax.contrib.schedule_free(optax.sgd(rate), rate)
"""
CASES = {
    "adamw": {"weight_decay": 0.1, "decay_norms": False},
    "muon": {"name": "muon", "weight_decay": 0.1},
    "adafactor": {"name": "adafactor"},
    "sgd": {"name": "sgd"},
    "stateless": {"name": "sgd", "beta1": 0},
    "random keys": {"name": "mine.py:noisy", "weight_decay": 0.1, "decay_norms": False},
    "a copy of the weights": {"name": "mine.py:averaging"},
}
EIGHT = {"mesh__data": 2, "mesh__fsdp": 2, "mesh__tensor": 2}
HALF = {"lora__rank": 4, "lora__base_dtype": "bfloat16"}


@pytest.fixture(autouse=True)
def users_file(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MINE)
    monkeypatch.chdir(tmp_path)


def config_of(case, steps, **overrides):
    keys = {"learning_rate": 1e-4, "schedule": "cosine", "decay_steps": 4} | CASES[case]
    return smoke(steps=steps, eval__problems=0, **{f"optimizer.{key}": it for key, it in keys.items()} | overrides)


def restored(config, workdir):
    trainer = Trainer(resolve(config))
    with Checkpoints(RunDirectory(workdir)) as checkpoints:
        state = checkpoints.restore(trainer.model.programs, models.load_base(trainer.model, trainer.source))

    def plain(leaf):
        return jax.random.key_data(leaf) if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key) else leaf

    return jax.tree.map(plain, (lora.trainable(state.weights["policy"]), state.optimizer))


def assert_resumes(case, **overrides):
    config = config_of(case, 3, **overrides)
    whole = jaxreflect.train(config, "whole")
    jaxreflect.train(config_of(case, 2, **overrides), "parts")
    assert untimed(jaxreflect.train(config, "parts")) == untimed(whole)
    assert all(line["grad_norm"] > 0 for line in whole.metrics)
    assert_trees_close(restored(config, "parts"), restored(config, "whole"), 0)


@pytest.mark.parametrize(
    "case", [case if case == "random keys" else pytest.param(case, marks=pytest.mark.contract) for case in CASES]
)
def test_an_optimiser_resumes_bit_for_bit(case):
    assert_resumes(case)


@pytest.mark.contract
@pytest.mark.parametrize("case", CASES)
def test_eight_devices_train_as_one_does_and_each_restores_the_others_state(case):
    one, eight = config_of(case, 2), config_of(case, 2, **EIGHT)
    runs = jaxreflect.train(one, "one"), jaxreflect.train(eight, "eight")
    for ours, theirs in zip(*map(untimed, runs), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)
    spread, gathered = restored(eight, "one"), restored(one, "eight")
    assert_trees_close(gathered, spread, 1e-3)
    assert_trees_close(spread, restored(one, "one"), 0)
    assert all(leaf.addressable_data(0).size == leaf.size / 4 for leaf in jax.tree.leaves(spread) if leaf.size >= 4096)


@pytest.mark.contract
@pytest.mark.parametrize("case", ["muon", "a copy of the weights"])
def test_a_schedule_causes_no_compile(case, caplog):
    trainer = Trainer(resolve(config_of(case, 4)))
    state = trainer.step(trainer.prepare(trainer.initial_state()))[0]
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        state, _, second = trainer.step(trainer.prepare(state))
        third = trainer.step(trainer.prepare(state))[2]
    assert third["learning_rate"] < second["learning_rate"] and "Compiling" not in caplog.text


@pytest.mark.contract
def test_a_fork_keeps_the_state_under_other_betas_and_starts_another_optimiser_anew():
    jaxreflect.train(config_of("adamw", 2), "run")
    changes = {"betas": {"optimizer.beta1": 0.5, "optimizer.learning_rate": 1e-5}, "muon": {"optimizer.name": "muon"}}
    for name, keys in changes.items():
        assert main(["train", "--from", "run@2", "--workdir", name, "--config.steps=3", *flags(keys)]) == 0
    assert restored(config_of("adamw", 3), "betas")[1].count == 3
    assert optax.tree.get(restored(config_of("muon", 3), "muon")[1], "count") == 1


def flags(keys):
    return [f"--config.{key}={value}" for key, value in keys.items()]


@pytest.mark.contract
def test_an_edited_optimiser_is_noticed_and_cannot_take_over_another_state(tmp_path):
    jaxreflect.train(config_of("random keys", 1), "run")
    (tmp_path / "mine.py").write_text(MINE.replace("optax.sgd(learning_rate", "optax.adam(learning_rate"))
    with pytest.raises(UserError, match=r"The code of optimizer\.name"):
        jaxreflect.train(config_of("random keys", 2), "run")
    with pytest.raises(UserError, match="other arrays"):
        jaxreflect.train(config_of("random keys", 2, checkpoint__accept_changed_code=True), "run")
    (tmp_path / "mine.py").write_text(MINE)
    config = config_of("random keys", 2, checkpoint__accept_changed_code=True)
    assert len(jaxreflect.train(config, "run").metrics) == 2


@pytest.mark.contract
@pytest.mark.parametrize(("case", "mesh"), [("muon", {}), ("adafactor", EIGHT)])
def test_adapters_on_a_base_in_bfloat16_resume_bit_for_bit(case, mesh):
    assert_resumes(case, **HALF, **mesh)


def test_a_base_in_bfloat16_is_held_once_and_counted_at_half(tiny):
    trainer = Trainer(resolve(smoke(**HALF, engine__dtype="bfloat16")))
    programs, params = trainer.model.programs, trainer.initial_state().weights["policy"]
    assert params["layers"]["mlp"]["up_proj"]["weight"].dtype == params["lm_head"]["weight"].dtype == "bfloat16"
    assert params["layers"]["mlp"]["up_proj"]["lora_a"].dtype == params["norm"]["weight"].dtype == "float32"
    assert programs.for_passes(params) is params and programs.sampling.lay_out(params) is params
    assert memory.resident_bytes(programs.arch, programs.mesh) == sum(leaf.nbytes for leaf in jax.tree.leaves(params))


@pytest.mark.contract
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_base_in_bfloat16_trains_and_exports_as_its_rounded_weights_do_in_float32(dtype, tiny):
    half = jaxreflect.train(config_of("adamw", 2, **HALF, engine__dtype=dtype), "half")
    assert {str(it.dtype) for it in safetensors.numpy.load_file("half/model/model.safetensors").values()} == {
        "bfloat16"
    }
    rounded = jax.tree.map(np.float32, narrowed("bfloat16", tiny.weights["policy"]))
    assert_trees_close(load_checkpoint("half/model")[1], rounded, 0)
    full = jaxreflect.train(config_of("adamw", 2, lora__rank=4, engine__dtype=dtype, model__name="half/model"), "full")
    for ours, theirs in zip(untimed(half), untimed(full), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-5)
    exports = [load_checkpoint(jaxreflect.export(run, f"{run}-out"))[1] for run in ("half", "full")]
    assert_trees_close(*exports, 1e-5)


@pytest.mark.contract
def test_a_plan_counts_the_optimisers_own_state_and_a_base_in_bfloat16(monkeypatch):
    monkeypatch.setattr(slices, "devices", lambda tpu: jax.devices()[: tpu.chips])
    config = resolve(config_of("muon", 1, **HALF, rollout__max_prompt_tokens=32))
    plan, state = budget.make_plan(config, slices.find_slice("v5e-1")), Trainer(config).initial_state()
    held = {"policy": state.weights["policy"], "optimizer": state.optimizer}
    assert all(plan.resident[name] == sum(leaf.nbytes for leaf in jax.tree.leaves(held[name])) for name in held)
    assert plan.fits and plan.phases[-1].phase.cost.flops > 0


@pytest.mark.contract
@pytest.mark.parametrize("rank", [0, 4])
def test_a_runs_checkpoint_can_be_a_base_in_bfloat16(rank):
    jaxreflect.train(config_of("adamw", 1, lora__rank=rank), "run")
    params = Trainer(resolve(smoke(**HALF, model__name="run@1"))).initial_state().weights["policy"]
    expected = narrowed("bfloat16", load_checkpoint(jaxreflect.export("run", "out"))[1])
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), lora.frozen(params), expected)
