"""Spans of a response: how it is cut into segments, and how spans become a token mask."""

import bisect
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxreflect.model.tokenizer import Tokenizer
from jaxreflect.rollout import Episode, Sample, Tokens, episodes
from jaxreflect.tasks.problem import Mark

_SENTENCE_END = re.compile(r"[.!?]$")


class Span(NamedTuple):
    """The tokens `start:end` of a response, and the kind of step or mistake that they are."""

    start: int
    end: int
    label: str = ""


def segments(tokenizer: Tokenizer, tokens: Tokens) -> list[Span]:
    """Cuts a response after each line and sentence. The cuts fall between sampled tokens."""
    pieces = [tokenizer.decode([token]) for token in tokens]
    last_word = max((index for index, piece in enumerate(pieces) if piece.strip()), default=0)
    found, start, has_text = [], 0, False
    for index, piece in enumerate(pieces[:last_word]):
        has_text = has_text or bool(piece.strip())
        # Decoded as a pair, because a SentencePiece token on its own loses its leading space.
        following = tokenizer.decode(tokens[index : index + 2])[len(piece) :]
        if has_text and ("\n" in piece or (_SENTENCE_END.search(piece) and following.startswith(" "))):
            found.append(Span(start, index + 1))
            start, has_text = index + 1, False
    return [*found, Span(start, len(tokens))]


def step_ends(tokenizer: Tokenizer, sample: Sample, most: int) -> list[int]:
    """Where each turn of an episode or each segment of a reply ends. Beyond `most` of them, neighbours are joined."""
    cut = episodes.spans(sample.turns) if isinstance(sample, Episode) else segments(tokenizer, sample.tokens)
    return [int(part[-1]) for part in np.array_split([span[1] for span in cut], most) if len(part)]


def marked_tokens(tokenizer: Tokenizer, tokens: Tokens, mark: Mark) -> Span:
    """The tokens that hold any of the marked characters of a sample's text."""

    def end_of(index: int) -> int:
        return len(tokenizer.decode(tokens[: index + 1], special=True))

    indices = range(len(tokens))
    first, last = (bisect.bisect_right(indices, place, key=end_of) for place in (mark.start, mark.end - 1))
    return Span(first, min(last + 1, len(tokens)), mark.label)


def matches(tokenizer: Tokenizer, sample: Sample, pattern: str) -> list[Span]:
    """The tokens of each match in the sample's text."""
    marks = (Mark(*found.span(), "") for found in re.finditer(pattern, sample.text) if found[0])
    return [marked_tokens(tokenizer, sample.tokens, mark) for mark in marks]


def span_mask(spans: Sequence[Span], length: int, coverage: float = 1.0) -> np.ndarray:
    """`[T]`: the spans in their order, until `floor(coverage * length)` tokens are marked."""
    marked = dict.fromkeys(t for span in spans for t in range(max(span.start, 0), min(span.end, length)))
    mask = np.zeros(length, bool)
    mask[list(marked)[: math.floor(coverage * length + 1e-9)]] = True
    return mask
