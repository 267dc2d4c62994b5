"""The columns that belong to a prompt beside its question: a passage, an input, earlier turns, a system message."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from jaxreflect.tasks.data import cells, conversations
from jaxreflect.tasks.data.records import Record
from jaxreflect.tasks.problem import Message, Problem

# In the order in which they are written.
_PASSAGES = (
    *("activity_label", "background", "article", "document", "story", "narrative", "stimulus", "dialogue"),
    *("passage", "passages", "flores_passage", "paragraph", "context", "contexts", "scenario", "situation"),
    *("premise", "body"),
)
_SYSTEMS = ("system", "system_prompt", "system_message")
PARTS = frozenset([*_PASSAGES, *_SYSTEMS, "instruction", "history"])

_ONE_NAME = re.compile(r"[\w.:/-]*", re.ASCII)
NO_INPUT = re.compile(r"\s*<no ?input>\s*", re.IGNORECASE)  # Left in Alpaca by the prompt that generated it.


def with_passages(
    record: Record, problem: Problem, column: str, taken: Collection[str], notices: cells.Notices
) -> Problem:
    """Puts passages before the question in `column`, or after an instruction. Columns in `taken` have another role."""
    prompt, is_instruction = problem.prompt, column == "instruction"
    if not isinstance(prompt, str) or conversations.is_rendered(prompt) or not (is_instruction or prompt.strip()):
        return problem
    for name in ("input", *_PASSAGES) if is_instruction else (*reversed(_PASSAGES), "instruction"):
        if name not in record.names or name in taken or not (part := _passage(record, name)) or _holds(prompt, part):
            continue
        if is_instruction:
            prompt = f"{prompt.rstrip()}\n\n{part}" if prompt.strip() else part
        elif not prompt.startswith(part + (gap := " " if name == "body" else "\n\n")):
            prompt = part + gap + prompt
        _say_joined(record, name, notices)
    return replace(problem, prompt=prompt)


def _say_joined(record: Record, name: str, notices: cells.Notices) -> None:
    notices.give(f"joined {name}", record.where, f"{record.names[name][0]!r} is part of the prompt.", logging.INFO)


def _passage(record: Record, name: str) -> str | None:
    """Text, or a list of texts. A list under `context`, as in HotpotQA, is a corpus to search."""
    value = cells.unpacked(record, name) if record.from_table and name != "input" else record.get(name)
    if isinstance(value, dict):
        value = value.get("contexts")  # PubMedQA
    elif isinstance(value, list) and name == "context":
        return None
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return cells.filled("\n\n".join(item.strip() for item in value))
    if isinstance(value, list | dict | None):
        return None
    text = cells.filled(record.text(name))
    if text is None or NO_INPUT.fullmatch(text):
        return None
    if name not in ("input", "activity_label") and _ONE_NAME.fullmatch(text.strip()):  # A topic, an id or a file.
        return None
    return text.rstrip().lstrip("\n" if name == "input" else None)  # An input may be indented code.


def _holds(prompt: str, text: str) -> bool:
    """A word or two may be in a prompt by chance, as an input of 5 is in "Add 5 to it"."""
    words = text.split()
    return (len(words) > 2 or len(text) > 20) and " ".join(words) in " ".join(prompt.split())


def with_earlier_turns(record: Record, problem: Problem, taken: Collection[str], notices: cells.Notices) -> Problem:
    """Puts the row's system message and history before its prompt."""
    if conversations.is_rendered(problem.prompt) or not problem.question.strip():
        return problem
    messages = given = conversations.as_messages(problem.prompt)
    if "history" in record.names and "history" not in taken and len(messages) == 1 and (history := _history(record)):
        messages = [*history, *messages]
        _say_joined(record, "history", notices)
    for name in (name for name in _SYSTEMS if name in record.names and name not in taken):
        text = record.get(name)
        # One word is more likely the name of a system.
        if messages[0]["role"] != "system" and isinstance(text, str) and not _ONE_NAME.fullmatch(text.strip()):
            messages = [{"role": "system", "content": cells.cell(record, name)}, *messages]
            _say_joined(record, name, notices)
    return problem if messages is given else replace(problem, prompt=messages)


def _history(record: Record) -> Sequence[Message]:
    """Alpaca's earlier turns are pairs of an instruction and its reply."""
    if conversations.is_conversation(record, "history"):
        return conversations.messages_in(record, "history", whole=True)
    match cells.unpacked(record, "history"):
        case list(pairs) if all(isinstance(pair, list) and list(map(type, pair)) == [str, str] for pair in pairs):
            turns = (turn for pair in pairs for turn in zip(("user", "assistant"), pair, strict=True))
            return [{"role": role, "content": cells.composed(text)} for role, text in turns]
    return []
