"""Tuning inside a sweep. Most of these tests put a made-up learner in place of training."""

import contextlib
import json
import math
import types

import pytest

from jaxreflect import UserError, lab
from jaxreflect.cli import main
from jaxreflect.cli.lab import _tune_metrics
from jaxreflect.lab import running
from jaxreflect.lab.loading import load_arms
from jaxreflect.run.storage.logs import json_lines
from tests.lab.made_up import write_sweep

RATE = "optimizer.learning_rate"
SHARED = {"data.train": "levels:size=8", "steps": 1}
BEST = {"grpo": 2e-3, "dr_grpo": 8e-3}  # For the first attempt. The second likes a rate of 1e-3 best.


def design(rates=(1e-3, 2e-3, 4e-3), **fields):
    return lab.Sweep("smoke", lab.grid(list(BEST)), 2, SHARED, **{"tune": {RATE: rates}} | fields)


@pytest.fixture
def learner(monkeypatch):
    """Lists the runs as (method, rate, seed, evaluation data), and raises what `faults` holds for a run's number."""
    state = types.SimpleNamespace(runs=[], faults={})

    def train(config, run, asked):
        settings, rate = config.settings, config.settings.optimizer.learning_rate
        if fault := state.faults.pop(len(state.runs), None):
            raise fault
        state.runs.append((config.method_name, rate, settings.seed, *settings.data.eval))
        bests = {"eval/accuracy": BEST[config.method_name], "eval/told/second_accuracy": 1e-3}
        scores = {key: 0.9 - abs(math.log2(rate / best)) / 10 for key, best in bests.items()}
        run.path.mkdir(parents=True)
        (run.path / "config.json").write_text(json.dumps({"format_version": 1, **config.record()}))
        line = {"step": 1, "tokens/sampled": 10, "rows/trained": 8, "time/eval": 1, **scores}
        (run.path / "metrics.jsonl").write_bytes(json_lines([line]))
        return types.SimpleNamespace(workdir=run.path)

    monkeypatch.setattr(running.launching, "train_resolved", train)
    monkeypatch.setattr(running, "Trainer", lambda config: contextlib.ExitStack())
    return state


def test_every_arm_tries_the_same_values_on_validation_data_then_runs_with_its_best(learner, tmp_path):
    learner.faults = {3: KeyboardInterrupt, 7: KeyboardInterrupt}  # In the trials, and in the comparison.
    for chosen in (None, f"{RATE}=0.002"):
        with pytest.raises(KeyboardInterrupt):
            lab.sweep(design(), tmp_path / "sweep")
        assert lab.compare(tmp_path / "sweep").rows[0].arm.tuning.chosen == chosen
    comparison = lab.sweep(design(["1e-3", "2e-3", "4e-3"]), tmp_path / "sweep")
    trials = [(method, rate, 1000, "levels:validation") for rate in (1e-3, 2e-3, 4e-3) for method in BEST]
    assert learner.runs == [*trials, ("grpo", 2e-3, 0), ("dr_grpo", 4e-3, 0), ("grpo", 2e-3, 1), ("dr_grpo", 4e-3, 1)]
    assert comparison.tables()[-1].rows[0][1:3] == [f"{RATE}=0.002", "0.001: 80.0; 0.002: 90.0; 0.004: 80.0"]
    [warning] = comparison.warnings()
    assert "of dr_grpo, 0.004, is the highest tried" in warning and warning in lab.report(tmp_path / "sweep").html
    assert "did not choose" not in str(comparison)

    lab.save_results(tmp_path / "sweep", tmp_path / "saved.json")
    assert str(lab.compare(tmp_path / "saved.json")) == str(comparison)
    assert load_arms([tmp_path / "saved.json"])[1].tuning.scores[f"{RATE}=0.001"] == [0.6]

    del learner.runs[:]
    wider = lab.sweep(design([1e-3, 2e-3, 4e-3, 8e-3, 16e-3]), tmp_path / "sweep")
    assert learner.runs[4:] == [("dr_grpo", 8e-3, 0), ("dr_grpo", 8e-3, 1)] and not list(wider.warnings())
    assert wider.rows[1].result.mean == pytest.approx(0.9)


@pytest.mark.contract
def test_an_arm_may_be_tuned_by_its_own_metric_and_a_wrong_one_shows_after_one_trial(learner, tmp_path):
    with pytest.raises(UserError, match="Did you mean 'eval/told/second_accuracy'"):
        lab.sweep(design(tune_metric={"grpo": "eval/told/second_acuracy"}), tmp_path)
    assert len(learner.runs) == 1
    metrics = {"grpo": "eval/within@2", "dr_grpo": "-eval/accuracy"}
    comparison = lab.sweep(design(tune_metric=metrics), tmp_path)
    assert [row.arm.tuning.chosen for row in comparison.rows] == [f"{RATE}=0.001"] * 2 and len(learner.runs) == 10


@pytest.mark.contract
def test_an_arm_waits_for_a_trial_that_failed(learner, tmp_path):
    learner.faults = {1: RuntimeError("bad luck")}
    comparison = lab.sweep(design([1e-3, 2e-3]), tmp_path)
    assert [len(row.arm.records) for row in comparison.rows] == [2, 0]
    assert "bad luck" in comparison.rows[1].arm.missing[0] and "not yet" in str(comparison)
    assert [len(row.arm.records) for row in lab.sweep(design([1e-3, 2e-3]), tmp_path).rows] == [2, 2]


def test_a_methods_own_key_is_tuned_where_it_exists_and_only_trials_take_their_own_keys():
    arms, tune = lab.grid(["grpo", "trace"]), {"method.coverage": [0.1, 0.5]}
    tuned = lab.Sweep("smoke", arms, 1, SHARED, tune=tune, tune_shared={"steps": 7}, tune_seeds=[5, 6])
    trials = running.Trials.of(tuned, running.SweepFolder("nowhere")).sweep
    assert [*map(str, trials.jobs[::3])] == ["trace method.coverage=0.1, seed 5", "trace method.coverage=0.5, seed 6"]
    assert (trials.resolve(trials.jobs[0]).settings.steps, tuned.resolve(tuned.jobs[1]).settings.steps) == (7, 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config.data.train=digits"], "no validation split to tune on"),
        (["--tune-on=levels:test"], "is named as a test split"),
        (["--tune-on=levels"], "512 of the problems to tune on are also in levels:test"),
        (["--config.data.eval=levels:validation"], "also in levels:validation"),
        (["--tune-on=lost.jsonl"], "lost.jsonl"),
        (["--config.eval.problems=0"], "has none"),
        (["--tune-seeds=1,2"], "share the seeds [1, 2]"),
        (["--tune-seeds=0"], "at least one seed"),
        (["--tune-metric=reward"], "metric of the validation data"),
        (["--tune-metric=gpro=eval/reward"], "Did you mean 'grpo'"),
        ([f"--config.{RATE}=1"], "is tuned, and also set for all arms"),
        ([f"--vary={RATE}=1,2"], "also set for the arm"),
        (["--tune=steps=2,2.0"], "at least two different values"),
        (["--tune=rollout.top_k=1,x"], "must be a whole number"),
        (["--tune=method.coverage=0.1,0.2"], "No arm has the key"),
        (["--tune=seed=1,2"], "sets the key seed itself"),
    ],
)
def test_a_mistake_stops_the_command_before_it_writes_anything(flags, message, tmp_path, capsys):
    command = ["sweep", "--config=smoke", "--config.data.train=levels", f"--tune={RATE}=1e-3,2e-3"]
    assert main([*command, *flags, f"--workdir={tmp_path}"]) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_an_arm_and_its_metric_may_both_hold_equals_signs():
    arms, metric = lab.Sweep("smoke", {"a=1": {}, "b": {}}), "eval/levels:size=8:validation/accuracy"
    assert _tune_metrics(arms, [metric, f"a=1=-{metric}"]) == {"a=1": f"-{metric}", "b": metric}


def test_tuning_options_without_values_are_refused():
    with pytest.raises(UserError, match="Nothing is tuned"):
        lab.Sweep("smoke", {"a": {}}, tune_on="lab:validation")


def test_rates_that_were_set_by_hand_or_in_a_plain_grid_get_their_note(tmp_path):
    options = {"low": {RATE: 1e-4}, "high": {RATE: 2e-4}, "other": {RATE: 1e-4, "method": "rloo"}}
    edge, unequal = lab.compare(
        write_sweep(tmp_path / "a", {"low": [0.3], "high": [0.4], "other": [0.9]}, **options)
    ).warnings()
    assert edge.startswith("high has the best of 2 learning rates, and the highest")
    assert unequal.endswith("2 for low; 1 for other.")
    by_hand = lab.compare(write_sweep(tmp_path / "b", {"high": [0.4], "other": [0.9]}, **options))
    assert "did not choose them: 0.0001 for other; 0.0002 for high" in str(by_hand) and not list(by_hand.warnings())


@pytest.mark.contract
def test_the_command_tunes_real_runs_on_a_file(tmp_path, capsys):
    rows = [{"prompt": f"Digits like {number}?", "answer": str(number)} for number in range(300, 316)]
    (tmp_path / "dev.jsonl").write_bytes(json_lines(rows))
    command = ["sweep", "--config=smoke", "--config.mesh.fsdp=1", "--config.verifier=digits", "--seeds=1"]
    command += [f"--tune={RATE}=1e-6,1e-2", f"--tune-on={tmp_path / 'dev.jsonl'}", "--tune-metric=eval/reward"]
    assert main([*command, "--config.until.problems=32", f"--workdir={tmp_path / 'sweep'}"]) == 0
    assert f"{RATE} of grpo, 0.01, is the highest tried" in capsys.readouterr().out
    [record] = load_arms([tmp_path / "sweep"])[0].records
    assert (record.config[RATE], record.config["data.eval"], record.total("step")) == (0.01, [], 8)
