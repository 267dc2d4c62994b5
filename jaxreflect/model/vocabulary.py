"""Text to token ids and back, from `tokenizer.json` or a SentencePiece model."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import sentencepiece
import tokenizers
from sentencepiece import sentencepiece_model_pb2


class Vocabulary(Protocol):
    def encode(self, text: str, *, framed: bool = False) -> list[int]:
        """`framed` adds what the model expects around raw text, such as a beginning-of-text token."""

    def decode(self, ids: Sequence[int], *, special: bool = False) -> str:
        """Leaves special tokens out, unless `special`. Ids without a token are always left out."""

    def token_id(self, token: str) -> int | None: ...


class JsonVocabulary:
    def __init__(self, content: bytes) -> None:
        self._tokenizer = tokenizers.Tokenizer.from_buffer(content)
        # Some files ask for these, which would cut or pad a prompt in silence.
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()

    def encode(self, text: str, *, framed: bool = False) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=framed).ids

    def decode(self, ids: Sequence[int], *, special: bool = False) -> str:
        return self._tokenizer.decode(list(ids), skip_special_tokens=not special)

    def token_id(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token)


class SentencePieceVocabulary:
    """SentencePiece never finds special tokens in text, so they are split off first."""

    def __init__(self, content: bytes, settings: Mapping[str, Any]) -> None:
        self._pieces = pieces = sentencepiece.SentencePieceProcessor(model_proto=content)
        # As in Llama: only the very start of a text gets a leading space, unless `legacy` is set.
        later = sentencepiece_model_pb2.ModelProto.FromString(content)  # type: ignore[attr-defined]
        later.normalizer_spec.add_dummy_prefix &= bool(settings.get("legacy"))
        self._later_pieces = sentencepiece.SentencePieceProcessor(model_proto=later.SerializeToString())
        self._special = {i for i in range(len(pieces)) if pieces.is_control(i) or pieces.is_unknown(i)}
        self._whole = {i: pieces.id_to_piece(i) for i in self._special}
        for key, token in settings.get("added_tokens_decoder", {}).items():
            self._whole[int(key)] = token["content"]
            if token.get("special"):
                self._special.add(int(key))
        self._ids = {token: i for i, token in self._whole.items()}
        self._splitter = re.compile(f"({'|'.join(map(re.escape, sorted(self._ids, key=len, reverse=True)))})")
        self._before = [pieces.bos_id()] if settings.get("add_bos_token", True) and pieces.bos_id() >= 0 else []
        self._after = [pieces.eos_id()] if settings.get("add_eos_token", False) else []

    def encode(self, text: str, *, framed: bool = False) -> list[int]:
        first, *rest = self._splitter.split(text)
        ids = self._pieces.encode(first)
        for token, after in zip(rest[::2], rest[1::2], strict=True):
            ids += [self._ids[token], *self._later_pieces.encode(after)]
        return self._before + ids + self._after if framed else ids

    def decode(self, ids: Sequence[int], *, special: bool = False) -> str:
        text, run, pieces = "", [], self._pieces
        for i in ids:
            if i not in self._whole:
                run += [i] * (i < len(pieces))
            elif special or i not in self._special:
                text, run, pieces = text + pieces.decode(run) + self._whole[i], [], self._later_pieces
        return text + pieces.decode(run)

    def token_id(self, token: str) -> int | None:
        found = self._ids.get(token, self._pieces.piece_to_id(token))
        return None if found == self._pieces.unk_id() else found
