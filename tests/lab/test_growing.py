"""A sweep that gets more seeds or more steps after it has begun."""

import contextlib
import dataclasses
import json
import shutil

import pytest

from jaxreflect import UserError, lab
from jaxreflect.lab import running
from jaxreflect.lab.design import Job
from jaxreflect.lab.folder import SweepFolder
from tests.lab.made_up import write_sweep


@pytest.fixture
def older(tmp_path):
    """One seed of `score`, as the release without `cycles` left it."""
    write_sweep(tmp_path, {"score": [0.5]}, score={"method": "score"})
    folder, job = SweepFolder(tmp_path), Job("score", 0)
    record = folder.result(job)
    config = {key: value for key, value in record.config.items() if key != "method.cycles"}
    folder.finish(job, dataclasses.replace(record, config=config))
    stored = json.loads((file := folder.run(job) / "config.json").read_text())
    del stored["method"]["cycles"]
    file.write_text(json.dumps(stored))
    return tmp_path


@pytest.mark.parametrize("lost", ["runs", "results/score.seed-0.json"])
def test_new_seeds_keep_the_defaults_that_their_arm_began_with_and_a_new_arm_does_not(older, lost, monkeypatch):
    shutil.rmtree(older / lost) if lost == "runs" else (older / lost).unlink()
    cycles = {}

    def train(config, run, asked):
        cycles["/".join(run.path.parts[-2:])] = config.method.cycles
        raise UserError("That is enough.")

    monkeypatch.setattr(running.launching, "train_resolved", train)
    monkeypatch.setattr(running, "Trainer", lambda config: contextlib.ExitStack())
    with pytest.raises(UserError, match="That is enough"):
        lab.sweep(lab.Sweep("smoke", {arm: {"method": "score"} for arm in ("score", "new")}, [1], {"steps": 4}), older)
    assert cycles == {"score/seed-1": 1, "new/seed-1": 2}


def test_asking_an_older_arm_for_the_correction_is_refused(older):
    with pytest.raises(UserError, match=r"method\.cycles was 1 and is now 2"):
        lab.sweep(lab.Sweep("smoke", lab.grid(["score"]), 2, {"steps": 4, "method.cycles": 2}), older)


@pytest.mark.contract
def test_raising_steps_extends_the_runs_that_fell_short_and_keeps_the_others(tmp_path):
    def run(steps):
        shared = {
            "steps": steps,
            "until.problems": 8,
            "mesh.fsdp": 1,
            "data.eval": ["digits:test", "digits:train"],
        }
        arms = {"grpo": {}, "rloop": {"method": "rloop", "method.explore_steps": 2, "method.tuning_steps": 2}}
        return lab.sweep(lab.Sweep("smoke", arms, 1, shared), tmp_path)

    assert [row.totals["step"] for row in run(3).rows] == [2, 3]
    comparison = run(9)
    assert [row.totals["step"] for row in comparison.rows] == [2, 4]
    rloop = comparison.rows[1].arm.records[0].curve("eval/reward")
    assert [point["step"] for point in rloop] == [0, 2, 3, 4]
    assert lab.difference(tmp_path, arm="rloop", metric="eval/reward", at="problems").value == rloop[-1]["value"]
