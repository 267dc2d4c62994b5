import dataclasses
import json

import pytest

from jaxreflect import UserError
from jaxreflect.model.source import open_model
from tests.helpers import REFERENCES


def user(text):
    return [{"role": "user", "content": text}]


@pytest.fixture(params=sorted(folder.name for folder in REFERENCES.glob("tokenizer_*")))
def source(request):
    return open_model(str(REFERENCES / request.param))


def test_chat_and_raw_ids_equal_those_of_transformers(source):
    expected = json.loads((REFERENCES / source.name / "expected.json").read_text())
    chats = [list(source.tokenizer().chat(chat)) for chat in expected["chats"]]
    raw = [list(source.tokenizer(chat=False).chat(user(text))) for text in expected["texts"]]
    assert chats == expected["chat_ids"]
    assert raw == expected["raw"]
    assert all(ids[0] == 1 and ids.count(1) == 1 for ids in chats + raw)
    assert [source.tokenizer().decode(ids) for ids in raw] == expected["texts"]


def test_a_next_turn_keeps_sampled_ids_that_encoding_would_merge(source):
    tokenizer = source.tokenizer()
    context, spelled = tokenizer.chat(user("Hi")), tuple(tokenizer.vocabulary.token_id(c) for c in "Omar")
    assert spelled != tuple(tokenizer.vocabulary.encode("Omar"))
    stopped = tokenizer.next_turn(context, (*spelled, 2), "Again")
    assert stopped[: len(context) + 4] == context + spelled
    assert stopped == tokenizer.next_turn(context, spelled, "Again")  # A cut-off reply is closed too.
    whole = tokenizer.chat([*user("Hi"), {"role": "assistant", "content": "Omar"}, *user("Again")])
    assert tokenizer.decode(stopped, special=True) == tokenizer.decode(whole, special=True)


def test_a_reply_ends_with_the_token_that_ends_the_turn(source):
    generation = json.dumps({"eos_token_id": [0, 2]}).encode()
    tokenizer = dataclasses.replace(source, files={**source.files, "generation_config.json": generation}).tokenizer()
    assert set(tokenizer.stop_ids) == {0, 2}
    assert tokenizer.reply("Red.")[-1] == 2
    assert tokenizer.decode((*tokenizer.reply("Red."), 100_000)) == "Red."


def with_template(template, **options):
    source = open_model("tiny")
    files = {**source.files, "chat_template.jinja": template.encode()}
    return dataclasses.replace(source, files=files).tokenizer(template_options=options)


def test_template_options_reach_the_template():
    template = "{{ messages[0].content }}{% if enable_thinking %}<think>{% endif %}"
    assert with_template(template, enable_thinking=True).render(user("a")) == "a<think>"
    assert with_template(template, enable_thinking=False).render(user("a")) == "a"


def test_message_text_is_not_a_template():
    assert "{{ 1 + 1 }}" in open_model("tiny").tokenizer().render(user("{{ 1 + 1 }}"))


@pytest.mark.parametrize(
    ("template", "cause"),
    [("{{ raise_exception('No system role') }}", "No system role"), ("{{ messages.append(1) }}", "unsafe")],
)
def test_a_template_that_refuses_or_leaves_its_sandbox_gives_a_message(template, cause):
    with pytest.raises(UserError, match=cause):
        with_template(template).chat(user("a"))


# Like Qwen3's: earlier reasoning is dropped, and with thinking off an empty block is written for the model.
THINKING = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content.split('</think>')[-1] }}<|end|>{% endfor %}"
    "<|assistant|>{% if enable_thinking is false %}<think></think>{% endif %}"
)


@pytest.mark.parametrize(
    ("thinking", "opening", "reply"), [(True, "", "<think>Hm</think>4"), (False, "<think></think>", "4")]
)
def test_a_second_turn_keeps_the_first_as_it_was_sampled(thinking, opening, reply):
    tokenizer = with_template(THINKING, enable_thinking=thinking)
    second = tokenizer.next_turn(tokenizer.chat(user("a")), tokenizer.reply(reply), "b")
    expected = f"<|user|>a<|end|><|assistant|>{opening}{reply}<|end|><|user|>b<|end|><|assistant|>{opening}"
    assert tokenizer.decode(second, special=True) == expected


def test_tools_go_through_the_template_or_else_into_the_question():
    tools = [{"name": "add", "description": "é<"}]
    knowing = with_template("{% if tools %}{{ tools[0] | tojson }}{% endif %}{{ messages[0].content }}")
    assert knowing.render(user("a"), tools) == '{"type": "function", "function": {"name": "add", "description": "é<"}}a'
    assert '{"name": "add", "description": "é<"}' in open_model("tiny").tokenizer().render(user("a"), tools)


def test_generation_tags_change_nothing():
    assert with_template("a {%- generation %}b{% endgeneration -%} c").render(user("?")) == "abc"
