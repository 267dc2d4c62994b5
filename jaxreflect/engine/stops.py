"""Stop strings, as an automaton over tokens that the decoding loop runs on the devices.

It reads the bytes of a reply, so it does not matter how the tokens divide a string, or even a character. A state is
the longest end of the reply that begins some stop string.
"""

import dataclasses
import functools
import logging
import re
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxreflect.errors import UserError
from jaxreflect.model.spelling import spellings
from jaxreflect.model.tokenizer import Tokens
from jaxreflect.model.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_MOST_BYTES = 1000  # Building the automaton takes an entry for each of them and each token.
_MISTYPED = re.compile(r"\\n(?![a-z])|>['\"]?,\s*['\"]?<")  # A line break left as \n, or two tags given as one.


def checked(stop: str | Sequence[str]) -> tuple[str, ...]:
    """One stop string or several, as a tuple."""
    strings = (stop,) if isinstance(stop, str) else tuple(stop)
    if "" in strings:
        raise UserError("rollout.stop holds an empty string, which would end every reply at once. Remove it.")
    if (size := len("".join(strings).encode(errors="replace"))) > _MOST_BYTES:
        raise UserError(f"rollout.stop has {size:,} bytes in all, and may have {_MOST_BYTES:,}. Shorten its strings.")
    return strings


@dataclasses.dataclass(frozen=True)
class StopStrings:
    """It is hashable, since a decoding program is compiled for it."""

    strings: tuple[str, ...]
    vocabulary: Vocabulary = dataclasses.field(repr=False)
    size: int  # Of the model's output, which may have more rows than the vocabulary has tokens.

    @functools.cached_property
    def _stops(self) -> tuple[bytes, ...]:
        return tuple(string.encode(errors="replace") for string in self.strings)

    @functools.cached_property
    def _spellings(self) -> list[bytes]:
        return spellings(self.vocabulary, self.size, ascii_only="".join(self.strings).isascii())

    @functools.cached_property
    def _states(self) -> dict[bytes, int]:
        beginnings = dict.fromkeys(stop[:length] for stop in self._stops for length in range(len(stop)))
        return {beginning: state for state, beginning in enumerate(beginnings)}

    def _state_after(self, text: bytes) -> int:
        return next(self._states[text[start:]] for start in range(len(text) + 1) if text[start:] in self._states)

    def _tail(self, tokens: Tokens) -> bytes:
        """As many of the last bytes as can belong to a stop string that is not complete yet."""
        tail, wanted = b"", max(map(len, self._stops)) - 1
        for token in reversed(tokens):
            if len(tail) >= wanted:
                break
            tail = self._spellings[token] + tail
        return tail[max(len(tail) - wanted, 0) :]

    def state(self, tokens: Tokens) -> int:
        """The automaton's state after these tokens of a reply."""
        return self._state_after(self._tail(tokens))

    def overhang(self, tokens: Tokens) -> str | None:
        """What the last token holds after the first stop string that it completes. None if it completes none."""
        before = self._tail(tokens[:-1])
        text = before + self._spellings[tokens[-1]]
        places = ((text.find(stop, max(len(before) - len(stop) + 1, 0)), stop) for stop in self._stops)
        ends = [start + len(stop) for start, stop in places if start >= 0]
        return text[min(ends) :].decode(errors="replace") if ends else None

    @functools.cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        """Each token's kind, and by kind and state a move: twice the next state, plus 1 if a string was completed."""
        by_byte = np.zeros((256, len(self._states)), np.int16)
        for byte in set(b"".join(self._stops)):
            texts = [beginning + bytes([byte]) for beginning in self._states]
            by_byte[byte] = [2 * self._state_after(text) + text.endswith(self._stops) for text in texts]

        # Tokens that move every state alike are of one kind, and there are few kinds.
        moves = [2 * np.arange(len(self._states), dtype=np.int16)]
        kind_of_moves = {moves[0].tobytes(): 0}

        @functools.cache
        def extended(kind: int, byte: int) -> int:
            longer = by_byte[byte, moves[kind] >> 1] | (moves[kind] & 1)
            if kind_of_moves.setdefault(longer.tobytes(), len(moves)) == len(moves):
                moves.append(longer)
            return kind_of_moves[longer.tobytes()]

        kinds = [functools.reduce(extended, spelling, 0) for spelling in self._spellings]
        return np.array(kinds, np.int32), np.array(moves, np.int32)

    def advance(self, states: jax.Array, tokens: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The states after one more token each, and whether it completed a stop string."""
        kinds, moves = map(jnp.asarray, self._tables)
        move = moves[kinds[tokens], states]
        return move >> 1, move & 1 == 1


@functools.lru_cache(maxsize=8)
def stop_strings(strings: tuple[str, ...], vocabulary: Vocabulary, size: int) -> StopStrings:
    """It reads the whole vocabulary, so it is kept for later calls."""
    for string in filter(_MISTYPED.search, strings):
        logger.warning(
            "The stop string %s is one string, matched exactly as typed. For several strings or a line break, write "
            """a list: --config.rollout.stop='["</search>", "\\nObservation:"]'""",
            string,
        )
    return StopStrings(strings, vocabulary, size)
