"""Warns of columns that look like a part of the prompt, but are not in it."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from jaxreflect import images
from jaxreflect.tasks.content import MEDIA_FILE
from jaxreflect.tasks.data import cells, choices
from jaxreflect.tasks.data.conversations import CONVERSATIONS
from jaxreflect.tasks.data.prompt_parts import NO_INPUT, PARTS
from jaxreflect.tasks.data.records import Record
from jaxreflect.tasks.problem import Problem

# Nothing says where these would go in a prompt, or whether they are meant for it.
_LIKE_A_PART = re.compile(
    r"(?!(?:num|n|has|is|correct|test)_)(?:.*_)?(?:context|passage|paragraph|story|article|document|premise|"
    r"hypothesis|instruction|input|question|choice|option|alternative|ending|candidate|distractor|image|figure|"
    r"picture|photo|screenshot|img|diagram|audio|video|table|schema|preamble|setup|excerpt|snippet|transcript|prefill|instance)"
    r"s?(?:_?(?:\d+|text|list))?"
    r"|(?:choice|option)_?[a-z]|(?:pre_|post_)?text|problem|query|description|evidence|facts|[abc]"
    r"|(?:assistant|response|answer)_prefix"
)
_PICTURE = re.compile("image|picture|photo|screenshot|img|video")
# Where other frameworks keep whatever else a row has.
_HOLDERS = ("extra_info", "metadata", "meta", "info", "reward_model")
_NESTED_PARTS = ("choices", "options", "context", "passage")
_ABOUT_THE_REPLY = re.compile(
    "answer|solution|rationale|expla|reason|cot|think|thought|response|output|completion|reply|chosen|rejected|"
    "feedback|hint|rubric|reference|truth|note|comment|source|licen|title|test|target|label|annotation|support|"
    "^exp$|analysis|proof|steps|generat|predict|critique|justif|trajector|trace|attempt|revis|origin|correct|url|"
    "difficult|valid|websites|canary"
)
_LETTER_OR_INDEX = re.compile(r"[A-J]|\d")
_SENTENCE = re.compile(r"""[.!?:\u3002]["')\u201d]?\s*$""")


def warn_of_left_out(record: Record, problem: Problem, used: frozenset[str], notices: cells.Notices) -> None:
    """Names each such column once, unless it is among those `used` or the prompt has its text."""
    if "<image:" in problem.question and images.unknown_in(problem.question):
        text = "the prompt has an image's tag without its pixels, which the model sees as text. Give the image's file."
        notices.give("unknown image", record.where, text)
    for name, by_name in _suspects(tuple(record.names), used):
        key = record.names[name][0]
        value = record.fields[key]
        if isinstance(value, bool) or not (by_name or isinstance(value, str | list | dict)):
            continue
        # The layouts of programs and puzzles know their own inputs and descriptions.
        if notices.given(f"left out {name}") or not (problem.target is None or name in PARTS):
            continue
        if name in _HOLDERS and isinstance(held := cells.parsed(record, value), dict):
            if not (inner := next((inner for inner in _NESTED_PARTS if not cells.is_empty(held.get(inner))), None)):
                continue
            key, value, by_name = f"{key}.{inner}", held[inner], True
        elif len(name) == 1 and str(value) == problem.answer:  # The result of a sum, beside its numbers.
            continue
        is_part = not cells.is_empty(value) if by_name else _is_part(record, name, value, problem)
        if is_part and not _is_shown(key, cells.parsed(record, value), problem):
            is_corpus = name == "context" and isinstance(cells.parsed(record, value), list | dict)
            advice = "That is as it should be under env.name=search_qa, which searches it. " * is_corpus
            fix = "write it into the prompt's column"
            fix = "name it in data.columns.images" if _PICTURE.search(name) or _is_media(value) else fix
            notices.give(
                f"left out {name}",
                record.where,
                f"{key!r} looks like a part of the prompt, but the model will not see it. Reward functions and "
                f"environments get it. {advice}If the model needs it, {fix}.",
            )


@functools.lru_cache(maxsize=256)
def _suspects(names: tuple[str, ...], used: frozenset[str]) -> list[tuple[str, bool]]:
    """The columns to look at, and whether their name is reason enough."""
    suspects = []
    for name in names:
        if name in used or choices.is_key(name) or name == "tools":
            continue
        if name in PARTS or name in CONVERSATIONS or _LIKE_A_PART.fullmatch(name):
            # Single letters may be the numbers of a sum. GPQA keeps the drafts of its questions.
            if {"a", "b", "c"}.issubset(names) if len(name) == 1 else "revis" not in name:
                suspects.append((name, True))
        elif name.endswith("answers") or not _ABOUT_THE_REPLY.search(name):
            suspects.append((name, False))
    return suspects


def _is_part(record: Record, name: str, value: Any, problem: Problem) -> bool:
    """Whether a column that is not known by its name holds prose, an image, or a list that the answer picks from."""
    if isinstance(value, str) and not (record.from_table and value.startswith("[")):
        return _is_media(value) or (_is_prose(value) and not name.endswith("answers"))
    if not isinstance(items := cells.parsed(record, value), list):
        return False
    if not name.endswith("answers") and items and all(isinstance(item, str) and _is_prose(item) for item in items):
        return True
    answer = problem.answer or ""
    # Many lists are tags, and many answers are digits, so a digit counts only beside a list of answers.
    picks = _LETTER_OR_INDEX.fullmatch(answer) and (answer.isalpha() or name.endswith("answers"))
    return bool(picks) and len(items) > 1 and answer not in map(str, items) and "\nB. " not in problem.question


def _is_media(value: Any) -> bool:
    return isinstance(value, str) and bool(MEDIA_FILE.search(value[-8:]) or images.is_only_tags(value))


def _is_prose(text: str) -> bool:
    if "\u3002" in text or "\n" in text.strip():
        return True
    spaces = text.count(" ")
    return spaces >= 12 or (spaces >= 3 and _SENTENCE.search(text[-8:]) is not None)


def _is_shown(key: str, value: Any, problem: Problem) -> bool:
    shown = _spaced(" ".join(message["content"] for message in problem.messages))
    texts = [_spaced(cells.composed(text)) for text in _texts(value)]
    if key.lower() == "text" and _spaced(problem.question.strip().partition("\n")[0]) in "".join(texts):
        return True  # Many sets keep the prompt and its reply, formatted for training, under this name.
    return all(text in shown or NO_INPUT.fullmatch(text) for text in texts)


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
