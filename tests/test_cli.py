import http.server
import json
import os
import subprocess
import sys
import threading

import pytest

from jaxreflect.cli import main
from jaxreflect.run import models
from tests.helpers import read_jsonl

GOOD = '{"prompt": "a", "answer": "1"}\n{"prompt": "b", "answer": "2"}\n'
FILES = {
    "broken.jsonl": GOOD + '\n{"prompt": "c", "answer": }\n',
    "unanswered.jsonl": GOOD + '{"prompt": "c"}\n',
    "long.jsonl": GOOD + json.dumps({"prompt": "x" * 2040, "answer": "1"}),
    "reward.py": "def needy(completions, missing): ...",
    "raises.py": "def get_config():\n    return 1 / 0",
}


@pytest.mark.parametrize(
    ("flag", "causes"),
    [
        ("--config.rollout.group_sise=4", ["rollout.group_sise", "Did you mean 'rollout.group_size'"]),
        ("--config.method.coverage=1", ["method.coverage"]),
        ("--config.steps=many", ["steps must be a whole number"]),
        ("--config.steps.x=1", ["steps.x"]),
        ("--config.rollout=1", ["group of keys"]),
        ("--config.rollout.temperature=-1", ["rollout.temperature must be at least 0"]),
        ("--config.rollout.min_new_tokens=9", ["max_new_tokens (8)"]),
        ("--config.mesh.data=3", ["mesh.data=3"]),
        ("--config.seed", ["needs a value"]),
        ("--config=smoke:grpoo", ["Unknown method 'grpoo'", "'grpo'"]),
        ("--config=smok", ["Unknown config 'smok'"]),
        ("--config=raises.py", ["raises.py, line 2", "ZeroDivisionError"]),
        ("--config.model.name=./nowhere", ["Unknown model './nowhere'"]),
        ("--config.data.train=nothing.jsonl", ["nothing.jsonl"]),
        ("--config.data.train=broken.jsonl", ["broken.jsonl, line 4", "JSON"]),
        ("--config.data.train=unanswered.jsonl", ["unanswered.jsonl, line 3", "no answer"]),
        ("--config.data.train=long.jsonl", ["long.jsonl, line 3", "too long", "2048"]),
        ("--config.data.eval=long.jsonl", ["long.jsonl, line 3", "too long"]),
        ("--config.verifier=exakt", ["Did you mean 'exact'"]),
        ("--config.verifier=reward.py:needy", ["'missing'"]),
        ("--config.verifier=reward.py:other", ["'other'", "needy"]),
    ],
)
def test_a_mistake_gets_one_message_before_any_work(flag, causes, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(models, "with_weights", lambda *_: pytest.fail("weights were loaded"))
    for name, content in FILES.items():
        (tmp_path / name).write_text(content)
    assert main(["train", "--config", "smoke", "--workdir", "run", flag]) == 2
    output = capsys.readouterr()
    assert output.out == "" and output.err.count("Error: ") >= 1
    for cause in causes:
        assert cause in output.err
    assert not (tmp_path / "run").exists()


class NoSuchModel(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(404)

    do_HEAD = do_GET


@pytest.mark.parametrize(("offline", "causes"), [("0", ["Unknown model"]), ("1", ["no network", "--config smoke"])])
def test_an_unknown_model_and_a_missing_network_are_told_apart(offline, causes, tmp_path):
    with http.server.HTTPServer(("127.0.0.1", 0), NoSuchModel) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        hub_settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_OFFLINE": offline}
        environment = os.environ | hub_settings | {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
        command = [sys.executable, "-m", "jaxreflect", "train", "--config", "quickstart", "--workdir", tmp_path / "run"]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        hub.shutdown()
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert all(cause in result.stderr for cause in causes)


def test_a_command_that_stays_on_the_cpu_leaves_the_accelerator_to_later_ones(tmp_path):
    script = f"""
import os
from jaxreflect.cli import main
status = main(["export", "{tmp_path}", "{tmp_path}/out"])
import jax
print(status, os.environ.get("JAX_PLATFORMS"), jax.config.jax_platforms)"""
    environment = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "2 None None\n"


def test_generate_prints_only_the_reply_of_the_trained_model(smoke_run, capsys):
    expected = read_jsonl(smoke_run.workdir / "rollouts" / "eval-000020.jsonl")[0]
    command = ["generate", "--model", str(smoke_run.workdir), "--prompt", expected["prompt"], "--max-new-tokens", "8"]
    assert main(command) == 0
    assert capsys.readouterr().out == expected["response"] + "\n"


def test_train_reports_progress_on_stderr_and_its_summary_on_stdout(tmp_path, capsys):
    assert (
        main(["train", "--config=smoke", "--workdir", str(tmp_path), "--config.steps", "2", "--config.mesh.fsdp=1"])
        == 0
    )
    output = capsys.readouterr()
    assert output.out.startswith("Trained for 2 steps") and "before" in output.out
    assert all(part in output.err for part in ("Backend: cpu", "step 2/2  reward", "left"))


def test_methods_lists_every_option_with_its_documentation(capsys):
    assert main(["methods", "--json"]) == 0
    methods = json.loads(capsys.readouterr().out)
    assert {"grpo", "sft", "trace", "reflect_retry_reward"} <= {method["name"] for method in methods}
    assert all(option["doc"] for method in methods for option in method["options"].values())
    assert main(["methods", "trace"]) == 0
    assert "method.clip_high = 0.28" in capsys.readouterr().out
    assert main(["methods", "sdpo"]) == 0
    shown = capsys.readouterr().out
    assert all(part in shown for part in ("L = mean", "Departures", "--config papers/sdpo", "method.top_k = 100"))
