"""Any checkpoint by name, a resume from the stored config, and forks."""

import json
import shutil

import pytest

import jaxreflect
from jaxreflect import UserError, lab
from jaxreflect.cli import main
from jaxreflect.run import best
from jaxreflect.run.settings import resolve
from jaxreflect.run.storage.addresses import find_run
from jaxreflect.run.storage.directory import RunDirectory
from jaxreflect.run.trainer import Trainer
from tests.helpers import assert_trees_close, read_jsonl, smoke, write_jsonl
from tests.run.runs import contents, final_state, untimed

KEEPING = {"steps": 4, "checkpoint__every": 2, "eval__every": 2}


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """A run with checkpoints at steps 2 and 4. Do not change it."""
    return jaxreflect.train(smoke(**KEEPING), tmp_path_factory.mktemp("runs") / "origin")


def assert_same_ending(fork, origin, step):
    assert untimed(fork) == untimed(origin)
    one, other = final_state(fork.workdir), final_state(origin.workdir)
    assert_trees_close((one.weights, one.optimizer), (other.weights, other.optimizer), 0)
    logged = contents(fork.workdir / "rollouts")
    assert f"train-{step + 1:06}.jsonl" in logged and logged.items() <= contents(origin.workdir / "rollouts").items()


def problems_of(result, *steps):
    rows = (row for step in steps for row in RunDirectory(result.workdir).read_rollouts("train", step))
    return list(dict.fromkeys(row["problem"] for row in rows))


def stored(result):
    return json.loads((result.workdir / "config.json").read_text())


def test_an_unchanged_fork_is_its_origin_bit_for_bit_and_then_needs_it_no_more(origin, tmp_path):
    copy = shutil.copytree(origin.workdir, tmp_path / "copy")
    command = ["train", "--from", f"{copy}@2", "--workdir", str(tmp_path / "fork")]
    assert main([*command, "--config.steps=3", "--config.eval.every=2"]) == 0
    assert contents(copy / "rollouts") == contents(origin.workdir / "rollouts")
    shutil.rmtree(copy)
    assert main([*command, "--config.steps=4"]) == 0
    fork = jaxreflect.train(workdir=tmp_path / "fork")
    assert stored(fork)["origin"] == {"run": str(copy), "step": 2}
    assert_trees_close(final_state(fork.workdir).weights, final_state(origin.workdir).weights, 0)
    assert_same_ending(jaxreflect.train(workdir=tmp_path / "whole", origin=f"{origin.workdir}@2"), origin, 2)


@pytest.mark.contract
@pytest.mark.parametrize(
    ("method", "keys"),
    [
        ("trace", {}),
        ("grpo", {"method__replay": "buffer", "method__kl_weight": 0.01}),
        ("grpo", {"rollout__lag": 1}),
        ("grpo", {"lora__rank": 4}),
        ("erl", {}),
    ],
)
def test_a_fork_takes_over_teachers_state_begun_replies_and_adapters(method, keys, tmp_path):
    whole = jaxreflect.train(smoke(method, **KEEPING, **keys), tmp_path / "whole")
    fork = jaxreflect.train(workdir=tmp_path / "fork", origin=f"{whole.workdir}@2")
    assert untimed(fork) == untimed(whole)
    assert contents(fork.workdir / "rollouts").items() <= contents(whole.workdir / "rollouts").items()
    index = [json.loads((run.workdir / "checkpoints/4/index.json").read_text()) for run in (fork, whole)]
    assert index[0] == index[1]
    exported = [jaxreflect.export(run.workdir, f"{run.workdir}-model") for run in (fork, whole)]
    assert contents(exported[0]) == contents(exported[1])


@pytest.mark.contract
@pytest.mark.parametrize(
    "changes",
    [
        {"method.kl_weight": 0.1},
        {"rollout.max_new_tokens": 3},
        {"verifier": "exact"},
        {"rollout.prompts": 2, "rollout.group_size": 4},
        {"method.replay": "successes"},
    ],
    ids=str,
)
def test_a_fork_may_change_the_loss_the_lengths_the_reward_and_the_batch(changes, tmp_path):
    first = jaxreflect.train(smoke(**KEEPING, rollout__lag=1), tmp_path / "first")
    fork = jaxreflect.train(changes | {"rollout.lag": 0}, tmp_path / "fork", origin=f"{first.workdir}@2")
    assert untimed(fork)[:3] == untimed(first)[:3] and untimed(fork)[3:] != untimed(first)[3:]
    taken = problems_of(fork, 3, 4)
    assert taken == problems_of(first, 3, 4)[: len(taken)]
    assert len(taken) == 2 * changes.get("rollout.prompts", 4)


def test_a_fork_at_another_rate_sees_the_same_batch_and_is_reported_beside_its_origin(origin, tmp_path):
    fork = jaxreflect.train({"optimizer": {"learning_rate": 1e-4}}, tmp_path / "slow", origin=f"{origin.workdir}@2")
    assert fork.metrics[3]["learning_rate"] == 1e-4 and fork.metrics[3]["grad_norm"] == origin.metrics[3]["grad_norm"]
    assert fork.metrics[4]["grad_norm"] != origin.metrics[4]["grad_norm"]
    page = lab.report(fork.workdir)
    assert [row.arm.name for row in page.comparison.rows] == ["origin", "slow"]
    assert "is a fork of origin at step 2" in page.html


@pytest.mark.contract
def test_a_fork_with_an_edited_reward_is_not_measured_against_its_origin(tmp_path):
    (reward := tmp_path / "reward.py").write_text("def score(completions): return [1.0 for _ in completions]")
    first = jaxreflect.train(smoke(**KEEPING, verifier=f"{reward}:score"), tmp_path / "first")
    reward.write_text("def score(completions): return [0.0 for _ in completions]")
    fork = jaxreflect.train(workdir=tmp_path / "fork", origin=f"{tmp_path}/first/../first@2")
    assert find_run(f"{fork.workdir}@best").step == 4
    assert [row.verdict for row in lab.report(fork, first).comparison.rows] == ["baseline", "another evaluation"]


@pytest.mark.contract
def test_rows_that_were_trained_on_do_not_pass_for_held_out(tmp_path, capsys):
    rows = [{"prompt": problem.prompt, "answer": problem.answer} for problem in Trainer(resolve(smoke())).problems]
    file = write_jsonl(tmp_path / "rows.jsonl", rows[:40])
    run = jaxreflect.train(smoke(steps=1, data__train=file, eval__problems=0), tmp_path / "run")
    with pytest.raises(UserError, match="trained on every row"):
        jaxreflect.train(workdir=run, overrides={"steps": 2, "eval.problems": 4})
    jaxreflect.train({"steps": 2, "eval.problems": 4, "data.train": rows}, tmp_path / "fork", origin=run)
    assert "the origin may have trained on some" in capsys.readouterr().err


@pytest.mark.contract
def test_a_fork_starts_new_data_at_its_beginning_and_counts_its_epochs(origin, tmp_path):
    rows = [{"prompt": problem.prompt, "answer": problem.answer} for problem in Trainer(resolve(smoke())).problems[:8]]
    changes = {"data.train": write_jsonl(tmp_path / "new.jsonl", rows), "epochs": 1, "eval.problems": 0}
    fork = jaxreflect.train(changes, tmp_path / "fork", origin=origin)
    assert stored(fork)["steps"] == 6 and len(problems_of(fork, 5, 6)) == 8


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("@3", {}, "no checkpoint '3'. Give one of its steps: 2, 4"),
        ("@latest", {}, "no checkpoint 'latest'"),
        ("-other", {}, "not a run directory"),
        ("@2", {"lora.rank": 4}, "cannot change lora.rank.*model.name=.*@2"),
        ("@2", {"optimizer.rate": 1}, "Unknown config key"),
        ("@2", {"steps": 6, "epochs": 1}, "Set one of them"),
        ("@2", {"trl.beta": 0.1}, "Give the recipe too"),
        ("@4", {}, "would begin at step 4.*Raise `steps`"),
    ],
)
def test_a_wrong_fork_gets_one_message_and_leaves_no_run(origin, tmp_path, name, changes, message):
    with pytest.raises(UserError, match=message):
        jaxreflect.train(changes, tmp_path / "fork", origin=f"{origin.workdir}{name}")
    assert RunDirectory(tmp_path / "fork").stored() is None


def test_a_fork_does_not_write_over_a_run_and_a_resume_needs_one(origin, smoke_run, tmp_path):
    for run in (origin, smoke_run):
        with pytest.raises(UserError, match="already holds a run"):
            jaxreflect.train(workdir=run.workdir, origin=f"{origin.workdir}@2")
    with pytest.raises(UserError, match=r"names a checkpoint.*--from"):
        jaxreflect.train(smoke(), f"{origin.workdir}@2")
    with pytest.raises(UserError, match="holds no run to resume"):
        jaxreflect.train(workdir=tmp_path)


def test_a_resume_finds_its_files_from_elsewhere_and_evaluation_may_change(tmp_path, monkeypatch):
    rows = [{"prompt": problem.prompt, "answer": problem.answer} for problem in Trainer(resolve(smoke())).problems]
    write_jsonl(tmp_path / "rows.jsonl", rows)
    monkeypatch.chdir(tmp_path)
    config = smoke(steps=2, data__train="rows.jsonl", data__eval=())
    whole = jaxreflect.train(config, "whole")
    jaxreflect.train(config, "parts", overrides={"steps": 1})
    monkeypatch.chdir(tmp_path / "whole")
    parts = jaxreflect.train(workdir=tmp_path / "parts", overrides={"steps": 2, "eval.problems": 2})
    assert_trees_close(final_state(parts.workdir).weights, final_state(whole.workdir).weights, 0)
    evaluated = [read_jsonl(run.workdir / "rollouts/eval-000002.jsonl") for run in (parts, whole)]
    assert len(evaluated[0]) == 2 < len(evaluated[1])
    assert {row["prompt"] for row in evaluated[0]} < {row["prompt"] for row in evaluated[1]}
    assert "before" not in str(parts) and "before" in str(whole)


def test_the_best_checkpoint_is_saved_kept_and_found(tmp_path, monkeypatch):
    accuracies = [0.1, 0.2, 0.6, 0.3, 0.6, 0.4]
    measured = lambda self, state: ({"eval/accuracy": accuracies[state.step], "time/eval": 0.0}, [])  # noqa: E731
    monkeypatch.setattr(Trainer, "evaluate", measured)
    keys = {"checkpoint__every": 0, "checkpoint__keep": 1, "eval__every": 1}
    run = jaxreflect.train(smoke(steps=5, checkpoint__keep_best=True, **keys), tmp_path / "run").workdir
    assert RunDirectory(run).checkpoint_files.steps() == [2, 5] and find_run(f"{run}@best").step == 2
    accuracies.append(0.2)
    jaxreflect.train(workdir=run, overrides={"steps": 6, "eval.problems": 8})
    assert RunDirectory(run).checkpoint_files.steps() == [2, 6] and find_run(f"{run}@best").step == 6
    with pytest.raises(UserError, match="Did you mean 'eval/accuracy'"):
        jaxreflect.train(smoke(checkpoint__keep_best="eval/acuracy", **keys), tmp_path / "other")
    with pytest.raises(UserError, match=r"Set eval\.every"):
        jaxreflect.train(smoke(checkpoint__keep_best=True, eval__every=0), tmp_path / "other")


def test_steps_are_ranked_by_the_highest_or_lowest_value_and_then_by_age():
    lines = [{"step": step, "eval/length": value} for step, value in enumerate([3, 5, None, 5, 1])]
    assert best.best_step(lines, "eval/length") == 1 and best.best_step(lines, "-eval/length") == 4
    assert best.best_step(lines, "eval/length", [2, 3]) == 3 and best.best_step(lines, "eval/length", [2]) is None


def test_a_step_names_its_own_weights_in_export_and_as_a_model(origin, tmp_path):
    names = ("@2", "@4", "")
    early, late, newest = (jaxreflect.export(f"{origin.workdir}{at}", tmp_path / f"model{at}") for at in names)
    assert contents(early) != contents(late) == contents(newest)
    runs = [
        jaxreflect.train(smoke(steps=1, model__name=str(name)), tmp_path / str(index))
        for index, name in enumerate([early, f"{origin.workdir}@2"])
    ]
    assert untimed(runs[0]) == untimed(runs[1])
