"""Conversations to token ids, through the model's own chat template."""

import datetime
import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2
import jinja2.sandbox

from jaxreflect.errors import UserError
from jaxreflect.model.vocabulary import Vocabulary

Tokens = tuple[int, ...]
Messages = Sequence[Mapping[str, Any]]

_REPLY = "JAXREFLECTREPLY"  # Stands for a sampled reply while the template is rendered around it.
_TODAY = datetime.date(2024, 7, 26)  # Templates may print the date. A fixed one keeps runs repeatable.
# `{% generation %}` marks the assistant's text for transformers, and does not change what is rendered.
_GENERATION = re.compile(r"(?:(?<={% )|(?<={%- ))(end)?generation(?=\s*-?%})")
_TOOLS = """You can call these functions:
{}
Reply with only the call, as {{"name": "...", "arguments": {{...}}}}.

"""


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _compile(source: str) -> jinja2.Template:
    # A template comes with a download, so it runs in Jinja's sandbox.
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    environment.globals.update(raise_exception=_refuse, strftime_now=_TODAY.strftime)
    try:
        return environment.from_string(_GENERATION.sub(lambda tag: "endif" if tag[1] else "if true", source))
    except jinja2.TemplateSyntaxError as error:
        raise UserError(f"The chat template is broken at line {error.lineno}: {error}") from None


class Tokenizer:
    """A vocabulary with its chat template and stop tokens.

    Without a template a conversation is raw text: the contents of its messages, between blank lines.
    """

    def __init__(
        self, vocabulary: Vocabulary, stop_ids: Sequence[int], template: str | None, variables: Mapping[str, Any]
    ) -> None:
        self.vocabulary = vocabulary
        self.stop_ids: Tokens = tuple(stop_ids)
        self._template = _compile(template) if template else None
        self._variables = variables

    def decode(self, ids: Sequence[int], *, special: bool = False) -> str:
        """The text of `ids`. Special tokens and stop tokens are left out, unless `special`."""
        kept = [int(i) for i in ids if special or i not in self.stop_ids]
        return self.vocabulary.decode(kept, special=special)

    def render(self, messages: Messages, tools: Messages = ()) -> str:
        """The text of a conversation, up to where the assistant's reply begins."""
        schemas = [{"type": "function", "function": tool} for tool in tools] or None
        text = self._render(messages, schemas)
        if tools and text == self._render(messages, None):  # The template knows nothing of tools.
            first = next((index for index, message in enumerate(messages) if message["role"] == "user"), 0)
            listed = _TOOLS.format("\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools))
            told = {**messages[first], "content": listed + messages[first]["content"]}
            return self._render([*messages[:first], told, *messages[first + 1 :]], None)
        return text

    def _render(self, messages: Messages, tools: Messages | None) -> str:
        if self._template is None:
            return "\n\n".join(message["content"] for message in messages)
        variables = {"add_generation_prompt": True, "documents": None, "tools": tools, **self._variables}
        try:
            return self._template.render(variables, messages=messages)
        except (jinja2.TemplateError, TypeError) as error:
            raise UserError(f"The model's chat template refuses this conversation: {error}") from None

    def chat(self, messages: Messages, tools: Messages = ()) -> Tokens:
        """The context in which the assistant replies to `messages`, with `tools` to call."""
        # A template writes its own beginning-of-text token.
        return tuple(self.vocabulary.encode(self.render(messages, tools), framed=self._template is None))

    def reply(self, text: str) -> Tokens:
        """`text` as the model would write it in its turn, with the token that ends the turn."""
        ending = [i for i in self._after_reply("")[:2] if i in self.stop_ids] or self.stop_ids
        return (*self.vocabulary.encode(text), ending[0])

    def next_turn(self, context: Tokens, reply: Tokens, message: str, role: str = "user") -> Tokens:
        """The context for the turn after `reply` and a new message. The sampled ids are kept."""
        if reply and reply[-1] in self.stop_ids:
            reply = reply[:-1]  # The template closes the turn, as it does for a reply that was cut off.
        return context + reply + self._after_reply(message, role)

    def _after_reply(self, message: str, role: str = "user") -> Tokens:
        turns = [("user", "?"), ("assistant", _REPLY), (role, message)]
        text = self.render([{"role": own, "content": content} for own, content in turns]) if self._knows(role) else None
        return self._after_reply(message) if text is None else tuple(self.vocabulary.encode(text.partition(_REPLY)[2]))

    def _knows(self, role: str) -> bool:
        """A template may refuse a tool's message, or leave it out. The user then passes it on."""
        turns = [("user", "?"), ("assistant", "!"), (role, _REPLY)]
        try:
            return role == "user" or _REPLY in self.render([{"role": own, "content": text} for own, text in turns])
        except UserError:
            return False
