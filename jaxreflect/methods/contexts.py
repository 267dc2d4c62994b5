"""A problem's prompt and reference as token ids."""

from collections.abc import Iterator

from jaxreflect.errors import UserError
from jaxreflect.methods import hints
from jaxreflect.model.rendered import Rendered
from jaxreflect.model.tokenizer import Tokenizer, Tokens
from jaxreflect.tasks.problem import Problem


def _rendered(tokenizer: Tokenizer, problem: Problem) -> Rendered | None:
    prompt = hints.plain_prompt(problem)
    if prompt is None:
        tokenizer.warn_if_rendered(problem.question)
        return None
    return tokenizer.read_rendered(prompt)


def problem_context(tokenizer: Tokenizer, problem: Problem) -> Tokens:
    """A prompt that is the model's chat already is used as it is. A note goes into its last message."""
    chat = _rendered(tokenizer, problem)
    if chat is None:
        return tokenizer.chat(problem.messages, problem.tools, problem.started)
    given = str(hints.plain_prompt(problem))
    lacking = [f"the tool {tool['name']}" for tool in problem.tools if tool["name"] not in given]
    for addition in ["data.system"] * bool(problem.system and problem.system not in given) + lacking:
        raise UserError(
            f"{problem.id}: the prompt is a rendered chat, so {addition} cannot be added to it. "
            "Leave that out, or give the prompt as a list of messages."
        )
    if isinstance(problem.prompt, str):
        return tokenizer.rendered_chat(chat, started=problem.started)

    def unwrapped(text: str) -> str:
        return text.replace(given, chat.question).replace(given.strip(), chat.question)

    turns = [{**turn, "content": unwrapped(turn["content"])} for turn in problem.prompt if turn["role"] != "system"]
    return tokenizer.rendered_chat(chat, turns, problem.started)


def reference_tokens(tokenizer: Tokenizer, problem: Problem, text: str) -> Tokens:
    """A reference that was rendered with its prompt spells the end of its turn."""
    text = tokenizer.without_ending(text) if _rendered(tokenizer, problem) else text
    return tokenizer.target(problem_context(tokenizer, problem), {"role": "assistant", "content": text})


def earlier_turns(tokenizer: Tokenizer, problem: Problem) -> Iterator[tuple[Tokens, Tokens]]:
    """The context and tokens of each reply within the prompt, as the model would have seen and written them."""
    messages = problem.messages
    for index, message in enumerate(messages):
        is_reply = message["role"] == "assistant" and any(earlier["role"] == "user" for earlier in messages[:index])
        # A weight of 0 is how OpenAI's files leave a turn out.
        if is_reply and message.get("weight") != 0 and (message.get("content") or message.get("tool_calls")):
            context = tokenizer.chat(messages[:index], problem.tools)
            yield context, tokenizer.target(context, message)
