"""A run that is killed again and again ends as one that was left alone."""

import collections
import os
import random
import signal
import subprocess
import sys
import time

import pytest

from jaxreflect.cli import main
from jaxreflect.run.monitoring.summary import read_result
from jaxreflect.run.storage.directory import RunDirectory
from tests.helpers import ROOT
from tests.run.runs import assert_same_run, final_state

DEADLINE_SECONDS = 600


# Twelve slots for 16 replies, so that every checkpoint holds some that have only been begun.
LAGGING = {"rollout.lag": 1, "rollout.max_new_tokens": 48, "rollout.prompts": 2, "engine.wave": 12}
FURTHER_KEYS = {}


def arguments(workdir, steps):
    # The teacher stays to the end, and its refreshes fall between checkpoints.
    config = {"steps": steps, "mesh.fsdp": 1, "checkpoint.every": 2, "eval.every": 5}
    config |= {"method.decay_steps": steps, "method.teacher_refresh": 3} | FURTHER_KEYS
    flags = [f"--config.{key}={value}" for key, value in config.items()]
    return ["train", "--config", "smoke:trace", "--workdir", str(workdir), *flags]


def launch(workdir, steps):
    environment = os.environ | {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    command = [sys.executable, "-m", "jaxreflect", *arguments(workdir, steps)]
    with (workdir.parent / f"{workdir.name}.log").open("ab") as log:
        return subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log)


def wait_for(process, condition):
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.002)


def saving(run):
    """Whether a checkpoint newer than all complete ones has been begun."""
    marked = [int(mark.stem) for mark in run.checkpoint_files.path.glob("[0-9]*.unfinished")]
    return max(marked, default=0) > max(run.checkpoint_files.steps(), default=0)


def kill_once(run, steps, aim, rng):
    """Launches the command, kills it at a random moment near `aim`, and says what it was doing."""
    started = time.time_ns()
    saved = max(run.checkpoint_files.steps(), default=0)

    def trained(more=1):
        file = run.path / "rollouts" / f"train-{saved + more:06}.jsonl"
        try:
            return file.stat().st_mtime_ns > started
        except FileNotFoundError:
            return False

    process = launch(run.path, steps)
    try:
        if aim == "start":  # From taking the lease, through cutting back the logs and restoring.
            lease = run.path / ".lease"
            wait_for(process, lambda: lease.exists() and lease.stat().st_mtime_ns > started)
            time.sleep(rng.uniform(0, 0.5))
        elif aim == "step":
            more = rng.randint(1, 4)
            wait_for(process, lambda: trained(more))
            time.sleep(rng.uniform(0, 0.1))
        else:
            more = 5 if aim == "second save" else rng.choice([1, 4, 4])
            wait_for(process, lambda: trained(more))
            while True:  # The run is held still for the look, so that the save cannot end before the kill.
                wait_for(process, lambda: saving(run))
                time.sleep(rng.uniform(0, 0.15))
                process.send_signal(signal.SIGSTOP)
                os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                if saving(run):
                    break
                process.send_signal(signal.SIGCONT)
    finally:
        process.kill()
    assert process.wait() == -signal.SIGKILL
    return "start-up" if not trained() else "save" if saving(run) else "step", max(
        run.checkpoint_files.steps(), default=0
    )


def kill_and_compare(aims, steps, tmp_path, run_to_the_end):
    rng, killed, whole = random.Random(0), RunDirectory(tmp_path / "killed"), RunDirectory(tmp_path / "whole")
    assert run_to_the_end(whole.path, steps) == 0
    places, saved = zip(*(kill_once(killed, steps, aim, rng) for aim in aims), strict=True)
    assert run_to_the_end(killed.path, steps) == 0
    print(f"\nKilled in {dict(collections.Counter(places))}, with the newest checkpoint at steps {saved} of {steps}")
    assert_same_run(read_result(killed), read_result(whole))
    assert "teacher" in final_state(killed.path).weights
    assert not list(killed.checkpoint_files.path.glob("*.unfinished")) and killed.checkpoint_files.steps() == [
        steps - 2,
        steps,
    ]
    log = (tmp_path / "killed.log").read_text()
    assert "Traceback" not in log and "damaged" not in log and "compilation cache" not in log
    return collections.Counter(places), saved


@pytest.mark.kills
def test_two_kills_change_nothing(tmp_path):
    places, saved = kill_and_compare(["second save", "step"], 20, tmp_path, lambda *run: main(arguments(*run)))
    assert places["save"] >= 1 and not places["start-up"] and saved[-1] > 0


@pytest.mark.kills
@pytest.mark.parametrize("keys", [{}, LAGGING], ids=["on-policy", "lag"])
def test_twenty_kills_change_nothing(keys, tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "FURTHER_KEYS", keys)
    aims = ["start"] * 3 + ["step"] * 10 + ["save"] * 7
    random.Random(1).shuffle(aims)
    places, saved = kill_and_compare(aims, 80, tmp_path, lambda *run: launch(*run).wait(DEADLINE_SECONDS))
    assert places["save"] >= 7 and places["start-up"] <= 3 and len(set(saved)) >= 5
    assert any(tokens for tokens, *_ in final_state(tmp_path / "killed").carried) == bool(keys)
