"""Small tokenizers with chat templates in the manner of the published families."""

import dataclasses
import json

import tokenizers

from jaxreflect.model.source import open_model
from tests.helpers import scripted

_CALLS = (
    "{% for call in m.tool_calls %}<tool_call>{{ call.function.name }}{{ call.function.arguments | tojson }}"
    "</tool_call>{% endfor %}"
)
# Like Qwen's: it drops the roles that it does not know and earlier reasoning, and gives a tool's result to the user.
CHATML = (
    "{% if tools %}<|open|>system\n{{ tools | tojson }}<|end|>\n{% endif %}"
    "{% for m in messages %}{% if m.role in ('system', 'user') %}<|open|>{{ m.role }}\n{{ m.content }}<|end|>\n"
    "{% elif m.role == 'assistant' %}<|open|>assistant\n{{ m.content.split('</think>')[-1] }}" + _CALLS + "<|end|>\n"
    "{% elif m.role == 'tool' %}<|open|>user\n<tool_response>{{ m.content }}</tool_response><|end|>\n"
    "{% endif %}{% endfor %}{% if add_generation_prompt %}<|open|>assistant\n"
    "{% if opens_thought %}<think>\n{% endif %}{% endif %}"
)
# Like DeepSeek's: its turns begin with tokens that are not special, and it keeps only the last system message.
UNMARKED = (
    "{{ bos_token }}{{ (messages | selectattr('role', 'eq', 'system') | list | last or {}).content }}"
    "{% for m in messages %}{% if m.role == 'user' %}<Human>{{ m.content }}"
    "{% elif m.role == 'assistant' %}<Bot>{{ m.content }}<|end|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<Bot>{% endif %}"
)
TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<Human>", "<Bot>"]


def tokenizer_with(template=CHATML, special=(), chat=True, **options):
    """Over bytes. `special` lists the tags that are marked as special."""
    source = open_model("tiny")
    vocabulary = tokenizers.Tokenizer.from_buffer(source.files["tokenizer.json"])
    vocabulary.add_special_tokens(["<|open|>", "<|bos|>", *special])
    vocabulary.add_tokens([tag for tag in TAGS if tag not in special])
    settings = {"eos_token": "<|end|>", "bos_token": "<|bos|>", "chat_template": template}
    files = {"tokenizer.json": vocabulary.to_str().encode(), "tokenizer_config.json": json.dumps(settings).encode()}
    return dataclasses.replace(source, files=source.files | files).tokenizer(chat=chat, template_options=options)


def actor_with(tokenizer, *calls, **settings):
    actor = scripted(*calls, **settings)
    return dataclasses.replace(actor, model=dataclasses.replace(actor.model, tokenizer=tokenizer))


def turns(**texts):
    """A chat. Digits after a role tell its messages apart."""
    return [{"role": role.rstrip("0123456789"), "content": text} for role, text in texts.items()]


def whole_tokens(tokenizer, ids):
    """The added tokens among `ids`."""
    names = {i: token for token, i in tokenizer.vocabulary.added.items()}
    return [names[i] for i in ids if i in names]
