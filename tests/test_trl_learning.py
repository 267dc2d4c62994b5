"""TRL's GRPOTrainer and ours learn alike on the lab.

TRL_LEARNING_WORKDIR names a folder in which the parity test keeps its runs, and reuses those that have finished.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from experiments.trl_learning import curves, trainers
from experiments.trl_learning.curves import CONTROL, OURS, TRL
from jaxreflect import UserError, from_trl
from tests.helpers import ROOT

STORED = ROOT / "experiments/results/trl-learning.jsonl"


def assert_alike(runs):
    for arm in (OURS, TRL):
        assert {seed: len(rewards) for seed, rewards in curves.by_seed(runs, arm).items()} == dict.fromkeys(
            range(5), 60
        )
    assert len(set(curves.by_seed(runs, TRL, "prompts").values())) == 5
    assert curves.faults(runs, OURS) == []
    # The control has one seed, so it must miss by more than its own noise could.
    assert curves.differences(runs, CONTROL)[0, -1] < -2 * curves.TOLERANCES["all steps"]


@pytest.mark.parity
def test_both_trainers_learn_alike_and_half_the_learning_rate_does_not(tmp_path):
    workdir = Path(os.environ.get("TRL_LEARNING_WORKDIR", tmp_path)).absolute()
    peers = Path(os.environ["PEER_PYTHON"]).absolute().parents[1]
    command = [sys.executable, "-m", "experiments", "trl-learning", f"--workdir={workdir}"]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"PEERS": str(peers)}, check=True)
    assert_alike(curves.read(workdir / STORED.name))


def test_the_stored_runs_pass_and_the_manual_has_their_table():
    runs = curves.read(STORED)
    assert_alike(runs)
    assert curves.table(runs).partition("\n\n")[0] in (ROOT / "docs/results/trl.md").read_text()


def test_trls_recipe_says_what_our_config_does():
    ours, theirs = trainers.our_config(0), from_trl(trainers.RECIPE)
    assert (ours.steps, ours.engine.dtype) == (theirs.steps, theirs.engine.dtype)
    sections = "rollout", "optimizer", "method"
    differing = {key for name in sections for key, value in ours[name].items() if value != theirs[name][key]}
    # Replay and the rewards without labels, which are off, read these. TRL's reward function does what cut_off says.
    idle = {"buffer_size", "answer_cue", "cue_turn", "reference_form", "paraphrase_prompt", "paraphrase_tokens"}
    assert differing - idle == {"cut_off"}


def made_up(rewards, their_rewards, prompts="a"):
    arms = {OURS: (rewards, prompts), TRL: (their_rewards, "a")}
    return [{"arm": arm, "seed": 0, "reward": curve, "prompts": seen} for arm, (curve, seen) in arms.items()]


RISING = np.repeat([0.4, 0.8, 0.9], 20)


@pytest.mark.parametrize(
    ("runs", "causes"),
    [
        (made_up(RISING + 0.02, RISING), []),
        (made_up(RISING + 0.04, RISING), ["all steps"]),
        (made_up(np.repeat([0.4, 0.74, 0.9], 20), RISING), ["second third"]),
        (made_up(np.full(60, 0.3), np.full(60, 0.3)), [f"{OURS}, seed 0", f"{TRL}, seed 0"]),
        (made_up(RISING, RISING, prompts="b"), ["seed 0"]),
    ],
    ids=["alike", "always ahead", "behind for a while", "neither learns", "other prompts"],
)
def test_each_way_of_differing_is_found(runs, causes):
    assert [fault.partition(":")[0] for fault in curves.faults(runs, OURS)] == causes


def test_a_failed_run_of_trl_names_its_log_and_one_with_other_settings_is_not_reused(tmp_path, monkeypatch):
    monkeypatch.setattr(trainers, "_trl_job", lambda seed: {"model": "lab", "recipe": {"seed": seed}})
    with pytest.raises(UserError, match=r"status 1\. Its output is in .*output\.log"):
        trainers.run_trl(tmp_path, 0, "false")
    (tmp_path / "result.json").write_text('{"version": "1", "steps": [{"reward": 0.5}], "contexts": [["a"]]}')
    assert trainers.run_trl(tmp_path, 0, "false")["reward"] == [0.5]
    with pytest.raises(UserError, match="other settings"):
        trainers.run_trl(tmp_path, 1, "false")
