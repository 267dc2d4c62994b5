"""Two processes with four simulated devices each."""

import json
import os
import signal
from pathlib import Path

import pytest

import jaxreflect
from jaxreflect.run.monitoring.summary import read_result
from jaxreflect.run.settings import resolve
from jaxreflect.run.storage.directory import RunDirectory
from jaxreflect.run.trainer import Trainer
from tests.helpers import assert_trees_close, read_jsonl, smoke, write_jsonl
from tests.hosts.launch import Hosts, assert_all, run
from tests.run.endpoint import completion, serving
from tests.run.runs import assert_same_run, final_state

PLUGINS = Path(__file__).parent / "plugins"
METHODS, REWARDS = PLUGINS / "methods.py", PLUGINS / "rewards.py"
ENVIRONMENTS = PLUGINS.parents[1] / "methods" / "environments.py"

_FROM_PYTHON = """
import sys, jaxreflect
for workdir, steps in (("first", 1), ("longer", 2), ("longer", 3)):
    jaxreflect.train(jaxreflect.load_config("smoke:" + sys.argv[1], {"steps": steps, "eval.problems": 0}), workdir)
"""


def train(method="grpo", workdir="run", **overrides):
    flags = [f"--config.{key.replace('__', '.')}={value}" for key, value in overrides.items()]
    return "-m", "jaxreflect", "train", f"--config=smoke:{method}", f"--workdir={workdir}", *flags


def test_two_hosts_stay_in_step_with_a_random_verifier_and_other_hash_seeds(tmp_path):
    command = train(f"{METHODS}:Effects", steps=2, eval__problems=0, verifier=f"{REWARDS}:at_random")
    leader, other = ends = run(tmp_path, *command)
    assert_all(ends, 0)
    lines = read_jsonl(tmp_path / "run" / "metrics.jsonl")
    assert [line["step"] for line in lines] == [1, 2] and all(line["grad_norm"] > 0 for line in lines)
    assert (tmp_path / "batches").read_text().split() == ["32", "1"] * 2  # Each batch is graded once, and whole.
    assert "using 8 of 8 device(s)" in leader.err and "step 2/2" in leader.err and "Trained for 2 steps" in leader.out
    assert "step 2/2" not in other.err and "Trained" not in other.out
    assert final_state(tmp_path / "run").step == 2


@pytest.mark.hosts
def test_two_hosts_keep_one_memory_and_ask_its_helper_once(tmp_path):
    keys = {"method__helper_model": "endpoint:big", "method__ranking": "similarity", "method__note_tokens": 64}
    keys |= {"rollout__group_size": 1, "eval__problems": 0}
    with serving(lambda request: completion(f"<note>{len(server.answered)}</note>")) as server:
        assert_all(run(tmp_path, *train("erl_heuristics", steps=2, endpoint__url=server.url, **keys)), 0)
    assert len(read_jsonl(tmp_path / "run" / "memory.jsonl")) == len(server.answered) > 0
    assert read_jsonl(tmp_path / "run" / "metrics.jsonl")[-1]["memory/shown"] > 0


@pytest.mark.hosts
def test_two_hosts_stay_in_step_on_an_environment_that_answers_at_random(tmp_path):
    keys = {"env__name": f"{ENVIRONMENTS}:Chatty", "env__options__truly_random": True, "data__train": "levels:size=4"}
    keys |= {"rollout__max_turns": 3, "rollout__turn_tokens": 4, "rollout__max_new_tokens": 48, "eval__problems": 4}
    assert_all(run(tmp_path, *train("gigpo", steps=2, **keys)), 0)
    lines = read_jsonl(tmp_path / "run" / "metrics.jsonl")[1:]
    assert [line["env/turns"] for line in lines] == [96, 96] and all(line["grad_norm"] > 0 for line in lines)
    assert max(line["sampler_gap"] for line in lines) < 1e-4


@pytest.mark.hosts
@pytest.mark.parametrize(
    "method", ["grpo", "trace", "reflect_retry_reward", "ppo", "online_dpo", f"{METHODS}:OneRow"], ids=os.path.basename
)
def test_two_hosts_give_the_gradient_of_one_device_and_resume_on_one(method, tmp_path):
    assert_all(run(tmp_path, "-c", _FROM_PYTHON, method), 0)
    one = jaxreflect.train(smoke(method, steps=1, eval__problems=0), tmp_path / "one")
    two = read_result(RunDirectory(tmp_path / "first"))
    ours, theirs = (read_jsonl(own.workdir / "rollouts" / "train-000001.jsonl") for own in (two, one))
    assert ours and [row["tokens"] for row in ours] == [row["tokens"] for row in theirs]
    # After one step Adam's first moment is the gradient, times a factor that only its norm affects.
    assert one.metrics[0]["grad_norm"] > 0
    assert two.metrics[0]["grad_norm"] == pytest.approx(one.metrics[0]["grad_norm"], rel=1e-4)
    model = Trainer(resolve(smoke(method))).model  # With a critic, it has a scalar head.
    states = [final_state(run.workdir, model) for run in (two, one)]
    moments = [[optimizer.mu for optimizer in (state.optimizer, *state.optimizers.values())] for state in states]
    assert len(moments[0]) == 1 + (method == "ppo")
    assert_trees_close(*moments, 1e-4)

    resumed = jaxreflect.train(smoke(method, steps=4, eval__problems=0), tmp_path / "longer")
    assert [line["step"] for line in resumed.metrics] == [1, 2, 3, 4]
    if method.endswith("OneRow"):
        assert [line["rows/trained"] for line in resumed.metrics] == [1, 0, 1, 1]


@pytest.mark.hosts
def test_a_signal_to_one_host_saves_on_all_and_the_resumed_run_is_the_same(tmp_path):
    options = {"steps": 4, "verifier": f"{REWARDS}:digits_or_hang", "grading__timeout": 3600, "eval__problems": 4}
    assert_all(run(tmp_path, *train(workdir="whole", **options)), 0)
    (tmp_path / "hang").touch()
    for host, number, name in [(1, signal.SIGTERM, "SIGTERM"), (0, signal.SIGINT, "Ctrl-C")]:
        with Hosts(tmp_path, *train(**options)) as hosts:
            hosts.wait_for("hanging")
            hosts.processes[host].send_signal(number)
            ends = hosts.ends()
        assert_all(ends, 128 + number, f"Stopped by {name} on host {host}. Step 2 is saved", "same command")
        assert not any("Traceback" in end.err for end in ends)
        (tmp_path / "hanging").unlink()
    with Hosts(tmp_path, *train(**options)) as hosts:
        hosts.wait_for("hanging")
        hosts.processes[0].kill()
        assert_all([hosts.end(1)], 1, "Host 0 is lost")
    (tmp_path / "hang").unlink()
    assert_all(run(tmp_path, *train(**options)), 0)
    assert_same_run(*(read_result(RunDirectory(tmp_path / name)) for name in ("run", "whole")))


@pytest.mark.hosts
@pytest.mark.parametrize(
    ("first", "second", "text"),
    [
        (train(), train(seed=1), "Hosts 0 and 1 differ in their config: seed is 0 and 1."),
        (train(), train(stepz=1), "Host 1 failed: Unknown config key"),
        (train(mesh__fsdp=2), None, "must use all 8 devices of the hosts"),
        (train(f"{METHODS}:OtherRows", eval__problems=0), None, "differ in the rows of step 1: their hash"),
        (train(f"{METHODS}:OtherPrompts", eval__problems=0), None, "differ in a call to actor.sample"),
        (train(f"{METHODS}:FailsOnOne", eval__problems=0), None, "Host 1 failed: "),
    ],
    ids=["config", "typo", "mesh", "rows", "prompts", "method"],
)
def test_a_mistake_ends_both_hosts_with_one_message(tmp_path, first, second, text):
    ends = run(tmp_path, *first, second=second)
    assert_all(ends, 2, text)
    assert not any("Traceback" in end.err for end in ends)


@pytest.mark.hosts
def test_hosts_with_different_data_are_told(tmp_path):
    for host in range(2):
        (tmp_path / str(host)).mkdir()
        write_jsonl(tmp_path / str(host) / "own.jsonl", [{"prompt": "Count", "answer": str(host)}])
    script = "import os, sys, jaxreflect.cli; os.chdir(os.environ['JAXREFLECT_HOST']); sys.exit(jaxreflect.cli.main())"
    flags = train(workdir=tmp_path / "run", data__train="own.jsonl", eval__problems=0)[2:]
    assert_all(run(tmp_path, "-c", script, *flags), 2, "Hosts 0 and 1 differ in their data")


@pytest.mark.hosts
def test_eval_prints_once_and_a_local_judge_runs_on_every_host(tmp_path):
    command = ("-m", "jaxreflect", "eval", "--model=tiny", "--data=digits", "--max-new-tokens=4", "--json")
    leader, other = ends = run(tmp_path, *command, "--replies=replies.jsonl")
    assert_all(ends, 0)
    assert json.loads(leader.out.splitlines()[-1])["problems"] == len(read_jsonl(tmp_path / "replies.jsonl")) == 16
    assert "problems" not in other.out

    # A random judge gives no score, which shows that it has answered.
    judge = ["--verifier=judge", "--config.grading.judge.model=tiny", "--config.grading.judge.max_tokens=4"]
    ends = run(tmp_path, *command, *judge, "--config.rollout.cut_off=grade")
    assert_all(ends, 2, "The judge ran out")


_FORKING = """
import jaxreflect
keys = {"steps": 3, "eval.problems": 4, "eval.every": 1, "checkpoint.every": 1, "checkpoint.keep_best": True}
jaxreflect.train("smoke", "whole", overrides=keys | {"checkpoint.keep": 3})
jaxreflect.train(workdir="fork", origin="whole@1", callbacks=[lambda metrics: print("seen") or True])
jaxreflect.train(workdir="fork")
"""


@pytest.mark.hosts
def test_two_hosts_fork_a_run_and_stop_together_when_a_callback_on_the_first_says_so(tmp_path):
    leader, other = ends = run(tmp_path, "-c", _FORKING)
    assert_all(ends, 0)
    assert (leader.out.count("seen"), other.out.count("seen")) == (1, 0)
    whole, fork = (final_state(tmp_path / name) for name in ("whole", "fork"))
    assert_trees_close((fork.weights, fork.optimizer), (whole.weights, whole.optimizer), 0)
