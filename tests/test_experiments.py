"""The lab model keeps its promises, and the notebooks and the pod's sweep work as far as they can here."""

import dataclasses
import importlib.metadata
import json
import subprocess
import sys
import types
from pathlib import Path

import jax
import pytest

import jaxreflect
from jaxreflect import lab, plugins
from jaxreflect.cli import main
from jaxreflect.engine.mesh import parameter_count
from jaxreflect.model.hub import SHIPPED
from jaxreflect.model.source import open_model
from jaxreflect.plan import budget, slices
from jaxreflect.run.models import open_source
from jaxreflect.tasks.data import load_problems
from tests.helpers import ROOT, write_jsonl

EXPERIMENTS = ROOT / "experiments"
NOTEBOOKS = sorted(EXPERIMENTS.glob("notebooks/*.ipynb"))


def code_cells(notebook):
    return [
        "".join(cell["source"]) for cell in json.loads(notebook.read_text())["cells"] if cell["cell_type"] == "code"
    ]


def test_the_shipped_models_are_small_and_share_a_vocabulary_that_takes_any_text():
    student, teacher = open_model("lab"), open_model("lab-teacher")
    assert 1e6 < parameter_count(student.arch) < 3e6
    assert sum(file.stat().st_size for file in SHIPPED.glob("*/*")) < 12e6
    assert student.files["tokenizer.model"] == teacher.files["tokenizer.model"]
    tokenizer, text = student.tokenizer(), " Zürich\n\n\t漢 <think>"
    assert tokenizer.decode(tokenizer.reply(text)) == text
    assert tokenizer.vocabulary.token_id("<|reserved|>") is not None


def test_a_run_called_lab_does_not_take_the_shipped_models_place(smoke_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lab").symlink_to(smoke_run.workdir)
    assert [open_source(name).arch.layers for name in ("lab", "./lab")] == [4, 2]


def test_the_corpus_has_no_held_out_problem_and_leaves_the_tasks_dialect_open():
    corpus = plugins.load_module(EXPERIMENTS / "lab_model" / "corpus.py")
    rng = corpus.random.Random(0)
    cases = [corpus.Case(rng, fixed_dialect=False) for _ in range(20_000)]
    assert not {case.chain for case in cases} & {own.target for own in load_problems("lab:test")}
    for word, senses in list(corpus.SENSES.items())[::10]:
        seen = [step.operation for case in cases for step in case.steps if step.word == word]
        assert seen.count(senses.usual) / len(seen) == pytest.approx(senses.share, abs=0.07)


@pytest.mark.experiments
def test_the_lab_model_has_headroom_and_uses_hints_feedback_and_labels():
    check = plugins.load_module(EXPERIMENTS / "lab_model" / "check.py")
    actor, problems = check.open_actor("lab"), load_problems("lab:test:size=256")
    failures = [own for own in check.first_attempts(actor, problems) if not own.verdict.correct]
    assert 0.2 <= 1 - len(failures) / len(problems) <= 0.5
    for true, *controls in (
        check.with_hints(actor, problems).values(),
        check.with_feedback(actor, failures[:128]).values(),
    ):
        assert true >= max(controls) + 0.15
    true, *controls = check.with_labels(actor, problems).values()
    assert true > max(controls)
    hard = load_problems("lab:hard:test:size=256")
    assert check.accuracy(actor, hard) < 0.02 and check.accuracy(check.open_actor("lab-teacher"), hard) > 0.8


@pytest.mark.experiments
def test_grpo_gains_fifteen_points_on_the_lab(tmp_path):
    first, *_, last = jaxreflect.train(jaxreflect.load_config("lab:grpo", {"mesh.fsdp": 1}), tmp_path).metrics
    assert last["eval/accuracy"] >= first["eval/accuracy"] + 0.15


@pytest.mark.experiments
def test_a_tiny_stand_in_runs_the_pods_sweep(tmp_path, monkeypatch):
    """All is as on the pod, but for the annotator, and the lab's model and problems."""
    monkeypatch.chdir(tmp_path)
    pod = plugins.load_module(file := EXPERIMENTS / "replications" / "on_pod.py")
    problems = iter(load_problems("lab"))
    for name, count in {pod.TRAIN: 16, **dict.fromkeys(pod.EVAL, 2)}.items():
        rows = [
            {"problem": p.prompt, "answer": p.answer, "solution": p.solution}
            for _, p in zip(range(count), problems, strict=False)
        ]
        write_jsonl(tmp_path / name, rows)
    small = {"model.name": "lab", "model.shape": "{}", "mesh.platform": "cpu", "mesh.fsdp": 1, "steps": 2}
    small |= {"rollout.prompts": 4, "rollout.max_new_tokens": 32, "engine.micro_batch": 8}
    # Its own annotations would fail, in a wording that it does not know, and leave the teacher idle.
    design = lab.design.load_sweep(str(file))
    arms = {
        name: {"method.annotator": "reference"} | own if own["method"] == "trace" else own
        for name, own in design.arms.items()
    }
    comparison = lab.sweep(lab.Sweep(design.config, arms, 1, design.shared | small), "sweep")
    for row in comparison.rows:
        [record] = row.arm.records
        assert all(len(record.curve(f"eval/{name}/pass@8")) == 2 for name in pod.EVAL)
        assert any(key.endswith("/divergence") for key in record.metrics) == (row.arm.name != "GRPO")
    assert main(["report", "sweep", "--metric=eval/aime24.jsonl/accuracy"]) == 0


@pytest.mark.experiments
def test_each_arm_of_the_pods_sweep_traces_at_full_size(monkeypatch):
    """On simulated devices, and without the compiler. `jaxreflect sweep --plan` adds that."""

    def traced(planned):
        return [(own, None, 0) for own in planned if own.program.trace(*own.static, *own.arguments)]

    monkeypatch.setattr(slices, "devices", lambda tpu: jax.devices())
    monkeypatch.setattr(budget, "_compile", traced)
    design = lab.design.load_sweep(str(EXPERIMENTS / "replications" / "on_pod.py"))
    design = dataclasses.replace(design, shared={**design.shared, "mesh.platform": "any"})
    for job in design.jobs[: len(design.arms)]:
        names = {own.phase.name for own in budget.make_plan(design.resolve(job), slices.find_slice("v5p-32")).phases}
        assert "attempt: gradient" in names and ("attempt: teacher pass" in names) == (job.arm != "GRPO")


@pytest.mark.parametrize("on_tpu", [False, True])
def test_on_colab_the_notebooks_install_the_package_and_keep_runs_on_drive(on_tpu, monkeypatch):
    [set_up] = {code_cells(notebook)[0] for notebook in NOTEBOOKS}
    calls, names = [], {}
    monkeypatch.setitem(
        sys.modules, "google.colab", types.SimpleNamespace(drive=types.SimpleNamespace(mount=calls.append))
    )
    monkeypatch.setattr(subprocess, "run", lambda command, check: calls.append(command[-1]))
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: ())
    monkeypatch.setattr(Path, "glob", lambda self, pattern: [self] * on_tpu)
    monkeypatch.delenv("TPU_ACCELERATOR_TYPE", raising=False)
    exec(set_up.replace('SOURCE = ""', 'SOURCE = "/content/my clone"'), names)
    assert calls == ["/content/drive", f"jaxreflect[lab{',tpu,gym' * on_tpu}] @ file:///content/my%20clone"]
    assert names["RUNS"].is_relative_to("/content/drive") and bool(names["DEVICE"]) == on_tpu


@pytest.mark.tpu
@pytest.mark.parametrize("name", ["trace_ablation", "own_method"])
def test_a_notebooks_sweep_fits_colabs_tpu(name, tmp_path, monkeypatch):
    """The quickstart's config is among those of tests/plan/test_tpu.py."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(lab, "sweep", lambda design, folder: None)
    names = {"DEVICE": {"mesh.platform": "tpu"}, "RUNS": tmp_path}
    for cell in code_cells(EXPERIMENTS / "notebooks" / f"{name}.ipynb"):
        if cell.startswith("%%writefile"):
            Path(cell.split()[1]).write_text(cell.partition("\n")[2])
        elif "lab.Sweep(" in cell:
            exec(cell, names)
    design = names["design"]
    for job in design.jobs[: len(design.arms)]:
        assert budget.make_plan(design.resolve(job), slices.find_slice("v5e-1")).fits
