"""`plan` with simulated CPU devices in the place of a slice. test_tpu.py uses the TPU compiler."""

import dataclasses
import json

import jax
import pytest

import jaxreflect
from jaxreflect import UserError
from jaxreflect.cli import main
from jaxreflect.engine.chips import CHIPS, GIB
from jaxreflect.engine.mesh import MeshConfig, inefficiencies, make_mesh, parameter_count
from jaxreflect.engine.terms import POLICY
from jaxreflect.model.config import read_architecture
from jaxreflect.plan import budget, phases, report, roofline, slices
from jaxreflect.run.settings import resolve
from jaxreflect.run.trainer import Trainer
from tests.helpers import smoke

SHIPPED = {"colab_qwen3_0_6b": 596_049_920, "trace_qwen3_1_7b": 1_720_574_976, "trace_qwen3_8b": 8_190_735_360}


@pytest.fixture(autouse=True)
def simulated_slice(monkeypatch):
    monkeypatch.setattr(slices, "devices", lambda tpu: jax.devices()[: tpu.chips])


@pytest.mark.parametrize(("name", "parameters"), SHIPPED.items())
def test_tpu_configs_carry_their_models_shape_and_refuse_a_cpu(name, parameters):
    settings = resolve(jaxreflect.load_config(name)).settings
    arch = read_architecture(settings.model.shape)
    assert parameter_count(arch) == parameters
    with pytest.raises(UserError, match=r"for a TPU, but JAX found only CPU.*mesh.platform=any"):
        make_mesh(settings.mesh, arch)


def test_a_tpu_config_stops_before_it_reads_data_or_a_model(tmp_path, capsys):
    assert main(["train", "--config", "trace_qwen3_8b", "--workdir", str(tmp_path / "run")]) == 2
    assert "for a TPU" in capsys.readouterr().err


def test_a_model_that_cannot_fit_gets_status_1_and_advice(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["plan", "--config", "trace_qwen3_8b", "--tpu", "v5litepod-1", "--json", "--config.mesh.platform=any"])
    plan = json.loads(capsys.readouterr().out)
    assert stop.value.code == 1 and not plan["fits"]
    size = 4 * SHIPPED["trace_qwen3_8b"]
    assert plan["resident_bytes"] == {"policy": size, "optimizer": 2 * size + 4, "teacher": size}
    assert plan["advice"] == ["Try a larger slice, such as v5e-32."]


def test_every_phase_counts_what_stays_resident():
    config = resolve(smoke("trace", eval__problems=0, rollout__max_prompt_tokens=16))
    plan = budget.make_plan(config, slices.find_slice("v5e-1"))
    names = ["attempt: prefill", "attempt: decode", "attempt: teacher pass", "attempt: gradient", "optimizer"]
    assert [own.phase.name for own in plan.phases] == names and plan.fits
    weights, peaks = plan.resident[POLICY], [own.peak - sum(plan.resident.values()) for own in plan.phases]
    assert peaks[1] > 32 * 8 * 512 and min(peaks[2:]) >= weights  # The cache, and the gradient.
    assert "Roofline estimate" in report.text(report.record(plan))

    swollen = [dataclasses.replace(own, peak=99 * GIB) if "gradient" in own.phase.name else own for own in plan.phases]
    text = report.text(report.record(dataclasses.replace(plan, phases=swollen)))
    assert "Does not fit" in text and "engine.remat=True" in text and "engine.wave" not in text


@pytest.mark.parametrize(
    ("name", "phase"), [("failed_opd", "attempt: lab-teacher pass"), ("rlcsd", "contrast: scoring")]
)
def test_another_models_pass_and_scoring_are_planned(name, phase, monkeypatch):
    monkeypatch.setattr(budget, "_compile", lambda planned: [(own, None, 0) for own in planned])
    plan = budget.make_plan(resolve(jaxreflect.load_config(f"lab:{name}")), slices.find_slice("v5e-1"))
    [found] = (own.phase for own in plan.phases if own.phase.name == phase)
    assert found.program.eval_shape(*found.arguments).shape[:2] == found.arguments[1].tokens.shape
    assert found.arguments[1].tokens.shape[1] >= 16 * 32
    assert ("lab-teacher" in plan.resident) == (name == "failed_opd")


def test_the_roofline_counts_the_products_of_a_forward_pass(tiny):
    arch = tiny.programs.arch
    per_token = 2 * (2 * (64 * 64 * 2 + 64 * 32 * 2 + 3 * 64 * 128) + 5 * 64)  # Two layers, and the five norms.
    attention = 4 * 64 * 2 * (10 * 5 + 3 * 4 * 12)  # On average 5 keys for a prompt's token, and 12 for a reply's.
    assert roofline.forward(arch, 1, 3, 10, 4).flops == 22 * per_token + attention + 12 * 2 * 64 * 260
    assert roofline.Cost(197e12, 2 * 819e9).seconds(CHIPS["v5e"], 4) == 0.5


def test_bytes_are_those_of_one_device(tiny):
    sharded = Trainer(resolve(smoke(mesh__fsdp=4, mesh__tensor=2))).model.programs
    whole, norms = 4 * parameter_count(sharded.arch), 4 * 5 * 64
    assert phases.bytes_per_device(phases.abstract_params(sharded)) == (whole - norms) / 8 + norms


def test_slices_are_named_as_google_names_them():
    assert [slices.find_slice(name).chips for name in ("v4-8", "v5p-32", "v5e-16", "v6e-1")] == [4, 16, 16, 1]
    assert slices.find_slice("TPU7x-16") == slices.find_slice("v7x-16") == slices.Slice("tpu7x", (2, 2, 2))
    assert slices.find_slice("tpu7x-16").chips == 16
    with pytest.raises(UserError, match="v5e-1, v5e-128"):
        slices.find_slice("v5e-12")


def test_a_mesh_that_does_not_divide_is_explained(tiny):
    arch = tiny.programs.arch
    assert inefficiencies(make_mesh(MeshConfig(), arch), arch, 16) == []
    batch, width = inefficiencies(make_mesh(MeshConfig(fsdp=6), arch), arch, 16)
    assert "a multiple of 6" in batch and "width of 64" in width
    with pytest.raises(UserError, match=r"sampler_tensor=4 must divide.*\[1, 2\]"):
        make_mesh(MeshConfig(sampler_tensor=4), arch)


@pytest.mark.contract
def test_a_plan_compiles_a_trained_tower(capsys):
    keys = [
        "--config.model.name=tiny-vision",
        "--config.model.train_tower=True",
        "--config.rollout.max_prompt_tokens=64",
    ]
    assert main(["plan", "--config", "smoke:grpo", "--tpu", "v5litepod-1", *keys]) == 0
    printed = capsys.readouterr().out
    assert "vision tower's gradient" in printed and "1 x 256 patches" in printed
