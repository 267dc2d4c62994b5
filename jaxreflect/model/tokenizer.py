"""Conversations to token ids, through the model's own chat template. What a message says stays text."""

import contextlib
import functools
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from jaxreflect import images
from jaxreflect.errors import UserError
from jaxreflect.model import image_tokens
from jaxreflect.model.controls import Controls, unmarked
from jaxreflect.model.messages import END_THINK, THINK, Message, split_thought, with_decoded_calls
from jaxreflect.model.messages import Messages as Messages
from jaxreflect.model.rendered import FRAME_LIKE, Form, Rendered
from jaxreflect.model.template import SLOT, Template, turn
from jaxreflect.model.vision.config import Vision
from jaxreflect.model.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

Tokens = tuple[int, ...]


class _Started(Tokens):
    """A context that ends with the first words of the reply. It passes through a method as any other does."""

    words: str


def started_words(context: Tokens) -> str:
    """The words of the reply that stand in its context already."""
    return context.words if isinstance(context, _Started) else ""


def _is_open(text: str) -> bool:
    return text.rfind(THINK) > text.rfind(END_THINK)


class Tokenizer:
    """A vocabulary with its chat template and stop tokens.

    Without a template, or without `chat`, a conversation is raw text: its messages' contents, between blank lines.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        stop_ids: Sequence[int],
        template: str | None,
        variables: Mapping[str, Any],
        chat: bool = True,
        vision: Vision | None = None,
    ) -> None:
        self.vocabulary, self.vision = vocabulary, vision
        placeholder = image_tokens.placeholder(vision) if vision else ""
        self.stop_ids: Tokens = tuple(stop_ids)
        # Raw text has the control tokens of the model's template too, and may be a chat that it rendered.
        self._template = self._model_template = Template(template if chat else None, variables, placeholder)
        if not chat:
            with contextlib.suppress(UserError):
                self._model_template = Template(template, variables, placeholder)
        self._bos, self._warned = str(variables.get("bos_token") or ""), set[str]()
        self._given, self._variants = (template, variables, chat), dict[str, Tokenizer]()

    def with_options(self, options: Mapping[str, Any]) -> "Tokenizer":
        """One whose template gets these variables too."""
        if options and repr(options) not in self._variants:
            template, variables, chat = self._given
            variant = Tokenizer(self.vocabulary, self.stop_ids, template, {**variables, **options}, chat, self.vision)
            variant.warn_of_ignored(options)
            self._variants[repr(options)] = variant
        return self._variants.get(repr(options), self)

    def warn_of_ignored(self, options: Mapping[str, Any]) -> None:
        for name, value in options.items():
            if self._template.ignores(name, value):
                logger.warning(
                    "%s=%r does nothing, since the model is prompted with no template that reads it", name, value
                )

    @property
    def is_raw(self) -> bool:
        return self._template.is_raw

    @functools.cached_property
    def _controls(self) -> Controls:
        return Controls(self.vocabulary, self._model_template, self.stop_ids)

    @functools.cached_property
    def _form(self) -> Form:
        return Form(self._model_template, self._controls.framing, self._bos)

    @functools.cached_property
    def _framing_ids(self) -> frozenset[int]:
        return frozenset(self._controls.ids[token] for token in self._controls.framing)

    def highest_id(self) -> int:
        """Of all that a prompt or a target can hold. Gemma 3 has an unused special token beyond its embedding."""
        examples = self._template.examples if not self._template.is_raw else [""]
        written = (i for text in examples for i in self.vocabulary.encode(text, framed=self._template.is_raw))
        ordinary = next(i for i in reversed(range(-1, self.vocabulary.size)) if i not in self._framing_ids)
        return max(ordinary, *written, *self.stop_ids)

    def decode(self, ids: Sequence[int], *, special: bool = False) -> str:
        """The text of `ids`. Special tokens and stop tokens are left out, unless `special`."""
        kept = [int(i) for i in ids if special or i not in self.stop_ids]
        if min(kept, default=0) >= 0:
            return self.vocabulary.decode(kept, special=special)
        spelled = functools.partial(image_tokens.with_tags, functools.partial(self.vocabulary.decode, special=special))
        text = spelled(kept)
        for tag in map(images.tag, dict.fromkeys(images.keys_in(text)) if self.vision else ()):
            text = text.replace(spelled(self._encode(tag)), tag)  # An image's tiles and frames are one tag.
        return text

    def _encode(self, text: str, *, framed: bool = False) -> Tokens:
        """The ids of a context's text, which may hold images and the marks of `Controls`."""
        encode = functools.partial(self._controls.encode, framed=framed)
        if not images.keys_in(text):
            return encode(text)
        if not self.vision:
            raise UserError(
                "The prompt has an image, but this model takes only text. Choose one with a vision tower. To train on "
                "the text alone, set data.columns.images=None."
            )
        if (filler := self._controls.ids.get(token := image_tokens.filler(self.vision))) is None:
            raise UserError(f"The model's tokenizer lacks the special token {token}, so it cannot show an image.")
        return image_tokens.encode(self.vision, filler, encode, text)

    def whole_reply(self, context: Tokens, ids: Sequence[int]) -> str:
        """The text of a reply without the tokens that frame turns, from any `<think>` or words in its `context` on."""
        kept = [i for i in ids if i not in self._framing_ids and i not in self.stop_ids]
        opening = THINK * self.begins_in_thought(context)
        return opening + started_words(context) + self.continuation(context, kept)

    def continuation(self, context: Tokens, ids: Sequence[int]) -> str:
        """The text of a reply's `ids`, with special tokens."""
        if not started_words(context):
            return self.decode(ids, special=True)
        before = self.decode(context[-8:], special=True)  # SentencePiece drops a text's first space.
        return self.decode((*context[-8:], *ids), special=True)[len(before) :]

    def ends_in_thought(self, context: Tokens) -> bool:
        """Whether the assistant's turn has opened a `<think>` and not closed it. One in a question does not count."""
        last = next((i for i in reversed(range(len(context))) if context[i] in self._framing_ids), None)
        if last is not None and context[last] == self._last_header_id:
            return _is_open(self.decode(context[last:], special=True))
        return _is_open(started_words(context)) or self.decode(context[-16:], special=True).rstrip().endswith(THINK)

    def begins_in_thought(self, context: Tokens) -> bool:
        """Whether the reply, with its started words, has to close a `<think>` that is no part of it."""
        return THINK not in started_words(context) and self.ends_in_thought(context)

    @functools.cached_property
    def _last_header_id(self) -> int | None:
        header = self.vocabulary.encode(self._model_template.reply_header)
        return next((i for i in reversed(header) if i in self._framing_ids), None)

    def render(self, messages: Messages, tools: Messages = ()) -> str:
        """The text of a conversation, up to where the assistant's reply begins."""
        return unmarked(self._template.render(self._quoted(messages), self._controls.quote(tools)))

    def chat(self, messages: Messages, tools: Messages = (), started: str = "") -> Tokens:
        """The context in which the assistant replies to `messages`, with `tools` to call and after `started`."""
        text = self._template.continued(self._quoted(messages), self._controls.quote(tools), self._said(started))
        # A template writes its own beginning-of-text token.
        return self._context(self._encode(text, framed=self._template.is_raw), text, started)

    def whole_chat(self, messages: Messages, reply: str, tools: Messages = ()) -> Tokens:
        """A conversation that is over after `reply`, as a reward model reads it. Raw text ends with a stop token."""
        if self.is_raw:
            return self.chat(messages, tools) + self.reply(reply)
        turns = self._quoted([*messages, turn("assistant", reply)])
        return self._encode(self._template.render(turns, self._controls.quote(tools), for_reply=False))

    def _context(self, ids: Tokens, text: str, started: str) -> Tokens:
        if not started:
            return ids
        context = _Started(ids)
        context.words = started if text[-1:].isspace() else started.rstrip()
        return context

    def _quoted(self, messages: Messages) -> Messages:
        return [self._controls.quote(with_decoded_calls(it), self._controls.kept_by(it["role"])) for it in messages]

    def _said(self, text: str) -> str:
        """Quotes the assistant's own text."""
        return self._controls.quote(text, self._controls.kept_by("assistant"))

    def read_rendered(self, prompt: str) -> Rendered | None:
        """A data set's plain prompt as the chat that it is, if it wholly has the form of the model's template.

        Raw text may have a form of its own, and says so by beginning with a control token.
        """
        found = self._form.read(prompt)
        if not found and self._template.is_raw and prompt.startswith(tuple(self._controls.framing)):
            return Rendered(prompt, "", "")
        if not found and (self._said(prompt) != prompt or FRAME_LIKE.match(prompt)):
            self._warn(
                prompt,
                "A prompt spells special tokens, but is not a chat as this model's template renders it",
                "Give a chat as a list of messages. With model.chat=False, a prompt that begins with a special token "
                "is used as it is",
            )
        return found

    def warn_if_rendered(self, content: str) -> None:
        if self._form.read(content):
            advice = "To use it as it is, give it as a plain prompt, or as the only message with model.chat=False"
            self._warn(content, "A message holds a rendered chat", advice)

    def warn_if_ended(self, reference: str) -> None:
        if self.without_ending(reference) != reference:
            advice = "Remove that token, since the end of the turn is added to every reference"
            self._warn(reference[-80:], "A reference ends with a stop token, but its prompt is not rendered", advice)

    def _warn(self, text: str, fault: str, advice: str) -> None:
        if fault not in self._warned:
            logger.warning("%s, so its special tokens are read as text: %r. %s", fault, text[:80], advice)
        self._warned.add(fault)

    def rendered_chat(self, chat: Rendered, messages: Messages = (), started: str = "") -> Tokens:
        """The context of a rendered chat. Any `messages` take the place of its last one, and stay text."""
        head, middle, tail = (self._controls.quote(part, self._controls.ids.keys()) for part in chat)
        if messages and not chat.tail:
            middle = self._template.render(self._quoted(messages))
        elif messages:
            first, *later = self._quoted(messages)
            template = self._model_template
            whole = template.render([{**first, "content": SLOT + first["content"]}, *later], for_reply=True)
            middle = whole.partition(SLOT)[2].rpartition(template.reply_header.strip())[0]
        text = head + middle + tail + self._said(started)
        lacks_bos = self._template.is_raw and not (self._bos and text.startswith(self._bos))
        return self._context(self._encode(text, framed=lacks_bos), text, started)

    def words(self, text: str) -> Tokens:
        """`text` as the model would write it within its turn."""
        return self._controls.encode(self._said(text))

    def reply(self, text: str) -> Tokens:
        """Those, with the token that ends the turn."""
        return (*self.words(self._with_gap(text)), self._ending)

    def _with_gap(self, text: str) -> str:
        return text if text.startswith(" ") else self._template.reply_gap + text

    @functools.cached_property
    def _ending(self) -> int:
        closing = self._controls.encode(self._after_reply(""))[:2]
        return next((i for i in closing if i in self.stop_ids), self.stop_ids[0])

    def without_ending(self, text: str) -> str:
        """A reply that was rendered with its chat, without the token that ends its turn."""
        endings = (self.decode([i], special=True) for i in self.stop_ids if i in self._framing_ids)
        return next((text.rstrip().removesuffix(end) for end in endings if text.rstrip().endswith(end)), text)

    def target(self, context: Tokens, message: Message) -> Tokens:
        """An assistant's `message`, as the model would write it after `context` and end its turn.

        What the context has written of it is left out, and a thought that the context has opened is closed.
        """
        [message] = self._quoted([message])
        if images.keys_in(message["content"]):
            raise UserError("A reply to imitate has an image, which no model can write. Remove it.")
        thought, rest = split_thought(message)
        if "tool_calls" in message:
            said = {key: value for key, value in message.items() if key != "reasoning_content"}
            rest = self._template.written(said | {"content": rest})
        started = self._said(started_words(context))
        text = (thought + rest).removeprefix(started)
        if self.ends_in_thought(context):
            text = re.sub(rf"\A\s*{THINK}\n?", "", text)
            text = text if END_THINK in text else f"\n{END_THINK}\n\n{text}"
        ids = self._after(started, text if started else self._with_gap(text))
        if "tool_calls" in message:  # The template has closed this turn, perhaps with a token that is only for calls.
            end = next((index for index, i in enumerate(ids) if i in self.stop_ids), None)
            if end is not None:
                return ids[: end + 1]
        return (*ids, self._ending)

    def _after(self, started: str, text: str) -> Tokens:
        """SentencePiece puts a space before a text's first word, which a continuation must not get."""
        if not started:
            return self._controls.encode(text)
        line, ids = self._controls.encode("\0"), self._controls.encode("\0" + text)
        return ids[len(line) :] if ids[: len(line)] == line else self._controls.encode(text)

    def next_turn(self, context: Tokens, reply: Tokens, message: str, role: str = "user", started: str = "") -> Tokens:
        """The context for the turn after `reply` and a new message. The sampled ids are kept."""
        if reply and reply[-1] in self.stop_ids:
            reply = reply[:-1]  # The template closes the turn, as it does for a reply that was cut off.
        text = self._after_reply(message, role, started)
        return self._context(context + reply + self._encode(text), text, started)

    def _after_reply(self, message: str, role: str = "user", started: str = "") -> str:
        turns = [turn("user"), turn("assistant", SLOT), *self._quoted([turn(role, message)])]
        return self._template.continued(turns, (), self._said(started)).partition(SLOT)[2]
