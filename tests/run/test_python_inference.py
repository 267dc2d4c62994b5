"""`generate`, `evaluate` and `load_model`, as a Python program calls them."""

import json
import shutil
import types

import numpy as np
import pytest

import jaxreflect
from jaxreflect import UserError
from jaxreflect.cli import main
from jaxreflect.engine.replies import Completion
from jaxreflect.rollout.env_config import EnvConfig
from jaxreflect.rollout.models import Model
from jaxreflect.run import models
from jaxreflect.run.inference import inheriting
from jaxreflect.run.inference.lazy_model import LazyModel
from jaxreflect.run.inference.spelling import as_flag
from tests.helpers import read_jsonl

ONE_DEVICE = {"mesh.fsdp": 1}
PROBLEMS = jaxreflect.load_problems("digits", "test")[:16]
PROMPTS = [problem.prompt for problem in PROBLEMS]


@pytest.fixture(scope="module")
def model(smoke_run):
    return jaxreflect.load_model(smoke_run, overrides=ONE_DEVICE)


@pytest.fixture
def contexts(monkeypatch):
    """The texts that each call to the sampler was given."""
    seen, sample = [], Model.sample

    def spy(self, weights, contexts, *others):
        seen.append([self.tokenizer.decode(context, special=True) for context in contexts])
        return sample(self, weights, contexts, *others)

    monkeypatch.setattr(Model, "sample", spy)
    return seen


def test_every_form_of_a_model_gives_the_replies_of_the_runs_last_evaluation(smoke_run, model, contexts):
    logged = read_jsonl(sorted(smoke_run.workdir.glob("rollouts/eval*"))[-1])
    prompts, expected = ([record[key] for record in logged] for key in ("prompt", "response"))
    for form in (model, smoke_run, smoke_run.workdir, f"{smoke_run.workdir}@20"):
        assert jaxreflect.generate(form, prompts, overrides=ONE_DEVICE) == expected
    assert list(map(len, contexts)) == [16] * 4


def test_the_result_has_the_shape_of_the_prompts(model):
    chats = [[{"role": "user", "content": prompt}] for prompt in PROMPTS]
    replies = model.generate(PROMPTS)
    assert all(model.generate(form) == replies for form in (chats, PROBLEMS, iter(PROMPTS), np.array(PROMPTS)))
    assert all(model.generate(form) == replies[0] for form in (PROMPTS[0], chats[0], PROBLEMS[0]))
    assert model.generate(PROMPTS[0], samples=1) == replies[:1] and model.generate([]) == []
    assert model.generate(PROMPTS[:8], samples=2, temperature=0) == [[reply] * 2 for reply in replies[:8]]


def test_a_calls_arguments_reach_the_prompt_and_do_not_outlast_it(model, monkeypatch):
    def echo(self, weights, contexts, *others):
        return [[Completion(context, *np.zeros((2, len(context))), stopped=False)] for context in contexts]

    monkeypatch.setattr(Model, "sample", echo)
    begun = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Well"}]
    first = model.generate(begun, system="Be", overrides={"model.template_options.unused": 1})
    raw, plain = model.generate("Hi", overrides={"model.chat": False}), model.generate("Hi")
    assert "Be" in first and first.endswith(f"{plain[plain.index('Hi') :]}Well") and "Be" not in plain
    assert raw.endswith("Hi") and not plain.endswith("Hi")
    assert model._model.stored["model"]["template_options"] == {}


def test_sampling_is_fresh_on_each_call_unless_it_has_a_seed():
    model = jaxreflect.load_model("tiny", max_new_tokens=8, overrides=ONE_DEVICE)
    first, second, seeded, again = (model.generate(PROMPTS[0], samples=32, seed=seed) for seed in (None, None, 7, 7))
    assert first != second and seeded == again and len(set(seeded)) > 1


@pytest.mark.parametrize(
    ("options", "temperature"), [({}, 0), ({"top_p": 0.9}, 1), ({"top_k": 5}, 1), ({"top_k": 5, "temperature": 0}, 0)]
)
def test_top_k_and_top_p_ask_for_sampling(model, monkeypatch, options, temperature):
    def spy(self, weights, contexts, count, sampling, *others):
        seen.append(sampling.temperature)
        return [[Completion(context[:1], *np.zeros((2, 1)), stopped=True)] for context in contexts]

    seen = []
    monkeypatch.setattr(Model, "sample", spy)
    model.generate("Hi", **options)
    assert model.evaluate(PROBLEMS, **options)["temperature"] == temperature and seen == [temperature] * 2


def test_a_loaded_model_needs_neither_its_files_nor_another_compile(smoke_run, tmp_path, monkeypatch):
    shutil.copytree(smoke_run.workdir, tmp_path / "run")
    model = jaxreflect.load_model(tmp_path / "run", overrides=ONE_DEVICE)
    shutil.rmtree(tmp_path / "run")
    monkeypatch.setattr(models, "place", None)
    replies, programs = model.generate(PROMPTS), model._model._loaded.programs.sampling
    warmed = set(programs.warmed)
    assert model.generate(PROMPTS[:2:-1]) == replies[:2:-1]
    assert [reply["response"] for reply in model.evaluate(PROBLEMS).replies] == replies
    assert programs.warmed == warmed


@pytest.mark.slow
def test_a_stored_stop_string_applies_until_a_call_replaces_it(smoke_run, model, tmp_path):
    whole = model.generate(PROMPTS[0])
    shutil.copytree(smoke_run.workdir, tmp_path / "run")
    stored = json.loads((tmp_path / "run/config.json").read_text())
    stored["rollout"]["stop"] = [whole[0]]
    (tmp_path / "run/config.json").write_text(json.dumps(stored))
    stopping = jaxreflect.load_model(tmp_path / "run", overrides=ONE_DEVICE)
    assert stopping.generate(PROMPTS[0]) == model.generate(PROMPTS[0], stop=whole[0]) == whole[0] != whole
    assert stopping.generate(PROMPTS[0], stop=[]) == whole


def test_an_evaluation_is_that_of_the_command(smoke_run, model, tmp_path, capsys):
    result = model.evaluate("digits", problems=16)
    command = ["eval", "--model", str(smoke_run.workdir), "--data", "digits", "--problems=16", "--config.mesh.fsdp=1"]
    assert main([*command, "--json", "--replies", str(tmp_path / "replies.jsonl")]) == 0
    assert json.loads(capsys.readouterr().out) == result.metrics == dict(result)
    assert result["accuracy"] == smoke_run.metrics[-1]["eval/accuracy"]
    assert result["reward"] == pytest.approx(np.mean([reply["reward"] for reply in result.replies]))
    saved = read_jsonl(tmp_path / "replies.jsonl")
    assert [reply["response"] for reply in result.replies] == [reply["response"] for reply in saved]
    assert main(command) == 0 and capsys.readouterr().out == f"{result}\n"


def test_rows_in_memory_and_several_sources_are_evaluated(model, capsys):
    replies = model.generate(PROMPTS)
    rows = [{"ask": prompt, "answer": reply} for prompt, reply in zip(PROMPTS, replies, strict=True)]
    keys = {"data.columns.prompt": "ask"}
    assert [reply["ask"] for reply in model.evaluate(rows, overrides=keys).replies] == PROMPTS
    sources = [{"source": rows[:9], "verifier": "exact"}, {"source": rows[9:], "verifier": "unscored"}]
    result = model.evaluate(sources, verifier="math", overrides=keys)
    assert "verifier has no effect, since every source has its own" in capsys.readouterr().err
    assert [reply["verifier"] for reply in result.replies] == ["exact"] * 9 + ["unscored"] * 7
    assert result["unscored"] == 7 / 16 and result["accuracy"] == 9 / 16


def test_one_of_a_runs_sources_keeps_its_columns_and_its_built_in_verifier(smoke_run):
    model = LazyModel(str(smoke_run.workdir))
    sources = [
        {"source": "a.csv", "verifier": "math", "columns": {"prompt": "ask"}},
        {"source": "b.csv", "verifier": "r.py:f"},
    ]
    model.stored["data"]["train"] = json.dumps(sources)
    found = [inheriting.for_data(model, file, {}, as_flag) for file in ("./a.csv", "b.csv", "c.csv")]
    assert [(each.verifier, each.data.columns.prompt) for each in found] == [
        ("math", "ask"),
        (None, None),
        (None, None),
    ]


def test_what_a_run_cannot_pass_on_is_named(smoke_run, caplog):
    model = LazyModel(str(smoke_run.workdir))
    inheriting.for_data(model, "a.csv", {}, as_flag)
    model.stored["verifier"] = "__main__.reward"
    inheriting.for_data(model, "a.csv", {"verifier": "math"}, as_flag)
    assert "was graded by" not in caplog.text
    inheriting.for_data(model, "a.csv", {}, as_flag)
    assert "was graded by __main__.reward" in caplog.text and "--verifier" in caplog.text
    model.stored["env"] = EnvConfig("doors", {"n": {1}}).record()
    with pytest.raises(UserError, match=r"env.options.n was given in Python.*evaluate"):
        inheriting.for_data(model, "a.csv", {}, as_flag)
    assert inheriting.for_data(model, "a.csv", {"env.options.n": {1}}, as_flag).env.options == {"n": {1}}


def test_a_python_function_grades_an_evaluation(model):
    def is_first(prompts, completions, **columns):
        return [float(prompt == first) for prompt in prompts]

    first = PROMPTS[0]
    result = model.evaluate(PROBLEMS, verifier=is_first, overrides={"grading.workers": 1})
    assert [reply["correct"] for reply in result.replies] == [prompt == first for prompt in PROMPTS]
    assert result["verifier"].endswith("is_first")


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        (["Hi", " "], {}, r"prompts\[1\] is empty"),
        (["Hi", float("nan")], {}, r"prompts\[1\] must be text, or a list of messages"),
        ([{"prompt": "Hi"}], {}, "give their column of prompts"),
        ([{"role": "robot", "content": "Hi"}], {}, "has the role 'robot'"),
        (["Hi", "long " * 5000], {}, r"prompts\[1\]: the prompt is too long"),
        ("Hi", {"samples": 0}, "at least 1"),
        ("Hi", {"temperature": -1}, "temperature must be at least 0"),
        ("Hi", {"tools": [len]}, "function schemas"),
        ("Hi", {"tools": len}, "function schemas"),
        (types.SimpleNamespace(columns=["prompt"]), {}, "is a table"),
        ("Hi", {"revise": True}, "grpo answers only once. Give `revise` one of"),
        ("Hi", {"overrides": {"eval.temperature": 1}}, "Did you mean 'rollout.temperature'"),
        ("Hi", {"overrides": {"mesh.fsdp": 2}}, "Give it to load_model"),
        ("Hi", {"seed": 1, "overrides": {"seed": 2}}, "both as an argument and in `overrides`"),
    ],
)
def test_a_wrong_call_is_refused_before_sampling(model, contexts, prompts, options, message):
    with pytest.raises(UserError, match=message):
        model.generate(prompts, **options)
    assert not contexts


def test_messages_name_arguments_and_not_flags(model):
    with pytest.raises(UserError, match="Add samples=8, for example"):
        model.evaluate("digits", best_of_n="laser")
    with pytest.raises(UserError, match=r"Did you mean 'eval.temperature'"):
        model.evaluate("digits", overrides={"rollout.temperature": 1})
    with pytest.raises(UserError, match="not a dict"):
        jaxreflect.generate({}, "Hi")
    with pytest.raises(UserError, match="is loaded already"):
        jaxreflect.load_model(model)
