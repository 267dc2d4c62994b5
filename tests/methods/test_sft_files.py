"""`sft` on conversations as people save them: the trained tokens are the assistant's turns, and nothing else."""

import json

import pytest

import jaxreflect
from jaxreflect import UserError
from jaxreflect.methods import Problem, sft
from jaxreflect.methods.sft import SFT
from jaxreflect.run.evaluation.accuracy import EvalSet
from jaxreflect.tasks.data import Columns, load_problems
from tests.helpers import scripted, smoke, write_jsonl
from tests.templates import actor_with, tokenizer_with, turns

TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
ADD = '<tool_call>add{"a": 3}</tool_call>'
ASKED, DONE = turns(system="Be brief.", user="3+4?"), turns(assistant="7")


def calling(*arguments, **more):
    calls = [{"id": "1", "type": "function", "function": {"name": "add", "arguments": each}} for each in arguments]
    return {"role": "assistant", "content": None, "tool_calls": calls, **more}


CALL = calling({"a": 3})
SHAREGPT = {"human": "3+4?", "function_call": '{"name": "add", "arguments": {"a": 3}}', "observation": "7", "gpt": "7"}
ROWS = {
    "arguments as text": ({"messages": [*ASKED, calling('{"a": 3}'), *turns(tool="7"), *DONE]}, [ADD, "7"]),
    "parallel calls": (
        {"messages": [*ASKED, calling({"a": 3}, '{"a": 3}', content="So"), *turns(tool="3", tool2="4"), *DONE]},
        ["So" + ADD * 2, "7"],
    ),
    "calls as text": (
        {"messages": [*ASKED, CALL | {"tool_calls": json.dumps(CALL["tool_calls"])}, *turns(tool="7"), *DONE]},
        [ADD, "7"],
    ),
    "a result that is an object": ({"messages": [*ASKED, CALL, *turns(tool={"sum": 7}), *DONE]}, [ADD, "7"]),
    "an empty result": ({"messages": [*ASKED, CALL, *turns(tool=""), *DONE]}, [ADD, "7"]),
    "ends with a result": ({"messages": [*ASKED, CALL, *turns(tool="7")]}, [ADD]),
    "ends with the user": ({"messages": [*ASKED, *DONE, *turns(user="Thanks")]}, ["7"]),
    "ends with weight 0": ({"messages": [*ASKED, *DONE, *turns(user="No"), DONE[0] | {"weight": 0}]}, ["7"]),
    "ends with a thought and a call": (
        {"messages": [*ASKED, CALL | {"reasoning_content": "Hm"}]},
        ["<think>\nHm\n</think>\n\n" + ADD],
    ),
    "a completion of several turns": ({"prompt": ASKED, "completion": [CALL, *turns(tool="7"), *DONE]}, [ADD, "7"]),
    "a call beside an answer": ({"prompt": ASKED, "completion": [CALL], "answer": "7"}, [ADD]),
    "ShareGPT": ({"conversations": [{"from": who, "value": text} for who, text in SHAREGPT.items()]}, [ADD, "7"]),
}


@pytest.fixture(scope="module")
def actor():
    return actor_with(tokenizer_with())


def trained(actor, tmp_path, row, **columns):
    """Each trained turn's context and text."""
    [problem] = load_problems(
        write_jsonl(tmp_path / "chats.jsonl", [row | {"tools": TOOLS}]), columns=Columns(**columns)
    )
    SFT().check(actor, problem)
    rows = SFT().collect(actor, [problem], None).rows
    return [[actor.tokenizer.decode(ids, special=True) for ids in (row.context, row.tokens)] for row in rows]


@pytest.mark.parametrize("name", ROWS)
def test_each_turn_of_the_assistant_is_trained_with_its_end(actor, tmp_path, name):
    row, expected = ROWS[name]
    contexts, texts = zip(*trained(actor, tmp_path, row), strict=True)
    assert list(texts) == [text + "<|end|>" for text in expected]
    assert all('"name": "add"' in context and context.endswith("<|open|>assistant\n") for context in contexts)
    assert all(context.startswith(contexts[0] + texts[0]) for context in contexts[1:])


def test_a_result_that_is_an_object_is_shown_as_json(actor, tmp_path):
    assert '<tool_response>{"sum": 7}<' in trained(actor, tmp_path, ROWS["a result that is an object"][0])[1][0]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": ASKED}, "neither a solution"),
        ({"prompt": [*ASKED, *DONE, *ASKED[1:]], "completion": [CALL, *turns(tool="7")]}, "completion must end"),
        ({"prompt": [*ASKED, *DONE, *ASKED[1:]], "chosen": DONE}, "no reply.*data.columns.solution"),
        ({"messages": [*ASKED, *DONE, *ASKED[1:]], "chosen": DONE}, "no reply"),
        ({"prompt": [*ASKED, *DONE, *ASKED[1:], *DONE]}, "no reply"),
        ({"messages": [*ASKED, *DONE, *ASKED[1:], DONE[0] | {"prefix": True}]}, "no reply"),
        ({"messages": [*ASKED, *turns(assistant="a" * 3000)]}, r"line 1: the conversation is too long.*too_long=skip"),
    ],
)
def test_a_chat_that_cannot_be_trained_is_refused(actor, tmp_path, row, cause):
    with pytest.raises(UserError, match=cause):
        trained(actor, tmp_path, row)


WRITTEN = '<tool_call>\n{"name": "add", "arguments": {"a": 3}}\n</tool_call>'


@pytest.mark.parametrize("text", [WRITTEN, f"<think>Hm</think>\n\n{WRITTEN}"])
@pytest.mark.parametrize(
    "row",
    [
        {"messages": [*ASKED, CALL, *turns(tool="7")]},
        {"messages": ASKED, "chosen": [CALL]},
        {"messages": ASKED, "answer": [{"name": "add", "arguments": {"a": 3}}]},
    ],
)
def test_rows_that_are_read_as_in_the_first_release_train_their_reference_as_written(actor, tmp_path, row, text):
    assert trained(actor, tmp_path, row | {"solution": text}, whole=False)[-1][1] == text + "<|end|>"


@pytest.mark.parametrize(
    ("row", "columns", "reply", "winner"),
    [
        ({"problem": "3+4?", "messages": [*ASKED, *DONE], "solution": "So 7", "answer": "8"}, {}, "So 7", "solution"),
        ({"problem": "3+4?", "messages": [*ASKED, *DONE], "solution": "So 7"}, {"solution": "messages"}, "7", None),
        ({"messages": [*ASKED, *DONE], "solution": "So 7"}, {"solution": "messages"}, "7", None),
        ({"messages": [*ASKED, *DONE, *turns(user="Sure?")], "answer": "8"}, {}, "8", "answer"),
        ({"messages": [*ASKED, *DONE], "answer": "8"}, {}, "7", None),
        ({"messages": [*ASKED, *DONE], "solution": "7"}, {}, "7", None),
        ({"messages": ASKED, "answer": "8"}, {}, "8", None),
    ],
)
def test_a_column_that_overrules_a_chat_is_named_once(actor, tmp_path, caplog, row, columns, reply, winner):
    sft._warn_once.cache_clear()
    assert [trained(actor, tmp_path, row, **columns)[-1][1] for _ in range(2)] == [reply + "<|end|>"] * 2
    warnings = [message for message in caplog.messages if "data.columns.solution=messages" in message]
    assert [f"the column {winner!r}" in message for message in warnings] == [True] * bool(winner)


def test_what_other_trainers_read_is_reported(actor, tmp_path, caplog):
    trained(actor, tmp_path, {"messages": [*ASKED, DONE[0] | {"thinking": "Hm"}], "chat_template_kwargs": {"a": 1}})
    assert "rename that key to reasoning_content" in caplog.text and "Set model.template_options" in caplog.text


@pytest.mark.parametrize(
    ("length", "limits", "kept"),
    [
        (3000, {}, ["b"]),
        (50, {"max_prompt_tokens": 40}, ["b", "d" * 50]),
        (50, {"max_prompt_tokens": 99, "max_new_tokens": 20}, ["b", "f"]),
    ],
)
def test_turns_that_are_too_long_can_be_skipped(length, limits, kept):
    problem = Problem("p", turns(user="a", assistant="b", user2="c", assistant2="d" * length, user3="e"), "f")
    actor, method = scripted(**limits), SFT(too_long="skip")
    with pytest.raises(UserError, match="tokens"):
        SFT().check(actor, problem)
    with pytest.raises(UserError, match="tokens"):  # Most rows of a large set are first seen here.
        SFT().collect(actor, [problem], None)
    method.check(actor, problem)
    collected = method.collect(actor, [problem], None)
    assert [actor.tokenizer.decode(row.tokens) for row in collected.rows] == kept
    assert collected.metrics["skipped_turns"] == pytest.approx(1 - len(kept) / 3)


def test_a_held_out_chat_without_a_last_reply_names_the_way_out():
    actor = scripted()
    with pytest.raises(UserError, match=r"has no answer.*eval\.problems=0"):
        EvalSet([Problem("p", turns(user="a", assistant="b", user2="c"))], actor.verifier).check(actor)


@pytest.mark.slow
def test_a_run_goes_on_through_a_step_in_which_every_turn_is_skipped(tmp_path):
    chats = [{"messages": turns(user="a" * length, assistant="b", user2="Thanks")} for length in (1, 3000)]
    keys = {"rollout__prompts": 1, "rollout__max_prompt_tokens": 32, "method__too_long": "skip", "eval__problems": 0}
    config = smoke("sft", steps=2, data__train=write_jsonl(tmp_path / "chats.jsonl", chats), **keys)
    lines = jaxreflect.train(config, tmp_path / "run").metrics
    assert sorted((line["skipped_turns"], line["tokens/trained"]) for line in lines) == [(0, 2), (1, 0)]
