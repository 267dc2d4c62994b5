"""What a researcher sees of a run: callbacks, the curve, the rollout log and a report on the way."""

import dataclasses
import gzip
import json
from xml.etree import ElementTree

import pytest

import jaxreflect
from jaxreflect import UserError, lab
from jaxreflect.methods import GRPO
from jaxreflect.run.storage.directory import RunDirectory
from tests.helpers import smoke
from tests.run.runs import untimed


def test_callbacks_see_each_step_and_may_stop_a_run_that_then_resumes(smoke_run, tmp_path):
    seen, reports = [], []

    def report(metrics):
        reports.append(lab.report(tmp_path).html)
        return len(reports)  # Only True stops a run.

    callbacks = [seen.append, report, lambda metrics: metrics["step"] == 2]
    stopped = jaxreflect.train(smoke(), tmp_path, callbacks=callbacks)
    assert [line["reward"] for line in seen] == [line["reward"] for line in smoke_run.metrics[1:3]]
    assert "has taken 1 of its 20 steps" in reports[0] and "eval/accuracy" in stopped.metrics[2]
    with pytest.raises(ZeroDivisionError):
        jaxreflect.train(workdir=tmp_path, callbacks=[lambda metrics: 1 / 0])
    assert RunDirectory(tmp_path).checkpoint_files.steps() == [2, 3]
    assert untimed(jaxreflect.train(workdir=tmp_path, overrides={"steps": 5}))[3:5] == untimed(smoke_run)[3:5]
    with pytest.raises(UserError, match="function of one argument"):
        jaxreflect.train(smoke(), tmp_path, callbacks=[lambda step, metrics: None])


def test_a_result_shows_its_curves_and_keeps_replies_as_text(smoke_run):
    before, after = smoke_run.examples[0]
    page = dataclasses.replace(smoke_run, examples=[(before, after | {"response": "<script>"})])._repr_html_()
    tree = ElementTree.fromstring(f"<div>{page}</div>")
    reward, accuracy = (line.get("points").split() for line in tree.iterfind(".//{*}polyline"))
    assert (len(set(reward)), len(set(accuracy))) == (20, 3)
    assert float(reward[-1].split(",")[1]) < float(reward[0].split(",")[1])  # It rises.
    assert "<script>" in tree.find("pre").text


def test_a_thinned_log_is_compressed_holds_whole_groups_and_may_change_on_a_resume(smoke_run, tmp_path):
    jaxreflect.train(smoke(steps=1), tmp_path)
    jaxreflect.train(smoke(steps=4, rollout_log__every=3, rollout_log__groups=2), tmp_path)
    run, whole = RunDirectory(tmp_path), RunDirectory(smoke_run.workdir).read_rollouts("train", 3)
    assert run.rollout_steps("train") == [1, 3]
    assert run.read_rollouts("train", 3) == [row for row in whole if row["group"] < 2] != whole
    first = gzip.decompress((tmp_path / "rollouts/train-000003.jsonl.gz").read_bytes()).splitlines()[0]
    assert json.loads(first) == whole[0]
    assert '"step":3,"problem"' in lab.report(tmp_path).html


def method_that_notes(value):
    @dataclasses.dataclass(frozen=True)
    class Noting(GRPO):
        factor: float = 1.0

        def collect(self, actor, problems, state):
            collected = super().collect(actor, problems, state)
            return dataclasses.replace(collected, metrics={**collected.metrics, "noted": value * self.factor})

    return Noting


def test_a_method_may_be_a_class_whose_code_is_fingerprinted(tmp_path):
    config = smoke(steps=1).to_dict()
    config["method"] |= {"name": method_that_notes(2), "factor": 3}
    assert jaxreflect.train(config, tmp_path).metrics[1]["noted"] == 6
    with pytest.raises(UserError, match=r"Noting, which is not defined here.*overrides="):
        jaxreflect.train(workdir=tmp_path, overrides={"steps": 2})
    with pytest.raises(UserError, match=r"The code of method\.name"):
        jaxreflect.train(workdir=tmp_path, overrides={"steps": 2, "method.name": method_that_notes(5)})
    resumed = jaxreflect.train(workdir=tmp_path, overrides={"steps": 2, "method.name": method_that_notes(2)})
    assert resumed.metrics[2]["noted"] == 6
