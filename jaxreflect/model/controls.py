"""Keeps the control tokens that a text spells apart from those that a chat template writes.

Before the template sees a text, each control token in it is broken by a mark. The rendered chat is then tokenised
as a whole, without the marks, and only the unbroken tokens become control tokens.
"""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from jaxreflect.model.messages import END_THINK, THINK
from jaxreflect.model.template import SLOT, Template
from jaxreflect.model.vocabulary import LiteralEncoder, Vocabulary, any_of

_MARK = "JAXREFLECTTEXT"  # Letters pass through a template's filters, such as `tojson`, unchanged.
_BRACKETED = re.compile(r"\s*[<\[].+[>\]]\s*")  # Line breaks and words are added tokens in some vocabularies.
_MARKUP = frozenset({THINK, END_THINK, "<tool_call>", "</tool_call>", "<|python_tag|>"})
_RESULT_TAGS = frozenset({"<tool_response>", "</tool_response>"})


def unmarked(text: str) -> str:
    return text.replace(_MARK, "")


class Controls:
    """The special tokens, and any other added token that ends a reply or with which the template frames a turn.

    Attributes:
      ids: of each control token, by its text.
      markup: the tags for thinking and tool calls, which an assistant writes within its turn.
      framing: the control tokens that are not markup.
      mentionable: the tags around a tool's result, unless they are special. Data sets write them into other turns.
    """

    def __init__(self, vocabulary: Vocabulary, template: Template, stop_ids: Sequence[int]) -> None:
        self._vocabulary, added = vocabulary, vocabulary.added
        tags = {token for token in added if _BRACKETED.fullmatch(token)}

        def written_in(texts: Iterable[str]) -> set[str]:
            whole = "\n".join(texts)
            return {token for token in tags if token in whole}

        stops = {token for token in tags if added[token] in stop_ids}
        self.markup = (_MARKUP | (written_in([template.call_example]) - written_in(template.plain_examples))) - stops
        special = {token for token, i in added.items() if i in vocabulary.special and len(token) > 1}
        tokens = special | stops | (written_in(template.examples) - self.markup)
        self.ids = {token: added[token] for token in tokens}
        self.mentionable = _RESULT_TAGS - special - stops
        self.framing = tokens - self.markup - self.mentionable
        self._tokens = re.compile(f"({any_of(tokens)})")
        self._spelled = re.compile(any_of({*tokens, _MARK, SLOT}))
        self._beginnings = re.compile(f"(?=({self._spelled.pattern})).", re.DOTALL)  # Tokens may overlap.

    def quote(self, value: Any, kept: Set[str] = frozenset()) -> Any:
        """`value` with the control tokens marked in every text that it holds, except those in `kept`."""
        if isinstance(value, Mapping):
            return {self.quote(key, kept): self.quote(item, kept) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.quote(item, kept) for item in value]
        if not isinstance(value, str) or not self._spelled.search(value):
            return value
        return self._beginnings.sub(lambda first: first[0] + _MARK * (first[1] not in kept), value)

    def kept_by(self, role: str) -> Set[str]:
        """The tokens that a message of this role may hold."""
        if role == "assistant":
            return self.markup | self.mentionable
        return frozenset() if role in ("tool", "ipython") else self.mentionable

    def encode(self, text: str, *, framed: bool = False) -> tuple[int, ...]:
        """The ids of a text that may hold marks."""
        if _MARK not in text:
            return tuple(self._vocabulary.encode(text, framed=framed))
        parts = [self.ids[part] if i % 2 else unmarked(part) for i, part in enumerate(self._tokens.split(text))]
        return tuple(self._literal(parts, framed))

    @functools.cached_property
    def _literal(self) -> LiteralEncoder:
        """It is a second copy of the vocabulary, which most runs never need."""
        return self._vocabulary.literal(self.ids)
