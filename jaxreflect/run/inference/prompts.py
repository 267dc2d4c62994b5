"""Turns the prompts of a call to `generate` into problems."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.tasks import content
from jaxreflect.tasks.data import chats, conversations, pictures
from jaxreflect.tasks.data.records import Record
from jaxreflect.tasks.problem import Message, Problem

Prompt = str | Sequence[Message] | Problem


def read_prompts(prompts: Any, tools: Sequence[Mapping[str, Any]] = ()) -> tuple[list[Problem], bool]:
    """The problems, and whether `prompts` was a single prompt and not a list of them."""
    if hasattr(prompts, "columns") and not isinstance(prompts, Problem):  # Iterating over a table gives its columns.
        raise UserError("`prompts` is a table. Give its column of prompts, as in frame['prompt'].")
    is_single = isinstance(prompts, str | bytes | Mapping) or not isinstance(prompts, Iterable)
    items = [prompts] if is_single else list(prompts)
    if _is_content(items) or (items and all(isinstance(item, Mapping) for item in items)):  # One conversation.
        items, is_single = [items], True
    problems = [_problem("prompts" if is_single else f"prompts[{i}]", item) for i, item in enumerate(items)]
    if not tools:
        return problems, is_single
    if not isinstance(tools, Iterable) or (schemas := chats.tools_of(list(tools))) is None:
        raise UserError("`tools` must be a list of function schemas, each a dict with a name.")
    return [dataclasses.replace(problem, tools=schemas) for problem in problems], is_single


def _is_content(prompt: Any) -> bool:
    """Whether it is one message's parts, as in [picture, "What is this?"]. A list of texts is one of prompts."""
    return content.has_images(prompt) and not (isinstance(prompt, list | tuple) and all(type(p) is str for p in prompt))


def _problem(where: str, prompt: Any) -> Problem:
    if isinstance(prompt, Problem):
        return prompt
    if isinstance(prompt, str):
        problem = Problem(where, str(prompt))
    else:
        exchange = _conversation(where, prompt)
        problem = Problem(where, exchange.prompt, started=exchange.started)
    if not problem.question.strip():
        raise UserError(f"{where} is empty. Give it some text, or leave it out.")
    return problem


def _conversation(where: str, prompt: Any) -> conversations.Exchange:
    """Read as a row's column `prompt` is, so that the model sees what it would in training."""
    prompt = [{"role": "user", "content": prompt}] if content.has_images(prompt) else prompt
    is_list = isinstance(prompt, Iterable) and not isinstance(prompt, bytes | Mapping)
    messages: list[Any] = list(prompt) if is_list else [None]
    if not all(isinstance(message, Mapping) and message.keys() & {"role", "from"} for message in messages):
        raise UserError(
            f'{where} must be text, or a list of messages with "role" and "content", not {prompt!r:.80}. '
            "If these are rows of a dataset, give their column of prompts."
        )
    try:
        record = Record(where, {"prompt": pictures.with_images(messages, {})})
    except UserError as error:
        raise UserError(f"{where}: {error}") from None
    return conversations.divided(
        record, "prompt", conversations.messages_in(record, "prompt", whole=False), whole=False
    )
