"""Real runs on the lab with GRPO's choices: no labels, uneven groups, phases, and an earlier run's rollouts."""

import json

import pytest

import jaxreflect
from jaxreflect import UserError
from jaxreflect.cli import main
from jaxreflect.tasks.data import load_problems
from tests.helpers import assert_trees_close, trained_weights, write_jsonl


def lab(name, **overrides):
    keys = {"data.train": "lab:size=8", "rollout.prompts": 4, "steps": 4, "mesh.fsdp": 1, "eval.problems": 0}
    keys |= {"engine.squeeze": False} | {key.replace("__", "."): value for key, value in overrides.items()}
    return jaxreflect.load_config(f"lab:{name}", keys)


def train(config, workdir):
    return jaxreflect.train(config, workdir).metrics, trained_weights(config, workdir)[1]


@pytest.mark.contract
@pytest.mark.parametrize("name", ["srt", "co_reward", "restrain", "covo"])
def test_true_answers_rubbish_and_no_answers_give_the_same_weights(name, tmp_path):
    problems, found = load_problems("lab:size=8"), []
    for kind in ("true", "rubbish", "none"):
        answers = [
            {"true": {"answer": p.answer}, "rubbish": {"answer": f"9{i}"}}.get(kind, {}) for i, p in enumerate(problems)
        ]
        rows = [
            {"prompt": p.prompt, "paraphrase": p.columns["paraphrase"]} | a
            for p, a in zip(problems, answers, strict=True)
        ]
        keys = {
            "data__train": write_jsonl(tmp_path / f"{kind}.jsonl", rows),
            "steps": 3,
            "eval__problems": 4,
        }
        found.append(train(lab(name, verifier="math", **keys), tmp_path / kind))
    (true, weights), (rubbish, same), (unlabelled, also) = found
    assert_trees_close((same, also), (weights, weights), 0)
    assert all(line["grad_norm"] for line in true) and max(line["first_accuracy"] for line in true) > 0
    assert {line["first_accuracy"] for line in rubbish} == {0} and {line["first_accuracy"] for line in unlabelled} == {
        None
    }


@pytest.mark.contract
@pytest.mark.parametrize(
    ("name", "keys", "sign"),
    [
        (
            "knapsack_rl",
            {"method__refills": 2, "method__replay": "successes", "optimizer__minibatches": 2},
            "budget/uneven",
        ),
        ("knapsack_rl", {"engine__micro_batch": 64, "engine__squeeze": True}, "budget/uneven"),
        ("ahpo", {"engine__squeeze": True}, "expert/fired"),
        ("replay_buffer", {"engine__squeeze": True}, "replay/age"),
    ],
)
def test_uneven_groups_compile_nothing_after_the_first_step(name, keys, sign, tmp_path):
    metrics = jaxreflect.train(lab(name, steps=8, **keys), tmp_path).metrics
    assert any(line[sign] for line in metrics) and len({line["rows/trained"] for line in metrics}) > 2
    assert [line["time/compile"] for line in metrics[1:]] == [0] * 7


@pytest.mark.contract
def test_without_fine_tuning_a_round_of_rloop_ends_where_it_began_and_its_rollouts_can_be_replayed(tmp_path):
    metrics, weights = train(lab("rloop", steps=3, method__explore_steps=3, method__tuning_steps=0), tmp_path / "first")
    assert metrics[0]["grad_norm"] > 0
    assert_trees_close(weights, train(lab("grpo", steps=1, optimizer__learning_rate=0), tmp_path / "initial")[1], 0)
    keys = {"steps": 1, "method__replay_from": tmp_path / "first"}
    [line] = jaxreflect.train(lab("replay_buffer", **keys), tmp_path / "second").metrics
    assert (line["replay/rows"], line["replay/earlier"]) == (32, 0.5) and 0 < line["policy/moved"] < 0.2
    with pytest.raises(UserError, match="not a run directory"):
        jaxreflect.train(lab("replay_buffer", method__replay_from=tmp_path), tmp_path / "third")


def test_eval_takes_the_best_of_n_by_the_models_own_rating(capsys):
    command = [
        "eval",
        "--model",
        "lab",
        "--data",
        "lab",
        "--problems",
        "4",
        "--max-new-tokens",
        "32",
        "--config.mesh.fsdp=1",
    ]
    assert main([*command, "--samples", "8", "--best-of-n", "laser", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert 0 <= result["best_of_n"] <= result["pass@8"]
    assert main([*command, "--best-of-n", "laser"]) == main([*command, "--samples", "2", "--best-of-n", "grpo"]) == 2
    assert "does not rate its own answers. Give --best-of-n one of laser" in capsys.readouterr().err
