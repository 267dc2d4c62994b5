"""Tells whether a prompt is a chat that has been through the model's template already."""

import itertools
import re
from collections.abc import Set
from typing import NamedTuple

from jaxreflect.model.template import SLOT, Template
from jaxreflect.model.vocabulary import any_of

# Some templates frame their turns with text that is no single token.
FRAME_LIKE = re.compile(r"<[|\uff5c]\w+[|\uff5c]>|\[/?INST\]|<start_of_turn>")


class Rendered(NamedTuple):
    """A rendered chat, cut around the text of its last message."""

    head: str
    question: str
    tail: str  # The opening of the assistant's turn, with any words that begin the reply.


class Form:
    """A text has the template's form if its frames follow each other as in some chat that the template renders.

    That allows for another system message, date or list of tools than the template would write today.
    """

    def __init__(self, template: Template, framing: Set[str], bos: str) -> None:
        examples, header = template.examples, template.reply_header
        frames = {*framing, *FRAME_LIKE.findall("".join(examples))}
        self._frames, self._bos = re.compile(f"({any_of(frames)})"), bos
        self._writes_bos = bool(bos and examples and examples[0].startswith(bos))
        # Wherever words may stand between two frames, they may also be missing.
        self._links = {(a, b, gap) for text in examples for a, b, words in self._linked(text) for gap in (words, False)}
        self._openings = tuple(filter(None, (text.partition(SLOT)[0].removeprefix(bos).strip() for text in examples)))
        self._header = re.compile(r"\s*".join(map(re.escape, header.split())) or "(?!)")
        self._role = self._frames.split(examples[0].partition(SLOT)[0])[-1] if examples else ""

    def _linked(self, text: str) -> list[tuple[str, str, bool]]:
        """Each frame with the one before it, and whether there are words between them."""
        parts = self._frames.split(text)
        pairs = zip(itertools.pairwise(["", *parts[1::2]]), parts[::2], strict=False)
        return [(before, frame, bool(gap.strip())) for (before, frame), gap in pairs]

    def read(self, prompt: str) -> Rendered | None:
        """None unless all of `prompt` has the form, up to an open turn of the assistant. It has one BOS at most."""
        if not (self._frames.match(prompt.lstrip()) or prompt.startswith(self._openings)):
            return None
        text = bare = prompt.lstrip()
        while self._bos and bare.startswith(self._bos):
            bare = bare.removeprefix(self._bos)
        text = self._bos * (self._writes_bos or bare != text) + bare
        headers = list(self._header.finditer(text))
        if not headers or self._frames.search(text, headers[-1].end()):
            return None
        if not self._links.issuperset(self._linked(text if self._writes_bos else bare)):
            return None
        end = headers[-1].start()
        question = self._frames.split(text[:end])[-1].removeprefix(self._role)
        return Rendered(text[: end - len(question)], question, text[end:])
