"""Restates chat messages in the forms that different chat templates take."""

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

from jaxreflect import images
from jaxreflect.errors import UserError

Message = Mapping[str, Any]
Messages = Sequence[Message]

THINK, END_THINK = "<think>", "</think>"
_CALL_BLOCK = re.compile(r"<tool_call>\n(.*)\n</tool_call>\n?")
_USUAL_NAMES = {"developer": "system", "ipython": "tool"}


def with_parts(message: Message) -> Message:
    """Its content as a list of texts and images, which the templates of models that see expect."""
    parts, rest = [], message["content"]
    for key in images.keys_in(rest):
        before, _, rest = rest.partition(images.tag(key))
        parts += [{"type": "text", "text": before}] * bool(before) + [{"type": "image"}]
    return {**message, "content": parts + [{"type": "text", "text": rest}] * bool(rest or not parts)}


def with_decoded_calls(message: Message) -> Message:
    """Each tool call in OpenAI's wrapper, with its arguments as an object. Templates turn that into JSON."""
    if "tool_calls" not in message:
        return message
    calls = message["tool_calls"] or []
    rest = {key: value for key, value in message.items() if key != "tool_calls"}
    rest["content"] = rest.get("content") or ""
    if not isinstance(calls, list | tuple):
        raise UserError(f"A message's tool_calls must be a list, not {calls!r:.80}.")
    return rest | {"tool_calls": [_decoded(call) for call in calls]} if calls else rest


def _decoded(call: Any) -> dict[str, Any]:
    function = (call.get("function") or call) if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise UserError(f"Each of a message's tool_calls needs a name and arguments, unlike {call!r:.80}.")
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        with contextlib.suppress(ValueError, RecursionError):  # A chat may show a call that was malformed.
            arguments = json.loads(arguments)
    return {"type": "function", **call, "function": {**function, "arguments": arguments}}


def with_calls_from_text(message: Message) -> Message:
    """Takes the `<tool_call>` blocks that end its text, if each holds a call as JSON, for its `tool_calls`."""
    words, tag, rest = message["content"].partition("<tool_call>")
    if tag and not _CALL_BLOCK.sub("", tag + rest):
        with contextlib.suppress(ValueError, RecursionError, UserError):
            calls = [_decoded({"function": json.loads(call)}) for call in _CALL_BLOCK.findall(tag + rest)]
            is_only_thought = words.rstrip().endswith(END_THINK)  # The template then writes no line break of its own.
            return {**message, "content": words if is_only_thought else words.removesuffix("\n"), "tool_calls": calls}
    return message


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _arguments_as_text(message: Message) -> Message:
    calls = [
        {**call, "function": {**call["function"], "arguments": _as_json(call["function"]["arguments"])}}
        for call in message["tool_calls"]
    ]
    return {**message, "tool_calls": calls}


def calls_in_content(message: Message) -> Message:
    """For a template that knows nothing of tools."""
    calls = [_as_json({key: call["function"][key] for key in ("name", "arguments")}) for call in message["tool_calls"]]
    rest = {key: value for key, value in message.items() if key != "tool_calls"}
    return rest | {"content": "\n".join(filter(None, [message["content"], *calls]))}


# The forms in which a template may take the result of `with_decoded_calls`.
CALL_FORMS: Sequence[Callable[[Message], Message]] = (dict, _arguments_as_text)


def _merged(messages: Messages, role: str) -> Messages:
    """Neighbouring messages of this role become one."""
    merged: list[Message] = []
    for found, group in itertools.groupby(messages, lambda message: message["role"]):
        run = list(group)
        merged += [{**run[0], "content": "\n\n".join(message["content"] for message in run)}] if found == role else run
    return merged


def _usual_names(messages: Messages) -> Messages:
    return [{**message, "role": _USUAL_NAMES.get(message["role"], message["role"])} for message in messages]


def _one_system_message(messages: Messages) -> Messages:
    return _merged(_usual_names(messages), "system")


def _from_user(messages: Messages, *, kept: Set[str], keeps_opening: bool) -> Messages:
    """The user passes on every role that is not `kept`. With `keeps_opening`, a first system message stays."""
    messages = _one_system_message(messages)
    opening = int(keeps_opening and messages[0]["role"] == "system")
    passed_on = [it if it["role"] in kept else {**it, "role": "user"} for it in messages[opening:]]
    return [*messages[:opening], *_merged(passed_on, "user")]


# Ways to give a chat to a template that leaves some role out, the most faithful first.
ROLE_FORMS: Sequence[Callable[[Messages], Messages]] = (
    list,
    _usual_names,
    _one_system_message,
    *(
        functools.partial(_from_user, kept=kept, keeps_opening=keeps)
        for kept in ({"assistant", "tool"}, {"assistant"})
        for keeps in (True, False)
    ),
)


def split_thought(message: Message) -> tuple[str, str]:
    """An assistant's reasoning with its tags, and the rest of its text."""
    if reasoning := message.get("reasoning_content"):
        return f"{THINK}\n{str(reasoning).strip()}\n{END_THINK}\n\n", message["content"]
    rest = message["content"].rpartition(END_THINK)[2].lstrip()
    return message["content"].removesuffix(rest), rest
