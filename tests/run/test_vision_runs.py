"""Runs of a model that sees: what is trained, an exact resume, exports and plans."""

import json
import os
import subprocess

import jax
import numpy as np
import pytest

import jaxreflect
from jaxreflect import UserError
from jaxreflect.engine.mesh import make_mesh, param_shardings
from jaxreflect.run.models import open_source
from tests.helpers import ONE_DEVICE, ROOT, load, smoke
from tests.model.test_vision import FOLDER, contexts_as_in, expected_of, greedy_replies, last_logits

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
WAYS = {"frozen": {}, "lora": {"lora__rank": 2}, "tower": {"model__train_tower": True}}


def config_for(name="tiny-vision", **keys):
    problems = [
        {"prompt": jaxreflect.image(FOLDER / picture) + "What?", "answer": picture[:-4]}
        for picture in ("wide.png", "tall.png", "small.png")
    ]
    config = smoke("sft", **{"model__name": name, "steps": 2, "eval__problems": 0, "rollout__prompts": 2} | keys)
    with config.ignore_type():
        config.data.train = problems
    return config


def weights_of(name):
    source = open_source(str(name))
    return source.load(param_shardings(make_mesh(ONE_DEVICE, source.arch), source.arch))


def equal(first, second):
    return jax.tree.all(jax.tree.map(np.array_equal, first, second))


@pytest.mark.contract
@pytest.mark.parametrize("way", WAYS)
def test_what_is_trained_resumes_and_exports(way, tmp_path):
    whole = jaxreflect.train(config_for(**WAYS[way]), tmp_path / "whole").workdir
    jaxreflect.train(config_for(steps=1, **WAYS[way]), tmp_path / "resumed")
    jaxreflect.train(config_for(**WAYS[way]), tmp_path / "resumed")
    exported = jaxreflect.export(tmp_path / "resumed", tmp_path / "out")
    start, trained, written = (weights_of(name) for name in ("tiny-vision", whole, exported))
    assert equal(trained, weights_of(tmp_path / "resumed"))
    rounding = 1e-7 * (way == "lora")  # An export merges the adapters on all devices, and `trained` on one.
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=0, atol=rounding), written, trained)
    assert equal(start["tower"], trained["tower"]) == (way != "tower")
    assert not equal(start["layers"], trained["layers"])
    if way == "lora":
        adapter = jaxreflect.export(whole, tmp_path / "adapter", adapter=True)
        jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-6), weights_of(adapter), trained)


@pytest.mark.contract
def test_a_reward_model_with_a_tower_opens_from_its_run_and_its_export(tmp_path):
    pair = {"prompt": jaxreflect.image(FOLDER / "wide.png") + "What?", "chosen": "wide", "rejected": "tall"}
    config = smoke(
        "reward_model", method__pairs="data", model__name="tiny-vision", steps=1, eval__problems=0, rollout__prompts=1
    )
    with config.ignore_type():
        config.data.train = [pair]
    run = jaxreflect.train(config, tmp_path / "run").workdir
    trained, written = weights_of(run), weights_of(jaxreflect.export(run, tmp_path / "out"))
    assert equal(trained, written)
    assert np.any(written["score"]["weight"]) and "tower" in written and "lm_head" not in written


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model__train_tower": True, "lora__rank": 2}, "needs lora.rank=0"),
        ({"model__train_tower": True, "name": "tiny"}, "has no vision tower"),
        ({"name": "tiny"}, "takes only text"),
    ],
)
def test_refusals_come_before_any_work(keys, message, tmp_path):
    with pytest.raises(UserError, match=message):
        jaxreflect.train(config_for(**keys), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def assert_as_in_transformers(name, tmp_path, tolerance):
    script = [os.environ["PEER_PYTHON"], ROOT / "tests/reference/vision.py", name, tmp_path / "expected.json"]
    subprocess.run(script, check=True)
    model, expected = load(str(name)), json.loads((tmp_path / "expected.json").read_text())
    contexts = contexts_as_in(expected, model.tokenizer)
    assert greedy_replies(model, contexts) == [case["reply"] for case in expected]
    logits = np.concatenate([last_logits(model, [context]) for context in contexts])
    gap = np.abs(logits[..., :320] - [case["logits"] for case in expected]).max()
    print(f"\n{name}: contexts of {list(map(len, contexts))} tokens, logits within {gap:.1e}")
    assert gap < tolerance
    return expected


@pytest.mark.parity
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("family", ["idefics3", "qwen2_5_vl", "qwen3_vl"])
def test_transformers_reads_an_export(family, way, tmp_path):
    options = {"max_image_size": {"longest_edge": 12}} if family == "idefics3" else {"max_pixels": 900}
    config = config_for(str(FOLDER / family), model__image_options=options, **WAYS[way])
    run = jaxreflect.train(config, tmp_path / "run").workdir
    found = assert_as_in_transformers(jaxreflect.export(run, tmp_path / "out", adapter=way == "lora"), tmp_path, 1e-4)
    assert len(found[0]["ids"]) != len(expected_of(family)[0]["ids"])


@pytest.mark.parity
def test_smolvlm_with_its_default_preprocessing(tmp_path):
    assert_as_in_transformers(SMOLVLM, tmp_path, 1e-3)


@pytest.mark.parity
def test_smolvlm_after_training(tmp_path):
    config = config_for(SMOLVLM, lora__rank=4, steps=1, rollout__prompts=1, optimizer__learning_rate=1e-3)
    run = jaxreflect.train(config, tmp_path / "run").workdir
    exported = jaxreflect.export(run, tmp_path / "out")
    assert not equal(*(weights_of(name)["layers"] for name in (SMOLVLM, exported)))
    assert_as_in_transformers(exported, tmp_path, 1e-3)
