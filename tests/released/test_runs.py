"""Run directories that a release wrote open whole, and resume. They are never written again.

A new format adds a folder of its own, with `WRITE_RUNS=1 pytest tests/released/test_runs.py`.
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

import jaxreflect
from experiments.benchmarks import tiny_mixture
from jaxreflect import lab
from jaxreflect.run.storage.code_fingerprint import fingerprint
from jaxreflect.run.storage.directory import FORMAT
from tests.helpers import read_jsonl, smoke
from tests.released.fixtures import STATEFUL, STATELESS

HERE = Path(__file__).parent
# Between them: a teacher's weights, a method's state, and adapters with their frozen weights.
RUNS = {"trace": {"method.budget": "knapsack"}, "lora": {"lora.rank": 4, "method.kl_weight": 0.01, "eval.problems": 0}}
# Images in rollouts and in a method's state, a frozen and a trained tower, and experts. Adafactor keeps them small.
_IMAGES = {"model.name": "tiny-vision", "data.train": "shapes:count:side=16:size=8", "verifier": "digits"}
MODELS = {
    "frozen-tower": _IMAGES | {"method.replay": "buffer", "method.buffer_size": 24},
    "trained-tower": _IMAGES | {"model.train_tower": True},
    "experts": {"model.name": "./experts", "rollout.routing_replay": True, "optimizer.balance_weight": 0.01},
}
SAVED, RESUMED = 3, 6
COMPARED = ("reward", "loss", "grad_norm", "tokens/sampled")


@pytest.fixture(autouse=True, scope="module")
def beside_the_model_with_experts(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("models")):
        tiny_mixture.write(Path("experts"))
        yield


def config(name, steps):
    if name in MODELS:
        return smoke(steps=steps, optimizer__name="adafactor", eval__problems=0, **MODELS[name])
    return smoke("trace", steps=steps, **RUNS[name])


@pytest.mark.parametrize("name", RUNS | MODELS)
def test_the_present_format_has_a_stored_run(name, tmp_path):
    folder = HERE / f"format-{FORMAT}"
    if os.environ.get("WRITE_RUNS") and not (folder / name).exists():
        with tempfile.TemporaryDirectory() as neutral, contextlib.chdir(neutral):  # A run records its paths.
            tiny_mixture.write(Path("experts"))
            shutil.copytree(jaxreflect.train(config(name, SAVED), Path(neutral, "run")).workdir, folder / name)
        unbroken = jaxreflect.train(config(name, RESUMED), tmp_path / "unbroken").metrics[SAVED - RESUMED :]
        lines = [json.dumps({key: line[key] for key in COMPARED}) + "\n" for line in unbroken]
        (folder / f"{name}-goes-on.jsonl").write_text("".join(lines))
    assert json.loads((folder / name / "config.json").read_text())["format_version"] == FORMAT


@pytest.mark.parametrize(
    "stored",
    [
        pytest.param(run, id=f"{run.parent.name}-{run.name}", marks=() if run.name in RUNS else pytest.mark.contract)
        for run in sorted(HERE.glob("format-*/*/"))
        if run.name not in STATEFUL | STATELESS  # Those have their own.
    ],
)
def test_a_stored_run_opens_and_goes_on_as_it_would_have(stored, tmp_path):
    run = shutil.copytree(stored, tmp_path / "run")
    before = read_jsonl(run / "metrics.jsonl")
    assert (jaxreflect.export(run, tmp_path / "model") / "model.safetensors").exists()
    assert lab.report(run).save(tmp_path / "report.html").stat().st_size

    metrics = jaxreflect.train(config(stored.name, RESUMED), run).metrics
    assert [line.get("time/step") for line in metrics[: len(before)]] == [line.get("time/step") for line in before]
    # Another CPU or version of JAX rounds differently.
    for line, expected in zip(metrics[len(before) :], read_jsonl(f"{stored}-goes-on.jsonl"), strict=True):
        assert {key: line[key] for key in COMPARED} == pytest.approx(expected, rel=2e-3, abs=1e-5)


@pytest.mark.contract
@pytest.mark.parametrize("name", RUNS | MODELS)
@pytest.mark.parametrize("forks", [False, True])
def test_a_stored_run_resumes_and_forks_from_its_own_config_under_another_evaluation(name, forks, tmp_path):
    run, changes = shutil.copytree(HERE / "format-1" / name, tmp_path / "run"), {"steps": RESUMED, "eval.problems": 4}
    where = {"workdir": tmp_path / "fork", "origin": f"{run}@{SAVED}"} if forks else {"workdir": run}
    metrics = jaxreflect.train(overrides=changes, **where).metrics[SAVED - RESUMED :]
    for line, expected in zip(metrics, read_jsonl(HERE / f"format-1/{name}-goes-on.jsonl"), strict=True):
        assert {key: line[key] for key in COMPARED} == pytest.approx(expected, rel=2e-3, abs=1e-5)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a fingerprint holds for one version of Python")
def test_the_fingerprint_of_unchanged_code_stays_what_runs_have_stored():
    scope = {"__name__": "kept"}
    exec(
        "WEIGHT = 0.5\ndef reward(completions, cap=3):\n    return [min(WEIGHT * len(t), cap) for t in completions]",
        scope,
    )
    assert fingerprint([scope["reward"]]) == "a4e2a5a252c68f89"
