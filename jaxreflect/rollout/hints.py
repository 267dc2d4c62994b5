"""Prompt templates, and problems restated with privileged information such as a hint or a solution."""

import dataclasses
import re
from collections.abc import Sequence

from jaxreflect import images
from jaxreflect.errors import UserError, unknown
from jaxreflect.tasks.problem import Message, Problem

_FIELD = re.compile(r"(?<![\w}])\{([a-z_]+)\}")  # Not the argument of a LaTeX command, as in \boxed{answer}.
_TURN_TOKENS = 16  # An allowance for the tokens that a chat template adds to a message.


def fill(template: str, **values: str) -> str:
    """Replaces each `{name}` in `values`. Other braces, as in LaTeX or JSON, stay as they are."""
    return _FIELD.sub(lambda match: values.get(match[1], match[0]), template)


def size(template: str, **tokens: int) -> int:
    """An upper bound on the tokens of `template` as a turn, given those of its fields. A token is at least a byte."""
    return _TURN_TOKENS + len(template.encode()) + sum(tokens.get(name, 0) for name in _FIELD.findall(template))


def shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else images.cut(text, characters) + " [...]"


def check_fields(key: str, template: str, *, needed: Sequence[str] = (), optional: Sequence[str] = ()) -> None:
    """Refuses a prompt template that has an unknown field or lacks a needed one."""
    found = _FIELD.findall(template)
    for name in found:
        if name not in (*needed, *optional):
            raise unknown(f"field in {key}:", name, (*needed, *optional))
    for name in needed:
        if name not in found:
            raise UserError(f"{key} must contain {{{name}}}.")


def check_pattern(key: str, pattern: str, group: str | None = None) -> None:
    try:
        groups = re.compile(pattern).groupindex
    except re.error as error:
        raise UserError(f"{key} is no regular expression: {error}.") from None
    if group and group not in groups:
        raise UserError(f"{key} must have the group (?P<{group}>...).")


def answer_of(problem: Problem, needed_by: str) -> str:
    if not problem.answer:
        raise UserError(f"{problem.id} has no answer, which {needed_by} needs.")
    return problem.answer


def reference_of(problem: Problem, needed_by: str) -> str:
    if not problem.reference:
        raise UserError(f"{problem.id} has neither a solution nor an answer, which {needed_by} needs.")
    return problem.reference


class _Restated(list[Message]):
    """Messages that keep the original prompt, since only the original can already have the chat template applied."""

    given: str | Sequence[Message]


def given_prompt(problem: Problem) -> str | Sequence[Message]:
    """The prompt as its source gave it, before any note or environment."""
    prompt = (problem.opening_of or problem).prompt
    return prompt.given if isinstance(prompt, _Restated) else prompt


def _restated(problem: Problem, messages: Sequence[Message]) -> Problem:
    prompt = _Restated(messages)
    prompt.given = given_prompt(problem)
    return dataclasses.replace(problem, prompt=prompt)


def with_note(problem: Problem, note: str) -> Problem:
    """The problem, with a note after its question."""
    return reworded(problem, f"{problem.question}\n\n{note}")


def after_solved_turn(problem: Problem, solution: str) -> Problem:
    """The problem, a solution as the assistant's reply, and the question once more.

    A model too small to follow a note can still copy an earlier turn.
    """
    solved = {"role": "assistant", "content": solution}
    return _restated(problem, [*problem.messages, solved, problem.messages[-1]])


def reworded(problem: Problem, question: str) -> Problem:
    """The problem, with another text as its last message."""
    *earlier, last = problem.messages
    return _restated(problem, [*earlier, {**last, "content": question}])
