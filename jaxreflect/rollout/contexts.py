"""A problem's prompt and reference as token ids."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator

from jaxreflect.engine.sizes import common_prefix
from jaxreflect.errors import UserError
from jaxreflect.model.messages import Message, with_calls_from_text
from jaxreflect.model.remote import RemoteTokenizer
from jaxreflect.model.rendered import Rendered
from jaxreflect.model.tokenizer import Tokenizer, Tokens
from jaxreflect.rollout import hints
from jaxreflect.tasks.problem import Problem, shows_images


@contextlib.contextmanager
def _naming(problem: Problem) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{problem.id}: {error}") from None


def _plain_prompt(tokenizer: Tokenizer, problem: Problem) -> str | None:
    """The prompt as text, or None for a chat. Without a chat template, a single user message counts as text."""
    given = hints.given_prompt(problem)
    if isinstance(given, str):
        return given
    return given[0]["content"] if tokenizer.is_raw and [turn["role"] for turn in given] == ["user"] else None


def _rendered(tokenizer: Tokenizer, problem: Problem) -> Rendered | None:
    prompt = _plain_prompt(tokenizer, problem)
    if prompt is None:
        tokenizer.warn_if_rendered(problem.question)
        return None
    return tokenizer.read_rendered(prompt)


def problem_context(tokenizer: Tokenizer, problem: Problem) -> Tokens:
    """The prompt's token ids. A prompt that already has the chat template applied is not templated again."""
    with _naming(problem):
        if isinstance(tokenizer, RemoteTokenizer) and shows_images(problem):
            raise UserError("The prompt has an image, but a model behind an endpoint gets only text. Use a local one.")
        if chat := _rendered(tokenizer, problem):
            return _rendered_context(tokenizer, problem, chat)
        return tokenizer.chat(problem.messages, problem.tools, problem.started)


def _rendered_context(tokenizer: Tokenizer, problem: Problem, chat: Rendered) -> Tokens:
    given = str(_plain_prompt(tokenizer, problem))
    lacking = ["data.system"] if problem.system and problem.system not in given else []
    lacking += [f"the tool {tool['name']}" for tool in problem.tools if tool["name"] not in given]
    if lacking:
        raise UserError(
            f"The prompt is a rendered chat, so {lacking[0]} cannot be added to it. "
            "Leave that out, or give the prompt as a list of messages."
        )
    turns = [turn for turn in problem.messages if turn["role"] != "system"]
    if [turn["content"] for turn in turns] == [given]:
        return tokenizer.rendered_chat(chat, started=problem.started)

    def unwrapped(text: str) -> str:
        return text.replace(given, chat.question).replace(given.strip(), chat.question)

    turns = [{**turn, "content": unwrapped(turn["content"])} for turn in turns]
    return tokenizer.rendered_chat(chat, turns, problem.started)


def reference_tokens(tokenizer: Tokenizer, problem: Problem, text: str) -> Tokens:
    """The token ids of a reference reply. After a templated prompt, `text` may include the end-of-turn token."""
    context = problem_context(tokenizer, problem)
    with _naming(problem):
        if _rendered(tokenizer, problem):
            return tokenizer.target(context, {"role": "assistant", "content": tokenizer.without_ending(text)})
        tokenizer.warn_if_ended(text)
        if problem.reading.as_written:
            return tokenizer.reply(text)
        return tokenizer.target(context, _last_turn(problem, text))


def rated_tokens(tokenizer: Tokenizer, problem: Problem, reply: str) -> tuple[Tokens, Tokens]:
    """A context and tokens whose last value is a reward model's score of the reply.

    A value stands before its token, so one more token follows the conversation.
    """
    prompt = problem_context(tokenizer, dataclasses.replace(problem, started=""))
    with _naming(problem):
        if _rendered(tokenizer, problem):
            whole = prompt + tokenizer.reply(tokenizer.without_ending(reply))
        else:
            whole = tokenizer.whole_chat(problem.messages, reply, problem.tools)
    context = common_prefix([prompt, whole]) or whole[:1]
    return context, (*whole[len(context) :], tokenizer.stop_ids[0])


def _last_turn(problem: Problem, text: str) -> Message:
    """The reference as a message. Tool calls that were loaded as Qwen-style text are restored, for the template."""
    written = {"role": "assistant", "content": text}
    calling = with_calls_from_text(written)
    calls = [call["function"] for call in calling.get("tool_calls", ())]
    # Where the source gave them as data, they are also the answer, or the row has such calls.
    is_answer = problem.answer == json.dumps(calls, ensure_ascii=False)
    is_data = (
        is_answer
        or any(turn.get("tool_calls") for turn in problem.messages)
        or any(map(_ends_in_calls, problem.columns.values()))
    )
    return calling if is_data else written


def _calls(message: Message) -> bool:
    return bool(message.get("tool_calls") or message.get("function_call")) or message.get("from") == "function_call"


def _ends_in_calls(column: object) -> bool:
    return isinstance(column, list) and bool(column) and isinstance(column[-1], dict) and _calls(column[-1])


def earlier_turns(tokenizer: Tokenizer, problem: Problem) -> Iterator[tuple[Tokens, Tokens]]:
    """The context and tokens of each reply within the prompt, as the model would have seen and written them."""
    messages = problem.messages
    for index, message in enumerate(messages):
        is_reply = message["role"] == "assistant" and any(earlier["role"] == "user" for earlier in messages[:index])
        # A weight of 0 is how OpenAI's files leave a turn out.
        if is_reply and message.get("weight") != 0 and (message.get("content") or message.get("tool_calls")):
            with _naming(problem):
                context = tokenizer.chat(messages[:index], problem.tools)
                tokens = tokenizer.target(context, message)
            yield context, tokens
