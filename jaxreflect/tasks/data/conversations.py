"""Divides a conversation, in OpenAI's or ShareGPT's form, into a prompt and what the assistant says after it."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxreflect.tasks.data import cells, chats
from jaxreflect.tasks.data.records import Record
from jaxreflect.tasks.problem import Message, strings_in

CONVERSATIONS = ("messages", "conversations", "conversation")

_SHAREGPT_ROLES = {
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response"), "tool"),
}
_KEPT_KEYS = ("name", "tool_calls", "tool_call_id", "reasoning_content", "weight")
_SPEAKERS = (*chats.ROLES, *_SHAREGPT_ROLES)
_OPENING = re.compile(r"""\s*(?:\[\s*)?\{\s*["']""")
_SPEAKER = re.compile(rf"""["'](?:role|from)["']\s*:\s*\[?["'](?:{"|".join(_SPEAKERS)})["']""", re.IGNORECASE)
_SPEECH = re.compile(r"""["'](?:content|value|text|tool_calls)["']\s*:""")
# How the usual chat templates begin.
_RENDERED = re.compile(r"\s*(?:<[|\uff5c][^<>\s]+[|\uff5c]>|<s>|<bos>|<start_of_turn>|\[INST\]|\[gMASK\])")


class Exchange(NamedTuple):
    """A prompt, the words with which the reply has been started, and the reference reply.

    That may call functions, and may have a `thought` that its message keeps apart from its text.
    """

    prompt: str | Sequence[Message]
    started: str = ""
    reply: str | None = None
    calls: Sequence[dict[str, Any]] = ()
    thought: str = ""


def is_conversation(record: Record, column: str) -> bool:
    """Whether the column holds messages, also as text and whatever the order of their keys."""
    value = record.get(column)
    if isinstance(value, str):
        if not _OPENING.match(value):
            return False
        if chats.is_chat(record, column):
            return True
        if not (_SPEAKER.search(value) and _SPEECH.search(value)):
            return False
        if isinstance(value := cells.unpacked(record, column), str):
            return not _begins_with_json(value)  # Broken messages are refused when they are read.
    items = _items(value)
    return bool(items) and all(
        isinstance(item, dict)
        and ("role" in item or "from" in item)
        and item.keys() & {"content", "value", "text", "tool_calls"}
        for item in items
    )


def chat_without(record: Record, reference: str) -> str | None:
    """The column of a conversation in which the assistant speaks, but does not say `reference`."""
    for column in (name for name in CONVERSATIONS if name in record.names):
        texts = {text.strip() for text in strings_in(cells.parsed(record, record.get(column)))}
        if reference.strip() not in texts and any(_SHAREGPT_ROLES.get(text, text) == "assistant" for text in texts):
            return record.names[column][0]
    return None


def _begins_with_json(text: str) -> bool:
    try:
        json.JSONDecoder().raw_decode(text.lstrip())
    except (ValueError, RecursionError):
        return False
    return True


def is_rendered(prompt: str | Sequence[Message]) -> bool:
    """Whether it has been through a chat template, so that nothing can be put before or after it."""
    return isinstance(prompt, str) and bool(_RENDERED.match(prompt))


def role_of(message: Message) -> str:
    """Its usual name, whichever form the message has."""
    speaker = str(message.get("role") or message.get("from")).lower()
    return _SHAREGPT_ROLES.get(speaker, speaker)


def _items(value: Any) -> list[Any]:
    rows = cells.as_rows(value)
    return rows if isinstance(rows, list) else [rows]


def messages_in(record: Record, column: str, *, whole: bool) -> list[dict[str, Any]]:
    """The checked messages of a column. Those of a `whole` conversation may call their roles as ShareGPT does."""
    record.drop_padding(column)
    value = cells.unpacked(record, column)
    if not isinstance(value, str):
        value = [_standard(record, column, item, whole) if isinstance(item, dict) else item for item in _items(value)]
    return [m | {"content": cells.composed(m["content"])} for m in chats.messages_of(record, column, value)]


def _standard(record: Record, column: str, message: dict[str, Any], whole: bool) -> dict[str, Any]:
    if message.get("role") in chats.ROLES and "function_call" not in message:
        return message
    if "role" not in message and "from" in message:
        kept = {key: message[key] for key in _KEPT_KEYS if key in message}
        text = next((message[key] for key in ("value", "content", "text") if key in message), None)
        message = {"role": message["from"], "content": text, **kept}
    elif not (whole and "role" in message):
        return message
    speaker = str(message["role"]).lower()
    message = message | {"role": _SHAREGPT_ROLES.get(speaker, speaker)}
    if speaker == "function_call":
        calls, message["content"] = message.get("content"), ""
    elif not (calls := message.pop("function_call", None)):  # OpenAI's form before tool_calls.
        return message
    return message | {"tool_calls": [{"type": "function", "function": call} for call in _calls(record, column, calls)]}


def _calls(record: Record, column: str, value: Any) -> list[dict[str, Any]]:
    calls = []
    value = record.unpacked(value)
    for item in value if isinstance(value, list) else [value]:
        call = item.get("function", item) if isinstance(item, dict) else None
        arguments = record.unpacked(call.get("arguments") or {}) if isinstance(call, dict) else None
        if not (isinstance(call, dict) and isinstance(call.get("name"), str) and isinstance(arguments, dict)):
            raise record.error(f'each function call in {column!r} needs a "name", and an object as its "arguments".')
        calls.append({"name": call["name"], "arguments": arguments})
    return calls


def divided(record: Record, column: str, messages: Sequence[Message], *, whole: bool) -> Exchange:
    """The assistant's last turn is the reference reply of a `whole` conversation, and otherwise a started reply."""
    if not messages or messages[-1]["role"] != "assistant":
        return Exchange(messages or "")
    *prompt, last = messages
    if whole and not last.get("prefix"):  # The key by which Mistral and DeepSeek mark a started reply.
        if last.get("weight") == 0:  # How OpenAI's files mark a turn that is not to be learnt.
            return Exchange(prompt or "")
        calls = _calls(record, column, last["tool_calls"]) if last.get("tool_calls") else []
        blocks = [f"<tool_call>\n{json.dumps(call, ensure_ascii=False, default=str)}\n</tool_call>" for call in calls]
        reply = cells.filled("\n".join(filter(None, [last["content"], *blocks])))
        return Exchange(prompt or "", "", reply, calls, str(last.get("reasoning_content") or "").strip())
    if last.get("tool_calls"):
        raise record.error(
            f"{column!r} ends with tool_calls, which a reply cannot continue. Add their results, or move that "
            "message to a column 'completion'."
        )
    return Exchange(prompt or "", last["content"])


def completed(record: Record, column: str, begun: Exchange) -> Exchange | None:
    """`begun` with the reference reply in `column`. None if that holds a conversation about something else."""
    if not is_conversation(record, column):
        return begun._replace(reply=cells.filled(record.text(column)))
    messages = messages_in(record, column, whole=True)
    prompt, exchange = as_messages(begun.prompt), divided(record, column, messages, whole=True)
    # A rendered prompt holds the earlier turns already.
    if not exchange.prompt or exchange.prompt == prompt or is_rendered(begun.prompt):
        return begun._replace(reply=exchange.reply, calls=exchange.calls, thought=exchange.thought)
    if messages[0]["role"] != "assistant":  # It repeats the prompt, as in UltraChat and UltraFeedback.
        question = prompt[-1]["content"].strip()
        return exchange if any(question in message["content"] for message in messages) else None
    first = messages[0] | {"content": begun.started + messages[0]["content"]}
    return divided(record, column, [*prompt, first, *messages[1:]], whole=True)


def as_messages(prompt: str | Sequence[Message]) -> list[Message]:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
