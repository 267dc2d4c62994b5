"""Reads the replies of the two labs, in which each line of the thinking is a step."""

import re

from jaxreflect.tasks.graders.marks import in_tags
from jaxreflect.tasks.graders.reply import after_thinking

_LINE = re.compile(r"[^\n]*\S[^\n]*\n?")
_REMARK = re.compile(r"<(?!answer>)(\w+)>(?:(?!<answer>).)*?(?:</\1>|\Z)", re.DOTALL)


def last_attempt(text: str) -> list[re.Match[str]]:
    """Its lines. One that begins with "wait" takes the place of the one before."""
    before, opening, _ = text.rpartition("<think>")
    start = len(before + opening)
    lines: list[re.Match[str]] = []
    for line in _LINE.finditer(text, start, start + len(text[start:].partition("</think>")[0])):
        lines[len(lines) - (line[0].split()[0] == "wait") :] = [line]
    return lines


def final_answer(text: str) -> str | None:
    """What the answer's tags hold, unless there are two different answers."""
    marked = in_tags(after_thinking(text))
    answers = {mark.inside.strip() for mark in marked}
    return min(answers) if len(answers) == 1 and not any(mark.is_altered for mark in marked) else None


def ends_in_open_answer(text: str) -> bool:
    return "<answer>" in text.rpartition("</answer>")[2]


def after_steps(text: str) -> str:
    """What follows the last attempt's steps, without the remarks that stand in tags of their own."""
    return _REMARK.sub(" ", text.rpartition("<think>")[2].partition("</think>")[2])
