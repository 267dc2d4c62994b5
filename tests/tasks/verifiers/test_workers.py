"""Deadlines, crashes, and the life of worker processes."""

import concurrent.futures
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import jaxreflect
from jaxreflect import UserError
from jaxreflect.tasks.graders import SandboxConfig
from jaxreflect.tasks.problem import CodeTests
from jaxreflect.tasks.verifiers.pool import PROBES

# Each reply is a statement for the reward to run.
OBEDIENT = """
import os, subprocess, sys, time

def compute_score(solution_str):
    scope = dict(score=1, os=os, subprocess=subprocess, sys=sys, time=time)
    exec(solution_str, scope)
    return scope["score"]
"""
HANG = "time.sleep(600)"
ENVIRONMENT = {"PYTHONPATH": str(Path(jaxreflect.__file__).parents[1])}


def scores(verdicts):
    return [verdict.score for verdict in verdicts]


def spawn_and(path, then):
    """Starts a child that leaves the worker's session, and notes the guard, the worker and that child."""
    child = "subprocess.Popen(['sleep', '600'], start_new_session=True).pid"
    return f"open({str(path)!r}, 'w').write('%d %d %d' % (os.getppid(), os.getpid(), {child})); {then}"


def noted(path):
    pids = [int(pid) for pid in path.read_text().split()]
    assert len(pids) == 3
    return pids


@pytest.mark.parametrize("workers", [1, 3])
def test_results_are_in_order(workers, load, write, replies):
    texts = [f"time.sleep({n % 3} / 200); score = {n}" for n in range(30)]
    assert scores(load(write(OBEDIENT), workers=workers)(replies(*texts))) == list(range(30))


def test_rows_run_at_the_same_time(load, write, replies, tmp_path):
    os.mkfifo(tmp_path / "pipe")  # Opening one end waits for the other.
    texts = [f"open('{tmp_path}/pipe', '{mode}').close()" for mode in "rw"]
    assert scores(load(write(OBEDIENT))(replies(*texts))) == [1, 1]


def test_each_kind_of_fault_costs_one_row(load, write, replies, caplog):
    faults = {
        "9 ** 9 ** 9 ** 9": "deadline",
        "1 / 0": "ZeroDivisionError",
        "sys.exit(0)": "SystemExit",
        "os._exit(3)": "exit status 3",
        "os.kill(os.getpid(), 11)": "Segmentation fault",
    }
    verdicts = load(write(OBEDIENT), timeout=1)(replies(*(text for fault in faults for text in (fault, "pass"))))
    assert scores(verdicts) == [None, 1] * len(faults)
    for verdict, cause in zip(verdicts[::2], faults.values(), strict=True):
        assert cause in verdict.error and not verdict.correct
    assert not any(verdict.error for verdict in verdicts[1::2])
    assert "A reply to p0 is unscored" in caplog.text


def test_a_power_tower_from_a_thread_comes_back_and_is_counted(load, write, replies):
    """The built-in grader sees that a tower is too large. A function that computes it meets the deadline."""
    path = write("def compute_score(solution_str): return 9 ** 9 ** 9 ** 9 > 0 if '^' in solution_str else 0")
    batch = replies(r"\boxed{42}", r"\boxed{9^{9^{9^{9^9}}}}")
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        right, tower = thread.submit(load("math", timeout=2, workers=1), batch).result(timeout=120)
        plain, computed = thread.submit(load(path, timeout=2, workers=1), batch).result(timeout=120)
    assert right.correct and tower.score == plain.score == 0
    assert computed.score is None and "deadline" in computed.error


def test_a_program_that_loops_is_wrong_and_not_unscored(load, replies):
    """The sandbox's limit comes first, even where it is longer than grading.timeout."""
    verifier = load("code", timeout=3, workers=1, sandbox=SandboxConfig(seconds=3.1, unsafe_no_sandbox=True))
    batch = replies("def f():\n    while True: pass", target=CodeTests(["assert f() == 1"]))
    assert scores(verifier(batch)) == [0]


def test_workers_outlive_the_thread_that_started_them(load, write, replies):
    verifier, batch = load(write(OBEDIENT)), replies("score = os.getpid()")
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        first = thread.submit(verifier, batch).result()
    assert verifier(batch) == first


def test_imports_do_not_count_against_the_deadline(load, write, replies):
    slow_in_workers = f"\nif os.getpid() != {os.getpid()}: time.sleep(1)"
    assert scores(load(write(OBEDIENT + slow_in_workers), timeout=0.5)(replies("pass"))) == [1]


def test_a_worker_that_cannot_start_gives_its_error(load, write, replies):
    verifier = load(write(f"import os\nassert os.getpid() == {os.getpid()}\n" + OBEDIENT))
    with pytest.raises(UserError, match=r"could not start.*reward.py, line 2: AssertionError"):
        verifier(replies("pass"))


def test_a_worker_is_a_fresh_interpreter_without_the_accelerator(load, write, replies, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "tpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    names = ["JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES", "TPU_SKIP_MDS_QUERY"]
    text = f"score = dict(score='pytest' in sys.modules or 'jax' in sys.modules, feedback=[*map(os.getenv, {names})])"
    [verdict] = load(write(OBEDIENT))(replies(text))
    assert (verdict.score, verdict.feedback) == (0, "['cpu', '', '1']")


def test_prints_go_to_standard_error_and_input_is_empty(load, write, replies, capfd):
    verifier = load(write(OBEDIENT + "print('on import'); os.system('echo from a child')"))
    texts = ["print('x' * 100000)", "os.write(1, b'raw bytes')", "score = len(sys.stdin.read())"]
    assert scores(verifier(replies(*texts))) == [1, 1, 0]
    output = capfd.readouterr()
    assert output.out == "" and "raw bytes" in output.err and "on import" in output.err


def test_failing_on_every_row_stops_with_the_users_line(load, write, replies):
    verifier = load(write("import json\n\ndef compute_score(solution_str):\n    return json.loads(solution_str)"))
    with pytest.raises(UserError, match=r"every row. For p0: .*reward.py, line 4: JSONDecodeError"):
        verifier(replies("a", "b"))


def test_a_healthy_run_survives_bad_batches_until_they_add_up(load, write, replies):
    verifier = load(write(OBEDIENT))
    verifier(replies("pass"))
    assert scores(verifier(replies("1 / 0", "1 / 0"))) == [None, None]
    verifier(replies("pass"))
    assert scores(verifier(replies(*["1 / 0"] * 32, group=32))) == [None] * 32
    with pytest.raises(UserError, match=r"last 33 rows.*ZeroDivisionError"):
        verifier(replies("1 / 0"))


def test_a_lone_hang_is_only_unscored(load, write, replies):
    assert scores(load(write(OBEDIENT), timeout=0.1)(replies(HANG))) == [None]


def test_only_a_few_rows_are_tried_when_all_hang(load, write, replies, tmp_path):
    verifier = load(write(OBEDIENT), timeout=0.3, workers=4)
    with pytest.raises(UserError, match=r"every row.*deadline"):
        verifier(replies(*[f"os.mkdir('{tmp_path}/tried{n}'); {HANG}" for n in range(1000)]))
    assert 0 < len(list(tmp_path.glob("tried*"))) <= PROBES


def test_a_worker_that_died_between_calls_costs_no_row(load, write, replies):
    verifier = load(write(OBEDIENT))
    [verdict] = verifier(replies("score = os.getpid()"))
    worker = psutil.Process(int(verdict.score))
    guard = worker.parent()
    worker.kill()
    guard.wait(60)
    assert scores(verifier(replies("pass"))) == [1]


def test_an_edit_to_the_file_does_not_reach_a_later_worker(load, write, replies):
    verifier = load(write(OBEDIENT))
    write("def compute_score(solution_str): return 0")
    assert scores(verifier(replies("pass"))) == [1]


@pytest.mark.parametrize("ending", ["pass", HANG, "os._exit(1)"])
def test_nothing_is_left_after_a_close_a_deadline_or_a_crash(ending, load, write, replies, tmp_path):
    verifier = load(write(OBEDIENT), timeout=1)
    verifier(replies(spawn_and(tmp_path / "pids", ending)))
    if ending == "pass":
        assert all(map(psutil.pid_exists, noted(tmp_path / "pids")))
        verifier.close()
    assert not any(map(psutil.pid_exists, noted(tmp_path / "pids")))


def test_an_interrupt_leaves_no_stale_answer(load, write, replies):
    verifier = load(write(OBEDIENT), workers=1)
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            verifier(replies(f"os.kill({os.getpid()}, {signal.SIGUSR1.value}); time.sleep(0.5); score = 5"))
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert scores(verifier(replies("score = 7"))) == [7]


SCRIPT = """
import sys
from jaxreflect.tasks.problem import Problem, Response
from jaxreflect.tasks.verifiers import GradingConfig, load_verifier
{source}
print("started")
verifier = load_verifier(compute_score, GradingConfig(timeout=600))
print(verifier([Response(Problem("p", "?"), sys.argv[1])])[0].score)
"""


def test_a_script_needs_no_main_guard_and_no_close(write, tmp_path):
    command = [sys.executable, write(SCRIPT.format(source=OBEDIENT)), spawn_and(tmp_path / "pids", "pass")]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | ENVIRONMENT)
    assert (result.stdout, result.stderr) == ("started\n1.0\n", "")
    assert not any(map(psutil.pid_exists, noted(tmp_path / "pids")))


def test_a_stuck_worker_and_its_child_end_when_the_parent_is_killed(write, tmp_path):
    text = spawn_and(tmp_path / "pids", "print('stuck'); 9 ** 9 ** 9 ** 9")
    command = [sys.executable, write(SCRIPT.format(source=OBEDIENT)), text]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | ENVIRONMENT) as parent:
        assert parent.stderr.readline() == "stuck\n"
        parent.kill()
        parent.communicate(timeout=60)  # All three share the pipe, so it closes when the last has ended.
    assert not any(map(psutil.pid_exists, noted(tmp_path / "pids")[1:]))  # The guard is for init to collect.


@pytest.mark.parametrize(("ending", "status"), [("sys.exit(3)", 3), ("1 / 0", 1), ("score = -1", 0)])
def test_a_forked_child_ends_and_gives_no_answer(ending, status, load, write, replies):
    forking = f"if child := os.fork(): score = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])\nelse: {ending}"
    verdicts = load(write(OBEDIENT), workers=1)(replies("score = 10", forking, "score = 11", "score = 12"))
    assert scores(verdicts) == [10, status, 11, 12]


def test_escape_codes_in_an_exception_are_spelled_out(load, write, replies, caplog):
    raising = r"raise ValueError('\x1b[2Jé\r\x9b')"
    with pytest.raises(UserError) as on_import:
        load(write(raising, "broken.py"))
    with pytest.raises(UserError) as on_every_row:
        load(write(OBEDIENT))(replies(raising))
    verdict, _ = load(write(OBEDIENT))(replies(raising, "pass"))
    for text in str(on_import.value), str(on_every_row.value), verdict.error, caplog.records[-1].getMessage():
        assert text.endswith(r"ValueError: \x1b[2Jé\r\x9b")
