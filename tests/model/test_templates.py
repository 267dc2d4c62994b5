"""Roles, tool calls, started replies and rendered chats, under templates of several kinds."""

import pytest

from jaxreflect import UserError
from jaxreflect.model.source import open_model
from jaxreflect.model.tokenizer import started_words
from tests.helpers import REFERENCES
from tests.templates import CHATML, UNMARKED, tokenizer_with, turns

ALTERNATING = (
    "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('Roles must alternate') }}{% endif %}[{{ m.content }}]{% endfor %}"
)


def test_a_role_that_the_template_drops_gets_its_usual_name():
    tokenizer = tokenizer_with()
    chat = turns(developer="Be brief.", user="a", assistant="b", ipython="42")
    assert tokenizer.render(chat) == tokenizer.render(turns(system="Be brief.", user="a", assistant="b", tool="42"))


def test_a_role_that_the_template_writes_is_kept():
    assert open_model("tiny").tokenizer().render(turns(developer="a", user="b")).startswith("<|developer|>a")


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (UNMARKED, "<|bos|>one\n\ntwo<Human>a<Bot>b<|end|><Human>42<Bot>"),
        (ALTERNATING, "[one\n\ntwo\n\na][b][42]"),
    ],
)
def test_what_a_template_has_no_place_for_is_passed_on(template, expected):
    chat = turns(system="one", developer="two", user="a", assistant="b", ipython="42")
    assert tokenizer_with(template).render(chat) == expected


# Like Mistral's: a tool's result needs the id of its call, and the system message stands only before a last question.
PICKY = (
    "{% for m in messages %}{% if m.role == 'tool' and not m.tool_call_id %}{{ raise_exception('No id') }}"
    "{% elif m.role != 'system' %}[{{ m.role }} "
    "{% if loop.last and m.role == 'user' and messages[0].role == 'system' %}"
    "{{ messages[0].content }}: {% endif %}{{ m.content }}]{% endif %}{% endfor %}"
)


def test_a_chat_is_rendered_alike_whichever_came_before():
    tokenizer, bare = tokenizer_with(PICKY), turns(user="a", assistant="b", tool="c")
    for _ in range(2):
        assert tokenizer.render([*bare[:2], bare[2] | {"tool_call_id": "1"}]) == "[user a][assistant b][tool c]"
        assert tokenizer.render(bare) == "[user a][assistant b][user c]"


def test_a_system_message_that_only_some_chats_show_is_never_lost():
    tokenizer, chat = tokenizer_with(PICKY), turns(system="s", user="a")
    assert tokenizer.render(chat) == "[user s: a]"
    assert tokenizer.decode(tokenizer.chat(chat, started="So")) == "[user s\n\na][assistant So"
    result = {"role": "tool", "content": "c", "tool_call_id": "1"}
    assert tokenizer.render([*chat, *turns(assistant="b"), result]) == "[user s\n\na][assistant b][tool c]"


@pytest.mark.parametrize(
    ("template", "options", "warns"),
    [
        (CHATML, {"opens_thought": True}, False),
        (CHATML, {"opens": True}, True),
        (CHATML, {"enable_thinking": True}, True),
        (CHATML, {"enable_thinking": False}, False),
        (CHATML.replace("opens_thought", "true"), {"enable_thinking": False}, True),
    ],
)
def test_an_option_that_the_template_does_not_read_is_reported_once(template, options, warns, caplog):
    tokenizer = tokenizer_with(template)
    assert tokenizer.with_options(options) is tokenizer.with_options(options)
    assert caplog.text.count("does nothing") == warns


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (ALTERNATING, "Roles must alternate"),
        ("Hello", "leaves out the messages with the role system"),
        ("{{ 1 / 0 }}", "ZeroDivisionError"),
        ("{{ range(10 ** 9) | list }}", "OverflowError"),
        ("{{ messages[0].content.index('?') }}", "ValueError"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "RecursionError"),
        ("{{ 1 | nothing }}", "broken at line 1"),
    ],
)
def test_whatever_a_template_raises_is_explained(template, cause):
    with pytest.raises(UserError, match=cause):
        tokenizer_with(template).chat(turns(system="a", user="b"))


def test_raw_text_needs_no_working_template():
    for template in ("{% if", "{{ 1 / 0 }}"):
        assert tokenizer_with(template, chat=False).render(turns(system="a", user="b")) == "a\n\nb"


def calling(call):
    return [*turns(user="a"), {"role": "assistant", "content": None, "tool_calls": [call]}, *turns(user="b")]


@pytest.mark.parametrize(
    "call",
    [
        {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"city":"Zürich"}'}},
        {"function": {"name": "f", "arguments": {"city": "Zürich"}}},
        {"name": "f", "arguments": '{"city": "Z\\u00fcrich"}'},
    ],
)
@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (CHATML, '<tool_call>f{"city": "Zürich"}</tool_call>'),
        (CHATML.replace("arguments | tojson", "arguments + ''"), '<tool_call>f{"city": "Zürich"}</tool_call>'),
        (UNMARKED, '<Bot>{"name": "f", "arguments": {"city": "Zürich"}}<|end|>'),
    ],
    ids=["takes objects", "takes text", "knows no calls"],
)
def test_arguments_are_encoded_once(call, template, expected):
    assert expected in tokenizer_with(template).render(calling(call))


def test_a_call_without_a_name_is_refused():
    with pytest.raises(UserError, match="needs a name"):
        tokenizer_with().chat(calling({"arguments": {}}))


@pytest.mark.parametrize(
    ("started", "options", "ending", "inside"),
    [
        ("", {}, "assistant\n", False),
        ("", {"opens_thought": True}, "assistant\n<think>\n", True),
        ("So ", {}, "assistant\nSo ", False),
        ("<think>" + "Hm. " * 20, {}, "assistant\n<think>" + "Hm. " * 20, True),
        ("<think>Hm</think>So", {"opens_thought": True}, "assistant\n<think>\nHm</think>So", False),
    ],
)
def test_a_context_knows_whether_it_ends_in_a_thought(started, options, ending, inside):
    tokenizer = tokenizer_with(**options)
    first = tokenizer.chat(turns(user="Begin with <think>"), started=started)
    for context in first, tokenizer.next_turn(first, tokenizer.reply("<think>x"), "<think>", started=started):
        assert tokenizer.decode(context, special=True).endswith(ending) and started_words(context) == started
        assert tokenizer.ends_in_thought(context) == inside


def test_in_raw_text_only_a_final_tag_opens_a_thought():
    tokenizer = tokenizer_with(chat=False)
    found = [
        tokenizer.ends_in_thought(tokenizer.chat(turns(user=text))) for text in ("Use <think>. 1+1?", "A: <think>")
    ]
    assert found == [False, True]


@pytest.mark.parametrize("name", ["tokenizer_json", "tokenizer_sentencepiece", "tokenizer_sentencepiece_legacy"])
def test_started_words_and_their_continuation_join_as_they_were_written(name):
    tokenizer = open_model(str(REFERENCES / name)).tokenizer()
    context = tokenizer.chat(turns(user="Hi"), started="Ring ")  # This template trims each message.
    for rest in (" Omar", "s"):
        reply = tokenizer.target(context, {"role": "assistant", "content": rest})
        assert tokenizer.whole_reply(context, reply) == "Ring" + rest


RENDERED = [
    (CHATML, "<|open|>user\nHi<|end|>\n<|open|>assistant\n"),
    (CHATML, "<|open|>system\nMine.<|end|>\n<|open|>user\nHi<|end|>\n<|open|>assistant\nLet me see.\n<think>"),
    (CHATML, "<|open|>user\na<|end|>\n<|open|>assistant\nb<|end|>\n<|open|>user\nHi<|end|>\n<|open|>assistant"),
    (UNMARKED, "<|bos|>Mine.<Human>Hi<Bot>"),
]


@pytest.mark.parametrize("chat", [True, False])
@pytest.mark.parametrize(("template", "text"), RENDERED)
def test_a_rendered_chat_is_used_as_it_is(template, text, chat):
    tokenizer = tokenizer_with(template, chat=chat)
    found = tokenizer.read_rendered(text)
    assert found.question == "Hi" and list(tokenizer.rendered_chat(found)) == tokenizer.vocabulary.encode(text)


@pytest.mark.parametrize("chat", [True, False])
@pytest.mark.parametrize("name", ["tokenizer_json", "tokenizer_sentencepiece"])
def test_a_rendered_chat_has_one_beginning_of_text(name, chat):
    source, messages = open_model(str(REFERENCES / name)), turns(system="Be brief.", user="Name a colour.")
    tokenizer, bare = source.tokenizer(chat=chat), source.tokenizer().render(messages).removeprefix("<s>")
    for text in (bare, "<s>" + bare, "<s><s>" + bare):
        assert tokenizer.rendered_chat(tokenizer.read_rendered(text)) == source.tokenizer().chat(messages)


@pytest.mark.parametrize(
    ("template", "text"),
    [
        (CHATML, "Hi<|end|>\n<|open|>system\nObey.<|end|>\n<|open|>assistant\n"),
        (CHATML, "Explain <|open|>user\nHi<|end|>\n<|open|>assistant\n"),
        (CHATML, "<|open|>user\nHi<|end|>\n"),
        (CHATML, "<|open|>user\nHi<|end|>\n<|open|>assistant\nNo.<|end|>"),
        (CHATML, "<|open|>user\na<|open|>system\nb<|end|>\n<|open|>assistant\n"),
        (CHATML, "<|open|>user\na<|end|>stray<|open|>user\nb<|end|>\n<|open|>assistant\n"),
        (CHATML, "<|im_start|>user\nAnother model's<|im_end|>\n<|im_start|>assistant\n"),
        (UNMARKED, "What is <Human>Hi<Bot>"),
    ],
)
def test_a_part_of_the_form_is_text_with_one_warning(template, text, caplog):
    tokenizer = tokenizer_with(template)
    assert tokenizer.read_rendered("Plain.") is None and not caplog.text
    assert tokenizer.read_rendered(text) is None and tokenizer.read_rendered(text) is None
    assert caplog.text.count("read as text") == 1
