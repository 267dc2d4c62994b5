"""`rollout.stop`: a reply is the one that it would have been, up to the token that completes a stop string."""

import dataclasses
import itertools
import json
import random

import numpy as np
import pytest
import tokenizers

import jaxreflect
from jaxreflect import UserError
from jaxreflect.cli import arguments
from jaxreflect.engine.mesh import MeshConfig
from jaxreflect.engine.replies import Completion, completion_of
from jaxreflect.engine.stops import StopStrings
from jaxreflect.methods import Actor, Problem, Rollout, Verdict
from jaxreflect.model.source import open_model
from jaxreflect.model.vocabulary import JsonVocabulary
from jaxreflect.options import build
from jaxreflect.rollout.lag import Lookahead
from jaxreflect.run.commands import inference
from jaxreflect.tasks.verifiers import load_verifier
from tests.helpers import load, read_jsonl, scripted, smoke, tiny_model
from tests.hosts import launch
from tests.run.runs import assert_same_run, final_state

STRINGS = ("</search>", "aab", ", \n", "答案。")
WORDS = (*STRINGS, "</sea", "rch>.", "</", "aa", "a", "b", ",", " ", "\n", "答", "案", "。", "🙂", "<think>", " add")


def byte_level_vocabulary():
    """Its merges cross the ends of stop strings, and those of characters."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=330, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(["".join(random.Random(0).choices(WORDS, k=400))], trainer)
    return JsonVocabulary(tokenizer.to_str().encode())


@pytest.mark.parametrize("name", ["byte-level", "lab"])
def test_the_devices_and_the_host_find_the_first_token_after_which_the_text_has_a_stop(name):
    vocabulary = byte_level_vocabulary() if name == "byte-level" else open_model(name).tokenizer().vocabulary
    stops, rng = StopStrings(STRINGS, vocabulary, vocabulary.size + 2), random.Random(0)
    replies = np.array([vocabulary.encode("x" + "".join(rng.choices(WORDS, k=90)))[:16] for _ in range(100)])
    states, completed, found = np.zeros(len(replies), np.int32), [], set()
    for length in range(1, 17):
        states, hits = stops.advance(states, replies[:, length - 1])
        completed.append(hits)
        assert states.tolist() == [stops.state(tuple(reply[:length])) for reply in replies]
    for reply, hits in zip(replies.tolist(), np.transpose(completed), strict=True):
        for length, hit in enumerate(hits, 1):
            text, overhang = vocabulary.decode(reply[:length], special=True), stops.overhang(tuple(reply[:length]))
            ends = sorted((text.find(stop) + len(stop), stop) for stop in STRINGS if stop in text)
            assert hit == bool(ends) == (overhang is not None)
            if ends:
                assert overhang == text[ends[0][0] :]
                found |= {ends[0][1], bool(overhang)}
                break
    assert found >= {*STRINGS, name == "byte-level"}


PROBLEMS = [Problem(str(index), "Q: a" * index) for index in range(1, 4)]


def attempts(model, **settings):
    actor = Actor(model, lambda given: [Verdict(1.0) for _ in given], Rollout(max_new_tokens=100, **settings))
    with model.workspace.kept() as counts:
        return [member for group in actor.attempt(PROBLEMS, 4) for member in group.members], counts


def stops_in(replies):
    """Strings that these replies hold: across the end of a stretch, early, and one that is also in the prompt."""

    def string_at(start, end):
        texts = (tiny_model().tokenizer.decode(reply.sample.tokens[start:end]) for reply in replies)
        return next(text for text in texts if text.isascii() and len(text) == end - start)

    return string_at(63, 66), string_at(4, 6), "Q: a"


def assert_cut_at_the_stops(tokenizer, replies, whole, stops, shortest=0):
    for (_, sample, verdict), (_, uncut, _) in zip(replies, whole, strict=True):
        texts = [tokenizer.decode(uncut.tokens[:n], special=True) for n in range(len(uncut.tokens) + 1)]
        length = next((n for n, text in enumerate(texts) if n > shortest and text.endswith(stops)), None)
        assert sample.tokens == uncut.tokens[:length] and len(sample.entropies) == len(sample.tokens)
        np.testing.assert_allclose(sample.logprobs, uncut.logprobs[:length], atol=1e-4)
        assert (sample.stopped, sample.text) == ((True, texts[length]) if length else (uncut.stopped, uncut.text))
        assert verdict.score == sample.stopped


def test_a_reply_is_graded_and_leaves_its_slot_at_the_token_that_completes_a_stop():
    model = tiny_model(wave=4)
    whole, plain = attempts(model)
    stops = stops_in(whole)
    replies, counts = attempts(model, stop=stops)
    assert_cut_at_the_stops(model.tokenizer, replies, whole, stops)
    assert {6, 66} <= {len(reply.sample.tokens) for reply in replies}
    assert counts.kept == sum(len(reply.sample.tokens) for reply in replies)
    assert counts.slot_iterations < plain.slot_iterations


@pytest.mark.contract
@pytest.mark.parametrize(("mesh", "wave", "shortest"), [((1, 1, 1), 1, 0), ((2, 2, 2), 2, 0), ((1, 1, 1), 4, 6)])
def test_slots_and_the_mesh_change_nothing_and_an_early_stop_does_not_count(mesh, wave, shortest):
    whole, _ = attempts(tiny_model(wave=4), min_new_tokens=shortest)
    model, stops = load("tiny", MeshConfig(*mesh), wave=wave), stops_in(whole)
    replies, _ = attempts(model, stop=stops, min_new_tokens=shortest)
    assert_cut_at_the_stops(model.tokenizer, replies, whole, stops, shortest)


def test_only_answers_end_at_the_stops():
    actor = scripted(stop=("a",))
    calls = [{}, {"temperature": 0}, {"max_new_tokens": 4}, {"max_new_tokens": 4, "stop": "b"}, {"stop": ()}]
    found = [actor.sampling(**settings).stop_strings for settings in calls]
    assert [stops and stops.strings for stops in found] == [("a",), ("a",), None, ("b",), None]


def test_the_text_ends_with_the_stop_and_the_tokens_stay_whole_also_when_they_were_carried():
    actor = scripted(stop=("<|us",))
    tokens, sampling = tuple(actor.tokenizer.vocabulary.encode("7<|user|>")), actor.sampling()
    numbers = np.zeros(2), np.zeros(2)
    assert completion_of(tokens, *numbers, sampling, ()).overhang == "er|>"
    lookahead = Lookahead([[(1,)]], [(0,)], 1, sampling, [(tokens, *numbers, True)])
    model = dataclasses.replace(actor.model)
    object.__setattr__(model, "generate", lambda requests, *_: [request.begun for request in requests])
    [[carried]] = lookahead.sample(model, None)
    sample = actor.as_sample(carried, (1,), sampling)
    assert (sample.text, sample.row().tokens, sample.stopped) == ("7<|us", tokens, True)
    plain = Completion(actor.tokenizer.words("<a>."), np.zeros(4), np.zeros(4), True, overhang=".")
    sample = actor.as_sample(plain, (1,), sampling)
    assert sample.text == actor.said(sample) == actor.plain_text(sample) == "<a>"


@pytest.mark.parametrize(
    ("typed", "strings"),
    [
        ("</search>", ("</search>",)),
        (' a, "b"\n', (' a, "b"\n',)),
        ("[END]", ("[END]",)),
        ("[1]", ("[1]",)),
        ('["a,b", "\\n。"]', ("a,b", "\n。")),
        ("['a', ' b']", ("a", " b")),
        ("", ()),
    ],
)
def test_a_stop_survives_the_command_line_and_the_stored_config(typed, strings):
    overrides = arguments.parse(["train", "--config=smoke", "--workdir=w", f"--config.rollout.stop={typed}"]).overrides
    stop = jaxreflect.load_config("smoke", overrides).rollout.stop
    assert stop == build(Rollout, {"stop": json.loads(json.dumps(stop))}).stop == strings


def test_the_flag_may_be_repeated():
    parsed = arguments.parse(["generate", "--model=tiny", "--prompt=a", "--stop", " a,", "--stop", '["b"]'])
    assert build(Rollout, {"stop": parsed.overrides["rollout.stop"]}).stop == (" a,", '["b"]')


@pytest.mark.parametrize(("stop", "cause"), [(["a", ""], "empty string"), ("a" * 1001, "1,001 bytes"), ([1], "text")])
def test_a_bad_stop_is_refused(stop, cause):
    with pytest.raises(UserError, match=f"rollout.stop.*{cause}"):
        build(Rollout, {"stop": stop}, "rollout.")


@pytest.mark.parametrize(("stop", "warns"), [("</a>,</b>", True), ("\\nQ:", True), ("\\newline", False), (",", False)])
def test_a_stop_that_looks_mistyped_is_reported(stop, warns, caplog):
    scripted(stop=(stop,)).sampling()
    assert ("exactly as typed" in caplog.text) == warns


COMMON = list("abcdefghijklmnop")  # A random model writes one of these every 16 tokens.


def logged(result, kind="train"):
    return [row for file in sorted((result.workdir / "rollouts").glob(f"{kind}*")) for row in read_jsonl(file)]


def ends_at_its_first_stop(text):
    return not set(text[:-1]) & set(COMMON)


@pytest.mark.contract
def test_a_run_with_lag_resumes_bit_for_bit_and_keeps_its_stops_for_inference(tmp_path):
    sizes = {"rollout__prompts": 2, "rollout__group_size": 4, "rollout__max_new_tokens": 60, "engine__wave": 4}
    keys = {"rollout__stop": COMMON, "rollout__lag": 2, "eval__temperature": 1, **sizes}
    whole = jaxreflect.train(smoke(steps=4, **keys), tmp_path / "whole")
    jaxreflect.train(smoke(steps=2, **keys), tmp_path / "parts")
    assert {stopped for tokens, *_, stopped in final_state(tmp_path / "parts").carried if tokens} == {True, False}
    resumed = jaxreflect.train(smoke(steps=4, **keys), tmp_path / "parts")
    assert logged(resumed) == logged(whole)
    assert_same_run(whole, jaxreflect.train(smoke(steps=4, **keys), tmp_path / "again"))
    assert next(line["sampler_gap"] for line in whole.metrics if "sampler_gap" in line) < 1e-3
    assert all(
        ends_at_its_first_stop(row["text"]) and len(row["logprobs"]) == len(row["tokens"]) for row in logged(whole)
    )
    assert all(ends_at_its_first_stop(row["response"]) for row in logged(whole, "eval"))

    sampled = {"rollout.temperature": 1.0}
    short, long = (inference.generate(str(whole.workdir), "1", sampled | more) for more in ({}, {"rollout.stop": []}))
    assert short[-1] in COMMON and long.startswith(short) and len(long) > len(short)


@pytest.mark.hosts
def test_two_hosts_end_the_same_replies_as_one_device(tmp_path):
    keys = [f"--config.rollout.stop={json.dumps(COMMON)}", "--config.steps=1", "--config.eval.problems=0"]
    launch.assert_all(launch.run(tmp_path, "-m", "jaxreflect", "train", "--config=smoke", "--workdir=two", *keys), 0)
    one = logged(jaxreflect.train(smoke(steps=1, eval__problems=0, rollout__stop=COMMON), tmp_path / "one"))
    two = read_jsonl(tmp_path / "two" / "rollouts" / "train-000001.jsonl")
    assert [row["tokens"] for row in two] == [row["tokens"] for row in one]
    assert any(row["stopped"] and row["text"][-1:] in COMMON for row in two)


ECHO = """
from jaxreflect.environments import Environment, Step

class Echo(Environment):
    def reset(self, seed, problem):
        return Step("abc")

    def step(self, action):
        return Step("abc" + action[-1:], reward=float(len(action)))
"""


@pytest.mark.contract
def test_a_turn_ends_at_its_stop_and_the_template_closes_it_outside_the_loss(tmp_path):
    (tmp_path / "echo.py").write_text(ECHO)
    keys = {"rollout__max_turns": 3, "rollout__turn_tokens": 24, "rollout__max_new_tokens": 128, "eval__problems": 0}
    keys |= {"env__name": f"{tmp_path}/echo.py:Echo", "data__train": "levels", "rollout__stop": COMMON}
    result, tokenizer = jaxreflect.train(smoke(steps=1, **keys), tmp_path / "run"), tiny_model().tokenizer
    assert result.metrics[0]["sampler_gap"] < 1e-3
    ended = 0
    for row in logged(result):
        tokens, spans = row["tokens"], row["turns"]
        for (start, end), (following, _) in itertools.pairwise(spans):
            text = tokenizer.decode(tokens[start:end])
            assert ends_at_its_first_stop(text)
            if text[-1:] in COMMON:
                between = tokenizer.decode(tokens[end:following], special=True)
                assert between == f"<|end|><|user|>abc{text[-1]}<|end|><|assistant|>"
                assert all(row["mask"][start:end]) and not any(row["mask"][end:following])
                ended += 1
    assert ended > 20


@pytest.mark.contract
def test_a_retry_ends_at_a_stop_and_a_reflection_does_not():
    actor = Actor(tiny_model(wave=4), load_verifier("exact"), Rollout(max_new_tokens=60, stop=tuple(COMMON)))
    first = actor.attempt([Problem("p", "?", "7")], 4)[0].samples
    reflections = [sample for [sample] in actor.reply(first, ["Why?"] * 4, max_new_tokens=60)]
    retries = [sample for [sample] in actor.reply(reflections, ["Again."] * 4)]
    texts = [[*map(actor.plain_text, samples)] for samples in (first, reflections, retries)]
    assert [all(map(ends_at_its_first_stop, each)) for each in texts] == [True, False, True]


@pytest.mark.parametrize(
    ("given", "stops"), [(None, ()), ("None", ()), ('["None"]', ("None",)), ("('a', 'b')", ("a", "b")), ("(", ("(",))]
)
def test_none_turns_stop_strings_off(given, stops):
    assert smoke(rollout__stop=given).rollout.stop == stops
