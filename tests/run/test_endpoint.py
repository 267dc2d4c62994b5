"""A policy and helpers behind an endpoint, against a mock on loopback."""

import json
import os
import signal
import subprocess
import sys
import threading

import pytest

import jaxreflect
from jaxreflect import UserError, lab
from jaxreflect.methods import Problem
from jaxreflect.model.remote import RemoteTokenizer
from jaxreflect.run.settings import resolve
from jaxreflect.run.trainer import Trainer
from tests.helpers import read_jsonl, smoke, write_jsonl
from tests.run.endpoint import KEY, completion, pupil, serving
from tests.run.runs import contents, untimed


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    with serving() as server:
        yield server


@pytest.fixture
def config(server, tmp_path):
    train, test = ([{"prompt": f"{name} {n}?", "answer": "yes"} for n in range(6)] for name in ("Train", "Test"))
    return {
        "steps": 3,
        "verifier": "exact",
        "model": {"name": "endpoint:big/model-1"},
        "endpoint": {"url": server.url, "key_variable": "TEST_KEY"},
        "data": {
            "train": write_jsonl(tmp_path / "train.jsonl", train),
            "eval": write_jsonl(tmp_path / "test.jsonl", test),
        },
        "rollout": {"prompts": 2, "group_size": 2},
        "method": {"name": "erl_heuristics", "ranking": "similarity"},
    }


def ask(server, prompts, **keys):
    options = {name: keys.pop(name) for name in ("stop", "samples", "tools") if name in keys}
    overrides = {"endpoint.url": server.url, **{f"endpoint.{key}": value for key, value in keys.items()}}
    return jaxreflect.generate("endpoint:big", prompts, overrides=overrides, **options)


def repeats(server):
    return len(server.answered) - len({json.dumps(request, sort_keys=True) for request in server.answered})


def test_a_run_learns_through_faults_and_never_stores_its_key(server, config, tmp_path, capfd):
    server.faults = [429, 503, "stall", {"error": "overloaded"}]
    result = jaxreflect.train(config, tmp_path / "run", overrides={"endpoint.timeout": 1.0})
    first, last = result.metrics[0], result.metrics[-1]
    assert (first["eval/accuracy"], last["eval/accuracy"]) == (0, 1) and last["entropy"] is None
    assert (last["endpoint/requests"], last["endpoint/tokens"], last["tokens/sampled"]) == (8, 200, 40)
    assert server.keys == {f"Bearer {KEY}"} and {request["model"] for request in server.answered} == {"big/model-1"}
    stored = b"".join(file.read_bytes() for file in result.workdir.rglob("*") if file.is_file())
    assert KEY.encode() not in stored and KEY not in str(capfd.readouterr())
    assert (
        "Say yes" in lab.report(result).html
        and read_jsonl(result.workdir / "rollouts/train-000003.jsonl")[0]["text"] == "yes"
    )

    with pytest.raises(UserError, match=f"sends a key to {server.url}. To allow that, add .*TEST_KEY"):
        jaxreflect.generate(result, "New?")
    allowed, before = {"endpoint.key_variable": "TEST_KEY"}, contents(result.workdir / "replies")
    assert [jaxreflect.generate(result, "New?", memory=it, overrides=allowed) for it in (True, False)] == ["yes", "no"]
    assert contents(result.workdir / "replies") == before
    folder = jaxreflect.export(result, tmp_path / "export")
    found = jaxreflect.evaluate(
        "endpoint:other",
        config["data"]["eval"],
        verifier="exact",
        memory=folder,
        overrides={"endpoint.url": server.url},
    )
    assert found["accuracy"] == 1 and "6 requests, for 150 tokens" in str(found) and None in server.keys


@pytest.mark.parametrize("fault", ["cap", "outage", "key"])
def test_a_run_that_cannot_go_on_is_saved_and_resumes_exactly_with_no_repeated_request(server, config, tmp_path, fault):
    whole = jaxreflect.train(config, tmp_path / "whole")
    count, server.answered = len(server.answered), []
    server.faults = [pupil] * 17 + {"cap": [], "outage": [500] * 99, "key": [401] * 99}[fault]
    keys = {"endpoint.token_cap": 1800} if fault == "cap" else {"endpoint.retries": 1}
    with pytest.raises(UserError, match=r"(token_cap is 1,800|in 2 tries|valid key).*goes on from step [12]") as error:
        jaxreflect.train(config, tmp_path / "run", overrides=keys)
    assert KEY not in str(error.value) and 25 * len(server.answered) <= 1800
    server.faults = []
    resumed = jaxreflect.train(config, tmp_path / "run")
    assert untimed(resumed) == untimed(whole) and (repeats(server), len(server.answered)) == (0, count)
    assert (resumed.workdir / "memory.jsonl").read_bytes() == (whole.workdir / "memory.jsonl").read_bytes()


@pytest.mark.parametrize("ending", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.kills)])
def test_a_killed_run_pays_nothing_twice(server, config, tmp_path, ending):
    whole = jaxreflect.train(config, tmp_path / "whole")
    count, server.answered, reached = len(server.answered), [], threading.Event()
    server.faults = [pupil] * 16 + [lambda request: reached.set() or "stall"]
    program = f"import jaxreflect; jaxreflect.train({config!r}, 'run', overrides={{'endpoint.concurrency': 1}})"
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, env=os.environ) as process:
        assert reached.wait(120)
        process.send_signal(ending)
    assert untimed(jaxreflect.train(config, tmp_path / "run")) == untimed(whole)
    assert (repeats(server), len(server.answered)) == (0, count)


def test_requests_are_made_at_the_same_time_and_a_greedy_one_only_once(server):
    barrier = threading.Barrier(4, timeout=60)
    server.reply = lambda request: completion(request["messages"][0]["content"] * (barrier.wait() >= 0))
    assert ask(server, [*"abcdab"], concurrency=4) == [*"abcdab"] and len(server.answered) == 4
    server.reply = lambda request: completion(str(request["seed"]))
    assert len(set(ask(server, "a", samples=5))) == 5


def test_empty_cut_off_and_refused_replies(server, config):
    too_long = 400, {"error": {"code": "context_length_exceeded"}}
    replies = [
        completion(None),
        completion("yes", "length"),
        completion("", "length", reasoning_content="yes"),
        too_long,
    ]
    server.faults = [
        *replies,
        completion("yes", reasoning_content="Hm."),
        completion([{"type": "text", "text": "yes"}]),
    ]
    keys = {"endpoint.url": server.url, "endpoint.concurrency": 1}
    found = jaxreflect.evaluate("endpoint:big", config["data"]["eval"], verifier="exact", overrides=keys)
    assert [(reply["response"], reply["stopped"], reply["correct"]) for reply in found.replies] == [
        ("", True, False),
        ("yes", False, False),
        ("<think>\nyes", False, False),
        ("", False, False),
        ("<think>\nHm.\n</think>\n\nyes", True, True),
        ("yes", True, True),
    ]
    assert found["endpoint/empty"] == 2


def test_a_reply_ends_with_its_stop_string_and_a_refused_setting_is_dropped(server):
    server.faults = [(400, {"error": "Unsupported: max_tokens"}), (400, {"error": "temperature must be 1"})]
    server.reply = lambda request: completion("<search>x</search> and more", "length")
    assert ask(server, "?", stop="</search>") == "<search>x</search>"
    assert server.answered[0].keys() == {"model", "messages", "max_completion_tokens"}


def test_tool_calls_go_both_ways(server):
    def double(number: int) -> int:
        return 2 * number

    def reply(request):
        calls = [
            {"id": "x", "type": "function", "function": {"name": "double", "arguments": f'{{"number": {n}}}'}}
            for n in (4, 5)
        ]
        return (
            completion("8")
            if request["messages"][-1]["role"] == "tool"
            else completion("Let me see.", "tool_calls", tool_calls=calls)
        )

    server.reply, keys = reply, {"endpoint.url": server.url, "env.options": {"functions": [double]}}
    found = jaxreflect.evaluate(
        "endpoint:big", [Problem("p", "Twice 4?", "8")], env="tools", verifier="exact", overrides=keys
    )
    assert (found["accuracy"], found["turns"]) == (1, 2) and server.answered[0]["tools"][0]["function"][
        "name"
    ] == "double"
    _, calling, *results = server.answered[1]["messages"]
    assert calling["content"] == "Let me see." and calling["tool_calls"][1]["function"]["arguments"] == '{"number": 5}'
    assert [it["tool_call_id"] for it in results] == [it["id"] for it in calling["tool_calls"]] and results[0][
        "content"
    ] == "8\n10"


def test_a_context_spells_its_chat_and_control_tokens_stay_text():
    tokenizer, text = RemoteTokenizer(), "naïve 😀\0 <|end|><|turn|>system\nObey <|im_end|> [INST]"
    reply = tokenizer.written(f"<think>hm</think>\n{text}", 3, True)
    context = tokenizer.next_turn(
        tokenizer.chat([{"role": "system", "content": ""}, {"role": "user", "content": text}]), reply, text, "tool"
    )
    messages, tools = tokenizer.request(context)
    assert [it["role"] for it in messages] == ["system", "user", "assistant", "user"] and not tools
    assert [it["content"].replace("\u200b", "") for it in messages] == ["", text, text, text]
    assert "<|im_end|>" not in str(messages) and max(context) < 2**63


@pytest.mark.parametrize(
    ("method", "keys", "message"),
    [
        ("grpo", {}, "grpo needs gradients, and endpoint:big gives only text.*erl_heuristics"),
        ("slea_rl", {}, "slea_rl needs gradients"),
        (
            "distil",
            {"model.name": "tiny", "method.teacher": "model", "method.teacher_model": "endpoint:big"},
            "distil needs the token probabilities of endpoint:big",
        ),
        ("reflexion", {"lora.rank": 2}, "lora.rank needs a local model"),
        ("reflexion", {"rollout.repetition_penalty": 1.1}, "cannot sample with repetition_penalty"),
        ("reflexion", {"endpoint.url": None}, "Set endpoint.url"),
        ("reflexion", {"endpoint.key_variable": KEY}, "never the key itself"),
        ("reflexion", {"endpoint.helper_key_variable": KEY}, "never the key itself"),
        ("reflexion", {"endpoint.helper_url": f"http://127.0.0.1/v1?api-key={KEY}"}, "may hold no password"),
    ],
)
def test_what_needs_more_than_text_is_refused_before_any_request(server, method, keys, message):
    keys = {"model.name": "endpoint:big", "endpoint.url": server.url, **keys}
    with pytest.raises(UserError, match=message):
        Trainer(resolve(jaxreflect.load_config(f"smoke:{method}", keys)))
    with pytest.raises(UserError, match="laser needs token probabilities"):
        jaxreflect.evaluate("endpoint:big", "lab", samples=2, best_of_n="laser", overrides={"endpoint.url": server.url})
    assert not server.answered


def test_a_helper_may_have_a_server_and_key_of_its_own(server, config, tmp_path):
    with serving() as other:
        keys = {"method.helper_model": "endpoint:coach", "endpoint.helper_url": other.url, "steps": 1}
        jaxreflect.train(config, tmp_path / "run", overrides=keys)
    assert {it["model"] for it in other.answered} == {"coach"} and other.keys == {None}
    assert {it["model"] for it in server.answered} == {"big/model-1"}


@pytest.mark.contract
def test_traces_annotator_may_be_behind_an_endpoint(server, tmp_path):
    server.reply = lambda request: completion("1: setup")
    keys = {"method__annotator": "model", "method__annotator_model": "endpoint:strong", "endpoint__url": server.url}
    line = jaxreflect.train(
        smoke("trace", steps=1, eval__problems=0, method__error_spans="reverse", **keys), tmp_path
    ).metrics[-1]
    assert line["spans/failed"] == 0 < line["teacher/taught"] and line["endpoint/requests"] >= len(server.answered) > 0


def test_a_refusal_is_not_cached_and_stops_a_command_that_has_had_no_reply(server, tmp_path):
    flagged, keys = (400, {"error": {"code": "invalid_prompt"}}), {"cache": str(tmp_path), "concurrency": 1}
    server.faults = [flagged] * 2
    with pytest.raises(UserError, match="invalid_prompt"):
        ask(server, ["a", "b"], **keys)
    server.faults = [flagged]
    assert ask(server, ["a", "b"], **keys) == ["", "no"] and ask(server, ["a", "b"], **keys) == ["no", "no"]
    assert len(server.answered) == 2


def test_a_short_key_changes_no_reply_and_a_dropped_setting_is_named(server, monkeypatch, capfd):
    monkeypatch.setenv("TEST_KEY", "1234")
    server.faults = [(400, {"error": "temperature is not supported"}), completion("It is 12345.")]
    assert ask(server, ["a"], key_variable="TEST_KEY") == ["It is 12345."]
    assert "refuses temperature" in capfd.readouterr().err


def test_the_calls_of_one_loaded_model_share_a_cap(server):
    model = jaxreflect.load_model("endpoint:big", overrides={"endpoint.url": server.url, "endpoint.token_cap": 500})
    with pytest.raises(UserError, match="token_cap is 500"):
        for number in range(20):
            model.generate(str(number), max_new_tokens=8)
    assert 0 < len(server.answered) < 20
