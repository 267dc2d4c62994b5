"""Warns of columns that look like a part of the prompt, but are not in it."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from jaxreflect.tasks.data import cells, choices
from jaxreflect.tasks.data.conversations import CONVERSATIONS
from jaxreflect.tasks.data.prompt_parts import PARTS
from jaxreflect.tasks.data.records import Record
from jaxreflect.tasks.problem import Problem

# Nothing says where these would go in a prompt, or whether they are meant for it.
_LIKE_A_PART = re.compile(
    r"(?!(?:num|n|has|is|correct|test)_)(?:.*_)?(?:context|passage|paragraph|story|article|document|premise|"
    r"hypothesis|instruction|input|question|choice|option|alternative|ending|candidate|distractor|image|figure|"
    r"diagram|audio|video|table|schema)s?_?\d*"
    r"|(?:choice|option)_?[a-z]|(?:pre_|post_)?text|problem|query|description|evidence|facts|mc\d_targets|[abc]"
)
_ABOUT_THE_REPLY = re.compile(
    "answer|solution|rationale|expla|reason|cot|think|thought|response|output|completion|reply|chosen|rejected|"
    "feedback|hint|rubric|reference|truth|note|comment|source|licen|title|test|target|label|annotation|support"
)
_SENTENCE = re.compile(r"""[.!?:\u3002]["')\u201d]?\s*$""")


def warn_of_left_out(record: Record, problem: Problem, used: frozenset[str], notices: cells.Notices) -> None:
    """Names each such column once, unless it is among those `used` or the prompt has its text."""
    for name, by_name in _suspects(tuple(record.names), used):
        # The layouts of programs and puzzles know their own inputs and descriptions.
        if notices.given(f"left out {name}") or not (problem.target is None or name in PARTS):
            continue
        key = record.names[name][0]
        value = record.fields[key]
        if (not cells.is_empty(value) if by_name else _is_prose(value)) and not _is_shown(record, key, problem):
            notices.give(
                f"left out {name}",
                record.where,
                f"{key!r} looks like a part of the prompt, but the model will not see it. Reward functions and "
                "environments get it. If the model needs it, write it into the prompt's column.",
            )


@functools.lru_cache(maxsize=256)
def _suspects(names: tuple[str, ...], used: frozenset[str]) -> list[tuple[str, bool]]:
    """The columns to look at, and whether their name is reason enough. Otherwise they come before the answer."""
    end = max((place for place, name in enumerate(names) if name in used or name == "answer"), default=0)
    suspects = []
    for place, name in enumerate(names):
        if name in used or name in choices.KEYS or (len(name) == 1 and not {"a", "b", "c"}.issubset(names)):
            continue
        if name in PARTS or name in CONVERSATIONS or _LIKE_A_PART.fullmatch(name):
            suspects.append((name, True))
        elif place < end and not _ABOUT_THE_REPLY.search(name):
            suspects.append((name, False))
    return suspects


def _is_prose(value: Any) -> bool:
    if not (isinstance(value, str) and _SENTENCE.search(value[-8:])):
        return False
    return value.count(" ") >= 4 or "\u3002" in value


def _is_shown(record: Record, key: str, problem: Problem) -> bool:
    shown = _spaced(" ".join(message["content"] for message in problem.messages))
    texts = [_spaced(cells.composed(text)) for text in _texts(record.unpacked(record.fields[key]))]
    if key.lower() == "text" and _spaced(problem.question.strip().partition("\n")[0]) in "".join(texts):
        return True  # Many sets keep the prompt and its reply, formatted for training, under this name.
    return all(text in shown for text in texts)


def _spaced(text: str) -> str:
    return " ".join(text.split())


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and value.keys() & {"role", "from"}:
        if value.get("role", value.get("from")) not in ("assistant", "gpt"):
            yield from _texts(value.get("content", value.get("value")))
    elif isinstance(value, dict) and "contexts" in value:
        yield from _texts(value["contexts"])
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None:
        yield str(value)
