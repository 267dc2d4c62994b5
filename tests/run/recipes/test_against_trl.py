"""Translated recipes beside the pinned TRL: its fields and defaults, batch sizes, learning rates and gradients."""

import dataclasses
import json
import os
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreflect import from_trl
from jaxreflect.run.recipes.fields import KNOWN, REFUSED, Recipe
from jaxreflect.run.settings import resolve
from tests.helpers import ROOT
from tests.methods.test_variants import loss_and_gradient

pytestmark = pytest.mark.parity

SCHEDULES = [
    {},
    {"warmup_steps": 4},
    {"lr_scheduler_type": "cosine", "warmup_steps": 0.13},
    {"lr_scheduler_type": "cosine_with_min_lr", "lr_scheduler_kwargs": {"min_lr_rate": 0.1}, "warmup_steps": 2},
    {"lr_scheduler_type": "cosine_with_min_lr", "lr_scheduler_kwargs": {"min_lr": 3e-7}},
    {"lr_scheduler_type": "constant", "warmup_steps": 5},
    {"lr_scheduler_type": "constant_with_warmup", "warmup_steps": 5},
]
SIZES = [
    {"gradient_accumulation_steps": 4, "num_generations": 16},
    {"gradient_accumulation_steps": 2, "steps_per_generation": 8, "num_iterations": 2},
    {"generation_batch_size": 48, "per_device_train_batch_size": 4, "num_generations": 4},
]
RECIPES = [recipe | {"max_steps": 24} for recipe in SCHEDULES + SIZES]


@pytest.fixture(scope="module")
def trl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trl")
    (folder / "recipes.json").write_text(json.dumps(RECIPES))
    command = [ROOT / "tests/reference/peer_recipes.py", folder / "recipes.json", folder / "answer.json"]
    subprocess.run([os.environ["PEER_PYTHON"], *command], check=True)
    return json.loads((folder / "answer.json").read_text())


def test_every_field_is_classified_and_has_trls_default(trl):
    theirs = trl["defaults"]
    assert len(theirs) > 200 and not theirs.keys() - KNOWN
    ours = dataclasses.asdict(Recipe())
    assert {name: theirs[name] for name in ours if name in theirs} == {n: ours[n] for n in ours if n in theirs}
    older = {"max_prompt_length", "warmup_ratio"}
    assert ours.keys() - theirs.keys() == older | {
        "num_processes",
        "dataset_prompt_column",
        "system_prompt",
        "chat_template",
    }
    for name in REFUSED.keys() & theirs.keys():
        assert REFUSED[name].harmless[0] == (None if theirs[name] == [] else theirs[name]), name


def test_pefts_defaults_are_ours(trl):
    assert from_trl(peft_config=trl["lora"]).lora == from_trl(peft_config={}).lora


def test_a_config_that_trl_has_filled_in_means_what_its_recipe_does(trl):
    for recipe, meaning in zip(RECIPES, trl["meanings"], strict=True):
        config, fields = from_trl(recipe, bf16=False), meaning["fields"]
        assert from_trl(fields) == config
        assert config.rollout.prompts * config.rollout.group_size == fields["generation_batch_size"]
        updates = fields["steps_per_generation"] * fields["num_iterations"] / fields["gradient_accumulation_steps"]
        assert config.optimizer.minibatches * config.optimizer.updates_per_step == updates == 24 / config.steps


def test_the_learning_rate_is_trls_and_one_step_ahead_during_warmup(trl):
    for recipe, meaning in zip(RECIPES[: len(SCHEDULES)], trl["meanings"], strict=False):
        optimizer = resolve(from_trl(recipe)).settings.optimizer.for_steps(24)
        rates, warmup = meaning["rates"], meaning["warmup"]
        expected = rates[1 : warmup + 1] + rates[warmup:]
        assert_allclose([optimizer.rate(step) for step in range(24)], expected, rtol=1e-5, err_msg=str(recipe))


LOSSES = [
    {},
    {"loss_type": "grpo", "epsilon": 0.1, "beta": 0.3, "use_bias_correction_kl": False},
    {"loss_type": "dr_grpo", "epsilon_high": 0.28, "delta": 1.5},
    {"loss_type": "bnpo"},
    {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon": 0.01},
    {"importance_sampling_level": "sequence", "epsilon": 0.01},
    {"loss_type": "luspo", "importance_sampling_level": "sequence", "epsilon": 0.01},
    {"loss_type": "cispo", "epsilon_high": 1.5},
]


def as_attributes(recipe):
    """Those of TRL's trainer."""
    fields = dataclasses.asdict(Recipe(**recipe, max_completion_length=12))
    names = "loss_type", "importance_sampling_level", "beta", "max_completion_length"
    attributes = {name: fields[name] for name in names} | {"epsilon_low": fields["epsilon"]}
    attributes |= {f"args.{name}": fields[name] for name in ("delta", "use_bias_correction_kl")}
    return attributes | {"epsilon_high": fields["epsilon_high"] or fields["epsilon"]}


@pytest.mark.parametrize(("recipes", "drift"), [(LOSSES, 1), ([{"beta": 0.3}], 0)], ids=["later", "first"])
def test_the_gradient_of_an_update_is_trls(peer, recipes, drift):
    rng = np.random.default_rng(0)
    old, mask = rng.uniform(-6, -3, (16, 12)), np.arange(12) < rng.integers(1, 13, (16, 1))
    moved = drift * rng.normal(0, np.resize([1e-4, 0.05, 0.3, 1.2], 16)[:, None], old.shape)
    tensors = {"new": old + moved, "old": old, "mask": 1 * mask, "sampler": old}
    tensors["reference"], advantages = old + rng.normal(0, 0.5, old.shape), rng.normal(size=16).tolist()
    cases = [as_attributes(recipe) | {"advantages": advantages} for recipe in recipes]
    theirs = peer("policy_losses", cases=cases, tensors={name: array.tolist() for name, array in tensors.items()})
    for recipe, (_, gradient) in zip(recipes, theirs, strict=True):
        ours = loss_and_gradient(resolve(from_trl(recipe)).method, advantages=advantages, **tensors)[1]
        assert np.any(gradient)
        assert_allclose(ours, gradient, rtol=1e-4, atol=1e-7, err_msg=str(recipe))
