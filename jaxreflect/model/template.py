"""A model's chat template. Templates share no description of their form, so each is asked with made-up chats."""

import contextlib
import datetime
import functools
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import jinja2
import jinja2.sandbox

from jaxreflect import images
from jaxreflect.errors import UserError
from jaxreflect.model.messages import (
    CALL_FORMS,
    END_THINK,
    ROLE_FORMS,
    THINK,
    Message,
    Messages,
    calls_in_content,
    with_decoded_calls,
    with_parts,
)

SLOT = "JAXREFLECTSLOT"  # Stands for some text while the template is rendered around it.
_TODAY = datetime.date(2024, 7, 26)  # Templates may print the date. A fixed one keeps runs repeatable.
# `{% generation %}` marks the assistant's text for transformers, and does not change what is rendered.
_GENERATION = re.compile(r"(?:(?<={% )|(?<={%- ))(end)?generation(?=\s*-?%})")
_EMPTY_THOUGHT = re.compile(rf"\A\s*{THINK}\s*{END_THINK}\s*")
_TOOLS = """You can call these functions:
{}
Reply with only the call, as {{"name": "...", "arguments": {{...}}}}.

"""
_CALL_ID = "123456789"  # Mistral's templates insist on nine characters.
_CALL = with_decoded_calls({"role": "assistant", "tool_calls": [{"id": _CALL_ID, "name": SLOT, "arguments": {"a": 1}}]})


def turn(role: str, content: str = "?") -> Message:
    return {"role": role, "content": content}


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
    except (RecursionError, SyntaxError, ValueError) as error:
        raise UserError(f"The chat template is broken: {error}") from None


class Template:
    """Without a `source` a conversation is raw text: the contents of its messages, between blank lines.

    A model that sees has a `placeholder`, which its template writes for an image. The image's tag takes its place.
    """

    def __init__(self, source: str | None, variables: Mapping[str, Any], placeholder: str = "") -> None:
        self._placeholder = placeholder
        self._compiled, self._variables = _compile(source) if source else None, variables
        self._source, self._system_dropped = source or "", dict[tuple[str, ...], bool]()

    @property
    def is_raw(self) -> bool:
        return self._compiled is None

    def render(self, messages: Messages, tools: Messages = (), *, for_reply: bool = True) -> str:
        """The text of a conversation, in which no message, call or tool is left out.

        `for_reply` adds the opening of the assistant's turn.
        """
        messages = [self._call_form(message) if "tool_calls" in message else message for message in messages]
        messages = self._role_form(messages)(messages)
        schemas = [{"type": "function", "function": tool} for tool in tools] or None
        text = self._fill(messages, schemas, for_reply)
        if tools and text == self._fill(messages, None, for_reply):  # The template knows nothing of tools.
            first = next((index for index, message in enumerate(messages) if message["role"] == "user"), 0)
            listed = _TOOLS.format("\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools))
            told = {**messages[first], "content": listed + messages[first]["content"]}
            return self._fill([*messages[:first], told, *messages[first + 1 :]], None, for_reply)
        return text

    def continued(self, messages: Messages, tools: Messages, started: str) -> str:
        """The text up to the end of the assistant's first words, as with transformers' `continue_final_message`."""
        if not started:
            return self.render(messages, tools)
        whole = self.render([*messages, turn("assistant", f"{started}{SLOT} ")], tools, for_reply=False)
        text, _, after = whole.rpartition(SLOT)
        if text.rstrip().endswith(started.strip()):
            return text if after.startswith(" ") else text.rstrip()  # The template may trim each message.
        text = self.render(messages, tools)  # It has cut the reasoning out of those words.
        return text + (started.lstrip().removeprefix(THINK).lstrip() if text.rstrip().endswith(THINK) else started)

    def written(self, message: Message) -> str:
        """An assistant's message with tool calls, from its first word to the end of its turn."""
        text = self.render([turn("user"), message], for_reply=False)
        return _EMPTY_THOUGHT.sub("", text.partition(self.reply_header or "?")[2].lstrip())

    def _fill(self, messages: Messages, tools: Messages | None = None, for_reply: bool = True) -> str:
        if self._compiled is None:
            return "\n\n".join(message["content"] for message in messages)
        if not self._placeholder:
            return self._run(messages, tools, for_reply)
        return self._with_tags(self._run([self._content_form(it) for it in messages], tools, for_reply), messages)

    def _run(self, messages: Messages, tools: Messages | None = None, for_reply: bool = True) -> str:
        assert self._compiled
        variables = {"add_generation_prompt": for_reply, "documents": None, "tools": tools, **self._variables}
        try:
            return self._compiled.render(variables, messages=messages)
        except Exception as error:  # A template is a program, and may raise anything.
            cause = error if isinstance(error, jinja2.TemplateError) else f"{type(error).__name__}: {error}"
            raise UserError(f"The model's chat template refuses this conversation: {cause}") from None

    def _content_form(self, message: Message) -> Message:
        """A user's images go as a list, as transformers gives them. In other turns Qwen3-VL would drop those."""
        has_users_images = message["role"] == "user" and images.keys_in(message["content"])
        if not self._takes_strings or (has_users_images and self._takes_lists):
            return with_parts(message)
        return {**message, "content": images.replaced(message["content"], lambda _: self._placeholder)}

    def _shows(self, content: Any, text: str) -> bool:
        with contextlib.suppress(UserError):
            return text in self._run([{"role": "user", "content": content}])
        return False

    @functools.cached_property
    def _takes_strings(self) -> bool:
        return self._shows(SLOT, SLOT)

    @functools.cached_property
    def _takes_lists(self) -> bool:
        return self._shows([{"type": "image"}], self._placeholder)

    def _with_tags(self, text: str, messages: Messages) -> str:
        first, *later = text.split(self._placeholder)
        keys = [key for message in messages for key in images.keys_in(message["content"])]
        if len(keys) != len(later):
            raise UserError(
                f"The model's chat template shows {len(later)} of this conversation's {len(keys)} images. "
                "Put them into the user's messages."
            )
        return first + "".join(images.tag(key) + rest for key, rest in zip(keys, later, strict=True))

    def _probe(self, *messages: Message, tools: Messages | None = None, for_reply: bool = True) -> str:
        """Empty if the template refuses."""
        with contextlib.suppress(UserError):
            return self._fill(messages, tools, for_reply)
        return ""

    @functools.cached_property
    def _call_form(self) -> Callable[[Message], Message]:
        shown = (form for form in CALL_FORMS if SLOT in self._probe(turn("user"), form(_CALL), for_reply=False))
        return next(shown, calls_in_content)

    def _role_form(self, messages: Messages) -> Callable[[Messages], Messages]:
        slots = {i: f"{SLOT}{i}." for i, message in enumerate(messages) if message["role"] not in ("user", "assistant")}
        roles = tuple(message["role"] for message in messages)
        is_usual = not slots or (list(slots) == [0] and roles[0] == "system" and not self._drops_system(roles[1:]))
        if self.is_raw or is_usual:
            return list  # A template's refusal of such a chat stands.
        marked = [{**message, "content": slots.get(i, message["content"])} for i, message in enumerate(messages)]
        for form in ROLE_FORMS:
            text = self._probe(*form(marked))
            if all(slot in text for slot in slots.values()):
                return form
        self._fill(messages)  # The template's own reason comes first, if it gives one.
        lost = " and ".join(sorted({roles[i] for i in slots}))
        raise UserError(f"The model's chat template leaves out the messages with the role {lost}.")

    def _drops_system(self, later_roles: tuple[str, ...]) -> bool:
        """Mistral's template shows a system message only if the chat ends with the user's turn."""
        if later_roles not in self._system_dropped:
            text = self._probe(turn("system", SLOT), *map(turn, later_roles))
            self._system_dropped[later_roles] = bool(text) and SLOT not in text
        return self._system_dropped[later_roles]

    def ignores(self, name: str, value: Any) -> bool:
        """Whether this variable cannot have its effect. A template that opens no thought needs no switch for it."""
        if (name, value) == ("enable_thinking", False) and not self._probe(turn("user")).rstrip().endswith(THINK):
            return False
        return not re.search(rf"\b{re.escape(name)}\b", self._source)

    @functools.cached_property
    def reply_header(self) -> str:
        """What stands between a user's message and the reply, without any thought that the template begins."""
        return self._probe(turn("user", SLOT)).partition(SLOT)[2].partition(THINK)[0]

    @functools.cached_property
    def reply_gap(self) -> str:
        """The space that SmolVLM's template puts before a reply's first word, and leaves to the model to write."""
        whole = self._probe(turn("user"), turn("assistant", SLOT), for_reply=False)
        return " " * bool(self._placeholder and whole.startswith(f"{self._probe(turn('user'))} {SLOT}"))

    @functools.cached_property
    def call_example(self) -> str:
        """A tool call as the model writes it."""
        with contextlib.suppress(UserError):
            return self.written(_CALL)
        return ""

    @functools.cached_property
    def plain_examples(self) -> list[str]:
        """Chats without tool calls, in which the template takes each kind of turn. `SLOT` is each message's text."""
        user, assistant, tool = (turn(role, SLOT) for role in ("user", "assistant", "tool"))
        openings = [[], [turn("system", SLOT)], [turn("developer", SLOT)]]
        chats = [[*opening, user, assistant, user] for opening in openings]
        chats += [[user, assistant, tool, tool, assistant, user], [user, assistant, tool]]
        return [text for text in (self._probe(*chat) for chat in [[user], *chats]) if text]

    @functools.cached_property
    def examples(self) -> list[str]:
        """Those, and a chat with tools."""
        user, result = turn("user", SLOT), {**turn("tool", SLOT), "tool_call_id": _CALL_ID, "name": SLOT}
        function = {"name": SLOT, "description": SLOT, "parameters": {"type": "object", "properties": {}}}
        chat = user, self._call_form(_CALL), result, turn("assistant", SLOT), user
        with_tools = self._probe(*chat, tools=[{"type": "function", "function": function}])
        return [*self.plain_examples, *filter(None, [with_tools])]
