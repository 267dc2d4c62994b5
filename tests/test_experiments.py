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
    assert not {case.chain for case in cases} & {problem.target for problem in load_problems("lab:test")}
    for word, senses in list(corpus.SENSES.items())[::10]:
        seen = [step.operation for case in cases for step in case.steps if step.word == word]
        assert seen.count(senses.usual) / len(seen) == pytest.approx(senses.share, abs=0.07)


@pytest.mark.experiments
def test_the_lab_model_has_headroom_and_uses_hints_feedback_and_labels():
    check = plugins.load_module(EXPERIMENTS / "lab_model" / "check.py")
    actor, problems = check.open_actor("lab"), load_problems("lab:test:size=256")
    failures = [attempt for attempt in check.first_attempts(actor, problems) if not attempt.verdict.correct]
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


def test_the_puzzles_model_is_small_and_its_teacher_can_teach_it():
    student, teacher = open_model("puzzles"), open_model("puzzles-teacher")
    assert 1e6 < parameter_count(student.arch) < 5e6
    assert student.files["tokenizer.json"] == teacher.files["tokenizer.json"]
    tokenizer, text = student.tokenizer(), " Zürich\n\n\t漢 <think> fox>owl"
    assert tokenizer.decode(tokenizer.reply(text)) == text


@pytest.mark.experiments
def test_the_puzzles_model_has_headroom_and_can_judge_and_use_feedback():
    check = plugins.load_module(EXPERIMENTS / "puzzles_model" / "check.py")
    problems = (load_problems(f"puzzles:{tier}:test:size=256") for tier in ("medium", "hard"))
    found = check.preconditions.measure(*map(check.open_actor, ("puzzles", "puzzles-teacher")), *problems)
    # The others are too slight to show on so few problems.
    for name in ("first", "majority", "verdict", "hint", "feedback", "label", "solution", "teacher", "hard"):
        assert found[name].is_met, found[name]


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
        name: {"method.annotator": "reference"} | arm if arm["method"] == "trace" else arm
        for name, arm in design.arms.items()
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
        return [(entry, None, 0) for entry in planned if entry.program.trace(*entry.static, *entry.arguments)]

    monkeypatch.setattr(slices, "devices", lambda tpu: jax.devices())
    monkeypatch.setattr(budget, "_compile", traced)
    design = lab.design.load_sweep(str(EXPERIMENTS / "replications" / "on_pod.py"))
    design = dataclasses.replace(design, shared={**design.shared, "mesh.platform": "any"})
    for job in design.jobs[: len(design.arms)]:
        names = {
            entry.phase.name for entry in budget.make_plan(design.resolve(job), slices.find_slice("v5p-32")).phases
        }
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
    names = {"__name__": "__main__", "DEVICE": {"mesh.platform": "tpu"}, "RUNS": tmp_path}
    for cell in code_cells(EXPERIMENTS / "notebooks" / f"{name}.ipynb"):
        if "\nclass " in cell or "lab.Sweep(" in cell:
            exec(cell, names)
    design = names["design"]
    for job in design.jobs[: len(design.arms)]:
        assert budget.make_plan(design.resolve(job), slices.find_slice("v5e-1")).fits


@pytest.fixture
def benchmark(monkeypatch):
    """Imports a module of the benchmark, whose scripts find each other through their folder."""
    monkeypatch.syspath_prepend(EXPERIMENTS / "benchmarks")
    return importlib.import_module


def test_the_faster_peer_is_timed_right_after_us_on_as_many_steps(benchmark):
    trials = benchmark("trials")
    assert len({trial.name for trial in trials.TRIALS}) == len(trials.TRIALS)
    for order in (trials.TRIALS, trials.QUICK):
        for ours, peer in trials.PAIRS.values():
            assert order[order.index(ours) + 1] == peer and ours.steps == peer.steps


def test_one_token_in_the_mean_length_stops_the_benchmarks_random_model(benchmark, tmp_path):
    benchmark("random_model").write("tiny", tmp_path, mean_length=16)
    tokenizer = open_model(str(tmp_path)).tokenizer()
    prompt = tokenizer.vocabulary.encode(" ".join(benchmark("work").WORDS))
    assert len(tokenizer.stop_ids) == 256 / 16 and not set(prompt) & set(tokenizer.stop_ids)


def test_uneven_replies_are_set_beside_even_ones_without_the_warm_up(benchmark):
    def result(*seconds):
        step = {"sampled": 100, "lengths": [50, 50], "occupancy": 0.5, "compiles": 0}
        return {"steps": [step | {"generation": part, "step": part + 1} for part in seconds]}

    results = dict(zip(benchmark("trials").LENGTHS, [result(99, 4), result(99, 1), result(99, 99, 2)], strict=True))
    table = benchmark("tables").describe("L", "", None, {"device": "cpu", "flops": 1, "bandwidth": 1}, results)
    uneven, _, lagged = table.splitlines()[-3:]
    assert "| 25 | 0.25 | 20 | 0.40 | 50% |" in uneven and "| 50 | 0.50 | 33 | 0.67 | 50% |" in lagged


@pytest.mark.parametrize(
    ("code", "seconds", "cause"),
    [("raise ValueError('no kernel')", None, "no kernel"), ("import time; time.sleep(60)", 1, "within 1 s")],
)
def test_a_failed_measurement_gives_its_cause_and_is_tried_again(benchmark, tmp_path, code, seconds, cause):
    measuring, file = benchmark("measuring"), tmp_path / "check.json"
    variables = measuring.environment("cpu")
    with pytest.raises(measuring.MeasurementError, match=cause):
        measuring.cached(file, [sys.executable, "-c", code], variables, seconds)
    for value in (1, 2):
        assert measuring.cached(file, [sys.executable, "-c", f"print('{{\"a\": {value}}}')"], variables)["a"] == 1


def test_the_gpu_check_tells_a_slow_path_from_a_wrong_result(benchmark):
    table = benchmark("check_table")

    def run(seconds):
        step = dict.fromkeys(("step", "update", "generation"), seconds) | {"trained": 1, "sampled": 1, "gap": 0.01}
        return {"name": "TRL", "steps": [step] * 2}

    results = dict.fromkeys(benchmark("check_gpu").CHECKS, run(0.2)) | {
        "machine": {"flops": 7e14, "bandwidth": 3e12},
        "learning": {"before": 0.3, "after": 0.6, "steps": 80, "gap": 0.01},
        "resume": {"steps": 10, "updated": True, "same_weights": False, "first_difference": None},
        "attention-xla": run(9),
        "decode-xla": table.Absent("no kernel", "FAILED"),
        "trl": run(1),
    }
    rows = table.rows(benchmark("work").WORKS["GPU-check"], results)
    assert {row.check: row.verdict for row in rows if row.verdict != "met"} == {
        "Exact resume, lab": "FAILED",
        "Update, engine.attention=xla": "missed",
        "Decoding, engine.decode_attention=xla": "FAILED",
    }


def test_the_manuals_table_of_mechanisms_is_that_of_the_stored_runs_and_has_every_sign():
    firing = plugins.load_module(EXPERIMENTS / "learners/firing.py")
    assert all(table in (ROOT / "docs/results/mechanisms.md").read_text() for table in firing.tables(firing.stored()))
    signs = [(sign.method, metric) for sign in firing.SIGNS for metric in sign.metrics.split()]
    assert [(result["method"], result["metric"]) for result in firing.stored()] == signs


def test_the_manuals_tables_on_memory_are_those_of_the_stored_runs_and_have_every_method():
    firing, attempts = (plugins.load_module(EXPERIMENTS / f"memory/{name}.py") for name in ("firing", "table"))
    page = (ROOT / "docs/results/memory.md").read_text()
    assert attempts.table(EXPERIMENTS / "results/memory.json", EXPERIMENTS / "results/memory-trained.json") in page
    assert firing.table(firing.stored()) in page
    assert [result["method"] for result in firing.stored()] == [*firing.SIGNS]


def test_a_sign_is_compared_over_the_later_steps_that_both_runs_log():
    firing = plugins.load_module(EXPERIMENTS / "learners/firing.py")
    runs = [9, 9, 9, None, 3, 5, 7], [0, 0, 0, 0, 1, 2, 3]
    found = firing.compare(*([{"step": step, "m": m} for step, m in enumerate(run)] for run in runs), "m")
    assert found == pytest.approx({"value": 2, "difference": 3, "margin": 2.484}, abs=1e-3)


def test_the_manuals_results_are_those_of_the_stored_sweeps():
    claims, page = plugins.load_module(EXPERIMENTS / "replications/claims.py"), (ROOT / "docs/results.md").read_text()
    first, *others = claims.tables()
    assert page.index(first) == page.index("|") and all(table in page for table in others)
    for row in map(json.loads, (EXPERIMENTS / "results/puzzles-check.jsonl").read_text().splitlines()):
        assert f"| {row['measure']} | {row['found']} |" in (ROOT / "docs/results/puzzles.md").read_text()
