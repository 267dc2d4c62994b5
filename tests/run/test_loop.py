import json
import logging
import shutil

import jax
import numpy as np
import pytest

import jaxreflect
from jaxreflect import UserError
from jaxreflect.engine.mesh import MeshConfig
from jaxreflect.run.schedule import Schedule
from jaxreflect.run.settings import resolve
from jaxreflect.run.storage import method_state
from jaxreflect.run.storage.directory import RunDirectory
from jaxreflect.run.trainer import Trainer
from tests.helpers import assert_trees_close, read_jsonl, smoke, tiny_model, write_jsonl
from tests.run.runs import assert_same_run, final_state, untimed


def test_smoke_learns_and_leaves_the_promised_files(smoke_run):
    lines = read_jsonl(smoke_run.workdir / "metrics.jsonl")
    assert [line["step"] for line in lines] == list(range(21))
    assert all(
        {"reward", "loss", "grad_norm", "time/step", "entropy", "flat_groups"} <= set(line) for line in lines[1:]
    )
    assert {line["step"]: line["eval/accuracy"] for line in lines if "eval/accuracy" in line}.keys() == {0, 10, 20}
    assert lines[1]["grad_norm"] > 0 and lines[1]["sampler_gap"] < 1e-5
    assert lines[1]["reward"] < 0.2 and lines[-1]["reward"] > 0.8
    config = json.loads((smoke_run.workdir / "config.json").read_text())
    assert (config["format_version"], config["method"]["name"], config["versions"]["jax"]) == (
        1,
        "grpo",
        jax.__version__,
    )
    rollouts = read_jsonl(smoke_run.workdir / "rollouts" / "train-000001.jsonl")
    assert np.mean([row["reward"] for row in rollouts]) == pytest.approx(lines[1]["reward"])
    assert b"eval/accuracy" in next(smoke_run.workdir.rglob("events.out.tfevents*")).read_bytes()
    assert "0.0% before" in str(smoke_run) and "Digits like" in str(smoke_run)


@pytest.mark.parametrize(
    "method", ["grpo", "sft", "trace", pytest.param("reflect_retry_reward", marks=pytest.mark.contract)]
)
def test_six_steps_equal_three_and_three_bit_for_bit(method, tmp_path):
    # Step 3 falls between two refreshes of TRACE's teacher, and in the middle of an epoch.
    options = {"eval__every": 3} | ({"method__kl_weight": 0.01} if method == "grpo" else {})
    whole = jaxreflect.train(smoke(method, steps=6, **options), tmp_path / "whole")
    jaxreflect.train(smoke(method, steps=3, **options), tmp_path / "parts")
    assert_same_run(jaxreflect.train(smoke(method, steps=6, **options), tmp_path / "parts"), whole)
    assert all(line["grad_norm"] > 0 for line in whole.metrics[1:])


def test_a_crash_resumes_at_an_epochs_end_with_no_doubled_step(smoke_run, tmp_path, monkeypatch):
    config, step = smoke(checkpoint__every=16), Trainer.step  # 16 steps of 4 prompts are one epoch.

    def crash(self, state):
        if state.step == 18:
            raise KeyboardInterrupt
        return step(self, state)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "step", crash)
        jaxreflect.train(config, tmp_path)
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 19, "rew')
    (tmp_path / "checkpoints" / "18").mkdir()
    (tmp_path / "checkpoints" / "18.unfinished").touch()
    assert_same_run(jaxreflect.train(config, tmp_path), smoke_run)


METHOD_FILE = """
import dataclasses
import numpy as np
from jaxreflect.methods import GRPO, option

@dataclasses.dataclass(frozen=True)
class Counting(GRPO):
    stride: int = option(1, "Added at each step.")

    def collect(self, actor, problems, state):
        seen = (state or {"seen": np.zeros(2)})["seen"] + self.stride
        collected = super().collect(actor, problems, state)
        return dataclasses.replace(collected, state={"seen": seen}, metrics={"seen": seen[0]})
"""


def test_a_users_method_trains_and_its_state_resumes(tmp_path):
    (tmp_path / "mine.py").write_text(METHOD_FILE)
    for steps in (1, 3):
        result = jaxreflect.train(
            smoke(f"{tmp_path}/mine.py:Counting", steps=steps, method__stride="5"), tmp_path / "run"
        )
    assert [line["seen"] for line in result.metrics[1:]] == [5, 10, 15]


@pytest.mark.contract
def test_eight_devices_train_as_one_does_and_their_checkpoint_loads_on_fewer(tmp_path):
    options = {"steps": 2, "eval__problems": 0, "optimizer__learning_rate": 1e-4}
    one = jaxreflect.train(smoke("trace", **options), tmp_path / "one")
    mesh = {"mesh__data": 2, "mesh__fsdp": 2, "mesh__tensor": 2}
    eight = jaxreflect.train(smoke("trace", **options, **mesh), tmp_path / "eight")
    for ours, theirs in zip(untimed(eight), untimed(one), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)
    expected = final_state(one.workdir)
    for model in (tiny_model(), tiny_model(MeshConfig(1, 2, 1))):
        restored = final_state(eight.workdir, model)
        assert restored.weights["policy"]["norm"]["weight"].sharding.mesh == model.programs.mesh
        assert_trees_close(restored.optimizer.mu, expected.optimizer.mu, 1e-3)


def test_nothing_compiles_after_warm_up_across_lengths_and_an_epochs_end(tmp_path, caplog):
    records = [{"prompt": f"{n}" + "x" * (n % 4 + 1), "answer": "1"} for n in range(10)]
    config = smoke(data__train=write_jsonl(tmp_path / "d.jsonl", records), verifier="digits", eval__problems=0)
    config.optimizer.learning_rate = 1e-3
    trainer = Trainer(resolve(config))
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        state = trainer.step(trainer.prepare(trainer.initial_state()))[0]
        assert "Compiling" in caplog.text
        caplog.clear()
        for _ in range(8):
            state = trainer.step(trainer.prepare(state))[0]
    assert "Compiling" not in caplog.text


def test_evaluation_does_not_change_training(smoke_run, tmp_path):
    blind = jaxreflect.train(smoke(steps=3, eval__problems=0), tmp_path)
    assert untimed(blind) == untimed(smoke_run)[1:4]


def test_a_finished_run_is_left_as_it_is_and_a_changed_config_is_named(smoke_run, tmp_path):
    workdir = shutil.copytree(smoke_run.workdir, tmp_path / "run")
    assert jaxreflect.train(smoke(), workdir).metrics == smoke_run.metrics
    with pytest.raises(UserError, match=r"rollout\.prompts was 4 and is now 2"):
        jaxreflect.train(smoke(rollout__prompts=2), workdir)
    with pytest.raises(UserError, match="is at step 20"):
        jaxreflect.train(smoke(steps=5), workdir)
    with RunDirectory(workdir).locked(), pytest.raises(UserError, match="Another run"):
        jaxreflect.train(smoke(steps=21), workdir)
    assert RunDirectory(workdir).metrics() == smoke_run.metrics


def test_a_folder_of_other_files_is_not_overwritten(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(UserError, match="not a jaxreflect run"):
        jaxreflect.train(smoke(), tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["config.json"]


def test_a_run_warm_starts_another(smoke_run, tmp_path):
    result = jaxreflect.train(smoke(steps=1, model__name=smoke_run.workdir), tmp_path)
    assert result.metrics[0]["eval/reward"] == smoke_run.metrics[-1]["eval/reward"]


def test_a_users_data_and_reward_and_a_warning_when_groups_stay_flat(tmp_path, capsys):
    (tmp_path / "reward.py").write_text("def score(prompts, completions, level):\n    return [None] + level[1:]")
    data = write_jsonl(tmp_path / "d.jsonl", [{"prompt": f"Digits like {n}?", "level": 0.5} for n in range(100, 120)])
    result = jaxreflect.train(
        smoke(steps=5, data__train=data, verifier=f"{tmp_path}/reward.py:score"), tmp_path / "run"
    )
    assert {(line["reward"], line["unscored"], line["flat_groups"]) for line in result.metrics[1:]} == {(0.5, 1, 1)}
    assert "100% of groups had equal rewards over the last 5 steps" in capsys.readouterr().err
    held_out = {row["problem"] for row in read_jsonl(result.workdir / "rollouts" / "eval-000000.jsonl")}
    trained = {row["problem"] for file in result.workdir.glob("rollouts/train*") for row in read_jsonl(file)}
    assert len(held_out) == 2 and len(trained) == 18 and not held_out & trained


def test_another_model_is_loaded_to_annotate(tmp_path):
    options = {
        "method__annotator_model": "tiny",
        "method__annotator_prompt": "{segments}",
        "method__annotator_tokens": 8,
    }
    result = jaxreflect.train(smoke("trace", steps=1, method__annotator="model", **options), tmp_path)
    assert result.metrics[1]["spans/failed"] > 0.5  # It is random, so it rarely names a segment.
    assert result.metrics[1]["tokens/sampled"] > 32 * 8


def test_changed_data_and_lost_checkpoints_are_refused_with_the_logs_kept(tmp_path):
    records = [{"prompt": f"Digits like {n}?", "answer": "1"} for n in range(100, 110)]
    options = {"data__train": write_jsonl(tmp_path / "d.jsonl", records), "verifier": "digits", "eval__problems": 0}
    result = jaxreflect.train(smoke(steps=1, **options), tmp_path / "run")
    write_jsonl(tmp_path / "d.jsonl", records[1:])
    with pytest.raises(UserError, match="data has changed"):
        jaxreflect.train(smoke(steps=2, **options), result.workdir)
    for folder in ("checkpoints/1", "checkpoints"):
        shutil.rmtree(result.workdir / folder)
        with pytest.raises(UserError, match="lost its checkpoints"):
            jaxreflect.train(smoke(steps=2, **options), result.workdir)
    assert RunDirectory(result.workdir).metrics() == result.metrics


def test_a_methods_state_keeps_its_types_and_order():
    state = {"z": [(1, 2), None, 0.1], 3: np.arange(3, dtype=np.int8), ("a", 1): np.float32(2), "inf": np.inf}
    restored = method_state.decode(json.loads(json.dumps(method_state.encode(state))))
    assert repr(restored) == repr(state) and restored[3].flags.writeable
    with pytest.raises(UserError, match="holds a set"):
        method_state.encode({"seen": {1}})


@pytest.mark.parametrize(
    ("rows", "cause"),
    [("1 / 0", "line 4: ZeroDivisionError"), ("[Row([1], [2], weights={'polcy': 0})]", "Did you mean 'policy'")],
)
def test_a_fault_in_a_users_method_is_named(rows, cause, tmp_path):
    source = "from jaxreflect.methods import *\nclass M(GRPO):\n  def collect(self, *_):\n    return Collected({})"
    (tmp_path / "m.py").write_text(source.format(rows))
    with pytest.raises(UserError, match=cause):
        jaxreflect.train(smoke(f"{tmp_path}/m.py:M", eval__problems=0), tmp_path / "run")


@pytest.mark.parametrize(("budget", "left"), [(None, 18), (500, 3), (10**6, 18), (150, 0)])
def test_the_time_left_follows_a_budget_that_ends_the_run_first(budget, left):
    schedule = Schedule(resolve(smoke(token_budget=budget)).settings, has_eval_sets=False)
    schedule.add({"tokens/sampled": 200})
    assert schedule.steps_left(2) == left


def test_a_token_budget_ends_a_run_and_raising_it_extends_the_run(smoke_run, tmp_path):
    two, three = (sum(line["tokens/sampled"] for line in smoke_run.metrics[1:end]) for end in (3, 4))
    last = jaxreflect.train(smoke(token_budget=two), tmp_path).metrics[-1]
    assert last["step"] == 2 and "eval/accuracy" in last
    assert jaxreflect.train(smoke(token_budget=two), tmp_path).metrics[-1] == last
    extended = jaxreflect.train(smoke(token_budget=three - 1), tmp_path).metrics
    assert [line["loss"] for line in extended[1:]] == [line["loss"] for line in smoke_run.metrics[1:4]]
