"""Helpers for the roles that the labs' models cannot play."""

import re
from collections.abc import Sequence

from jaxreflect.tasks.lab import prompts
from jaxreflect.tasks.problem import Message
from jaxreflect.tasks.puzzles import rules

_STEP = re.compile(r"^(\d+)\. Use ([a-z]+) -> (\S+)", re.MULTILINE)


def relevant_step(chat: Sequence[Message]) -> str:
    """For `dynamic_history` in `keys`: the latest step that opened one of the doors in view, or else that tried one."""
    request = chat[-1]["content"]
    doors = re.findall(r"At ([a-z ]+)", request)[-1].split()
    steps = [
        (outcome == prompts.RIGHT, int(number)) for number, door, outcome in _STEP.findall(request) if door in doors
    ]
    return str(max(steps)[1]) if steps else ""


def opened_door(chat: Sequence[Message]) -> str:
    """For `slea_rl` in `doors`: the last room of a win with the door that opened it, and nothing after a loss."""
    *_, room, action, request = (message["content"] for message in chat)
    named, door = re.findall(r"At ([a-z]+)", room)[-1], action.removeprefix("Use").strip()
    return f"Use {named} {door}." if request.startswith(prompts.RIGHT) else ""


def merged_notes(chat: Sequence[Message]) -> str:
    """One rule that avoids all that the request's notes do. The model can merge a few notes, but not many repeats."""
    avoided = (word for rule in rules.read(chat[-1]["content"]) if rule.kind == rules.AVOID for word in rule.words)
    return rules.written([rules.Rule(rules.AVOID, tuple(dict.fromkeys(avoided)))])
