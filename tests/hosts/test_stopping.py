"""SIGTERM and Ctrl-C in a single process."""

import concurrent.futures
import dataclasses
import os
import signal
import sys
import threading
import time
from pathlib import Path

import pytest

import jaxreflect
from jaxreflect import UserError, hosts
from jaxreflect.cli import main
from jaxreflect.engine import learner
from jaxreflect.methods import GRPO
from jaxreflect.run.trainer import Trainer
from tests.helpers import scripted, smoke
from tests.run.runs import assert_same_run, final_state

REWARDS = Path(__file__).parent / "plugins" / "rewards.py"


def signal_in(patch, owner, name, number, when):
    """Sends this process a signal as `owner.name` is entered with arguments that satisfy `when`."""
    original = getattr(owner, name)

    def disturbed(*arguments):
        if when(*arguments):
            signal.raise_signal(number)
        return original(*arguments)

    patch.setattr(owner, name, disturbed)


def test_stops_in_steps_and_evaluations_leave_the_run_as_it_would_have_been(smoke_run, tmp_path, monkeypatch, capsys):
    handlers = [signal.getsignal(own) for own in (signal.SIGINT, signal.SIGTERM)]
    stops = [
        (Trainer, "evaluate", lambda _, state: state.step == 0, "nothing was saved"),
        (GRPO, "collect", lambda _, actor, *rest: actor.step == 3, "Step 3 is saved"),
        (Trainer, "evaluate", lambda _, state: state.step == 10, "Step 10 is saved"),
        (Trainer, "evaluate", lambda _, state: state.step == 10, "Step 10 is saved"),
        (Trainer, "evaluate", lambda _, state: state.step == 20, "Step 20 is saved"),
    ]
    for owner, name, when, message in stops:
        with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
            signal_in(patch, owner, name, signal.SIGTERM, when)
            jaxreflect.train(smoke(), tmp_path)
        assert message in capsys.readouterr().err
    assert_same_run(jaxreflect.train(smoke(), tmp_path), smoke_run)
    assert [signal.getsignal(own) for own in (signal.SIGINT, signal.SIGTERM)] == handlers


def test_a_shutdowns_sigterm_and_sighup_leave_time_to_save(tmp_path, monkeypatch, capsys):
    for number in (signal.SIGHUP, signal.SIGTERM):  # The last patch acts first.
        signal_in(monkeypatch, GRPO, "collect", number, lambda _, actor, *rest: actor.step == 2)
    with pytest.raises(SystemExit, match="143"):
        jaxreflect.train(smoke(), tmp_path)
    assert final_state(tmp_path).step == 2


def test_under_nohup_a_hangup_stays_ignored(tmp_path, monkeypatch):
    signal_in(monkeypatch, GRPO, "collect", signal.SIGHUP, lambda *arguments: True)
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert jaxreflect.train(smoke(steps=2), tmp_path).metrics[-1]["step"] == 2
    finally:
        signal.signal(signal.SIGHUP, before)


def test_ctrl_c_in_the_update_saves_and_says_how_to_resume(tmp_path, monkeypatch, capsys):
    signal_in(monkeypatch, learner, "update", signal.SIGINT, lambda *arguments: arguments[6] == 2)
    assert main(["train", "--config=smoke", f"--workdir={tmp_path}", "--config.mesh.fsdp=1"]) == 130
    assert final_state(tmp_path).step == 2
    assert f"Stopped by Ctrl-C. Step 2 is saved in {tmp_path}. Run the same" in capsys.readouterr().err


def test_an_abandoned_step_leaves_no_trace_in_the_methods_state(tmp_path, monkeypatch):
    collect = GRPO.collect

    def counting(self, actor, problems, state):
        state = [] if state is None else state
        state.append(actor.step)
        if actor.step == 2:
            signal.raise_signal(signal.SIGINT)
        return dataclasses.replace(collect(self, actor, problems, state), state=state)

    monkeypatch.setattr(GRPO, "collect", counting)
    with pytest.raises(KeyboardInterrupt, match="Step 2 is saved"):
        jaxreflect.train(smoke(eval__problems=0), tmp_path)
    assert final_state(tmp_path).method == [0, 1]


def test_a_shutdown_that_reaches_a_worker_first_saves_no_failed_verdict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("hang").touch()
    over = threading.Event()

    def shut_down():
        while not (Path("hanging").exists() and (worker := Path("hanging").read_text())):
            if over.wait(0.02):
                return
        os.kill(int(worker), signal.SIGTERM)
        time.sleep(0.2)
        if not over.is_set():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

    config = smoke(steps=4, eval__problems=0, verifier=f"{REWARDS}:digits_or_hang", grading__timeout=3600)
    with concurrent.futures.ThreadPoolExecutor() as pool, pytest.raises(SystemExit):
        pool.submit(shut_down)
        try:
            jaxreflect.train(config, "run")
        finally:
            over.set()
    assert final_state(tmp_path / "run").step == 2


def test_a_second_ctrl_c_in_a_notebook_interrupts_and_spares_the_kernel(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    with hosts.stoppable():
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert hosts.pause() is None  # The request has ended with its run.


def test_train_works_off_the_main_thread(tmp_path):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        result = pool.submit(jaxreflect.train, smoke(steps=1, eval__problems=0), tmp_path).result()
    assert result.metrics[-1]["step"] == 1


def test_sampling_inside_once_is_refused_on_one_host_as_it_would_hang_on_several():
    actor = scripted(["a"])
    assert actor.once(lambda: 7) == 7
    with pytest.raises(UserError, match=r"actor\.sample needs every host"):
        actor.once(lambda: actor.sample([(1,)]))
