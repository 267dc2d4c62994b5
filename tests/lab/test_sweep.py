import json
import signal
import subprocess
import sys
import time

import pytest

from jaxreflect import UserError, lab
from jaxreflect.cli import main
from jaxreflect.lab import running
from jaxreflect.lab.design import Job
from jaxreflect.run.storage.directory import RunDirectory
from tests.helpers import read_jsonl

SHORT = {"steps": 2, "mesh.fsdp": 1, "checkpoint.every": 1}
FLAGS = ["--config=smoke", *(f"--config.{key}={value}" for key, value in SHORT.items())]
FAULTS = """
import os, pathlib, signal
from jaxreflect.methods import GRPO

class Raises(GRPO):
    def collect(self, actor, problems, state):
        if actor.step == 1 and pathlib.Path(__file__).with_name("broken").exists():
            raise RuntimeError("bad luck")
        return super().collect(actor, problems, state)

class Dies(GRPO):
    def collect(self, actor, problems, state):
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def faults(tmp_path):
    (tmp_path / "faults.py").write_text(FAULTS)
    (tmp_path / "broken").touch()
    return tmp_path / "faults.py"


@pytest.fixture
def trained(monkeypatch):
    """The runs that were started, as `ARM/seed-N`."""
    found, train = [], running.launching.train_resolved

    def recording(config, run, asked):
        found.append("/".join(run.path.parts[-2:]))
        return train(config, run, asked=asked)

    monkeypatch.setattr(running.launching, "train_resolved", recording)
    return found


def test_a_methods_own_key_varies_only_where_it_exists():
    arms = lab.grid(["grpo", "trace"], {"method.coverage": [0.1, 0.5], "steps": [3]})
    assert list(arms) == ["grpo steps=3", "trace coverage=0.1 steps=3", "trace coverage=0.5 steps=3"]
    assert arms["trace coverage=0.5 steps=3"] == {"method": "trace", "method.coverage": 0.5, "steps": 3}
    design = lab.Sweep("smoke", lab.grid(["grpo", "trace"]), shared={"method.coverage": 0.5})
    assert [getattr(design.resolve(job).method, "coverage", None) for job in design.jobs[:2]] == [None, 0.5]
    assert list(lab.grid(["old.py:M", "new.py:M"])) == ["old.py:M", "new.py:M"]


@pytest.mark.parametrize("name", ["../..", "/etc", "漢", "x" * 300])
def test_an_arms_folder_stays_inside_the_sweep(name):
    slug = Job(name, 0).slug
    assert 0 < len(slug) <= 80 and "/" not in slug and not slug.startswith(".")


def test_a_sweep_survives_a_failure_then_resumes_it_and_skips_the_rest(tmp_path, faults, trained):
    design = lab.Sweep("smoke", lab.grid([f"{faults}:Raises", "grpo"]), seeds=[5], shared=SHORT)
    assert "faults.py, line 8: RuntimeError: bad luck" in str(lab.sweep(design, tmp_path / "sweep"))
    first_step = read_jsonl(tmp_path / "sweep/runs/raises/seed-5/metrics.jsonl")[1]

    (tmp_path / "broken").unlink()
    comparison = lab.sweep(design, tmp_path / "sweep")
    assert trained == ["raises/seed-5", "grpo/seed-5", "raises/seed-5"]
    assert read_jsonl(tmp_path / "sweep/runs/raises/seed-5/metrics.jsonl")[1] == first_step
    resumed, whole = (row.arm.records[0] for row in comparison.rows)
    assert resumed.training["grad_norm"] == whole.training["grad_norm"] and not list(tmp_path.glob("sweep/failed/*"))
    assert sum(line.get("time/compile", 0) for line in read_jsonl(whole.run / "metrics.jsonl")) == 0
    assert (tmp_path / "sweep/results/grpo.seed-5.json").stat().st_size < 10_000


def test_a_run_that_another_machine_holds_is_left_to_it_and_a_sweep_can_grow(tmp_path, trained):
    def design(steps=2, **arms):
        return lab.Sweep("smoke", {"a": {}, **arms}, seeds=2, shared=SHORT | {"steps": steps})

    with RunDirectory(tmp_path / "runs/a/seed-0").locked():
        assert "a, seed 0, has not finished" in str(lab.sweep(design(), tmp_path))
    del trained[:]
    assert [row.totals["step"] for row in lab.sweep(design(3), tmp_path).rows] == [3]
    assert trained == ["a/seed-0", "a/seed-1"]
    with pytest.raises(UserError, match=r"rollout\.top_k was 0 and is now 3"):
        lab.sweep(design(3, a={"rollout.top_k": 3}), tmp_path)
    with pytest.raises(UserError, match=r"engine\.dtype was"):
        lab.sweep(design(3, a={"engine.dtype": "bfloat16"}), tmp_path)
    with pytest.raises(UserError, match="steps was 3 and is now 2"):
        lab.sweep(design(), tmp_path)


def test_a_run_that_another_worker_finishes_meanwhile_has_not_failed(tmp_path, monkeypatch):
    design, locked = lab.Sweep("smoke", {"a": {}}, seeds=1, shared=SHORT), RunDirectory.locked

    def overtaken(run):
        monkeypatch.setattr(RunDirectory, "locked", locked)
        lab.sweep(design, tmp_path)
        return locked(run)

    monkeypatch.setattr(RunDirectory, "locked", overtaken)
    assert lab.sweep(design, tmp_path).rows[0].arm.records and not list(tmp_path.glob("failed/*"))


def test_missing_data_shows_before_anything_trains(tmp_path, trained, capsys):
    arms = {"fine": {}, "lost": {"data.train": "lost.csv"}}
    lab.sweep(lab.Sweep("smoke", arms, 1, SHORT), tmp_path)
    errors = capsys.readouterr().err
    assert errors.index("lost.csv") < errors.index("fine, seed 0: starting") and trained == ["fine/seed-0"]
    with pytest.raises(UserError, match=r"Every run failed.*lost\.csv"):
        lab.sweep(lab.Sweep("smoke", {"lost": arms["lost"]}, 1, SHORT), tmp_path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--methods=grpo,trase"], "Did you mean 'trace'"),
        (["--vary=method.coverage=0.1"], "None of grpo has the key"),
        (["--vary=rollout.top_k=1,x"], "In the arm 'grpo rollout.top_k=x': rollout.top_k must be a whole number"),
        (["--vary=steps"], "KEY=VALUE"),
        (["--seeds=few"], "takes a count"),
        (["--seeds=0"], "at least one arm and one seed"),
        (["--config.method.name=trace"], "Set it in one place"),
        (["--config.method.coverage=0.1"], "Unknown config key 'method.coverage'"),
        (["--config.seed=3"], "--seeds"),
        (["--vary=data.system=A,a"], "would share the folder"),
    ],
)
def test_a_mistake_stops_the_command_before_it_writes_anything(flags, message, tmp_path, capsys):
    assert main(["sweep", *FLAGS, *flags, f"--workdir={tmp_path}"]) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.contract
def test_the_command_survives_a_run_that_kills_its_process(tmp_path, faults, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["sweep", *FLAGS, f"--methods={faults}:Dies,grpo", "--seeds=1", f"--workdir={tmp_path / 'sweep'}"])
    assert "Dies, seed 0, failed: Its process ended by SIGKILL" in capsys.readouterr().out
    assert json.loads((tmp_path / "sweep/results/grpo.seed-0.json").read_text())["training"]["step"] == [1, 2]


@pytest.mark.kills
def test_two_commands_share_a_folder_and_a_stopped_one_resumes(tmp_path):
    def launch(folder, *flags):
        command = ["sweep", *FLAGS, "--config.steps=30", "--seeds=4", f"--workdir={tmp_path / folder}", *flags]
        return subprocess.Popen([sys.executable, "-m", "jaxreflect", *command])

    stopped = launch("shared", "--workers=2")
    while not list(tmp_path.glob("shared/runs/*/*/rollouts/train-000002.jsonl")):
        assert stopped.poll() is None
        time.sleep(0.05)
    stopped.send_signal(signal.SIGTERM)
    assert stopped.wait() == 128 + signal.SIGTERM and not list(tmp_path.glob("shared/failed/*"))
    assert [process.wait() for process in [launch("shared"), launch("shared"), launch("alone")]] == [0, 0, 0]
    shared, alone = (lab.dataframe(tmp_path / name).drop(columns="seconds") for name in ("shared", "alone"))
    assert shared.equals(alone) and len(shared) == 4 * 31
