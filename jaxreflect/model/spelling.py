"""The bytes that each token adds to a text."""

import re

from jaxreflect.model.vocabulary import Vocabulary

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")  # SentencePiece's, for characters that it has no piece for.
# Byte-level BPE writes a visible byte as itself, and the others as the characters from 256 on.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
_BYTES = {chr(byte): byte for byte in _VISIBLE} | {chr(256 + index): byte for index, byte in enumerate(_HIDDEN)}


def spellings(vocabulary: Vocabulary, size: int, *, ascii_only: bool = False) -> list[bytes]:
    """Of the ids below `size`, in UTF-8. With `ascii_only`, a part of a character is spelled as U+FFFD."""
    word = vocabulary.encode("a")  # SentencePiece drops a text's first space, so each token is decoded after a word.
    skipped = len(vocabulary.decode(word, special=True))
    texts = (vocabulary.decode([*word, token], special=True)[skipped:] for token in range(size))
    return [
        text.encode() if ascii_only or "\ufffd" not in text else _bytes_of(vocabulary.piece(token), text)
        for token, text in enumerate(texts)
    ]


def _bytes_of(piece: str, text: str) -> bytes:
    """For a token that may hold only a part of a character, which decoding has lost."""
    if byte := _BYTE_TOKEN.fullmatch(piece):
        return bytes.fromhex(byte[1])
    return bytes(map(_BYTES.__getitem__, piece)) if _BYTES.keys() >= set(piece) else text.encode()
