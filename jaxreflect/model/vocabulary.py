"""Text to token ids and back, from `tokenizer.json` or a SentencePiece model."""

import re
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any, Protocol

import sentencepiece
import tokenizers
from sentencepiece import sentencepiece_model_pb2

# From texts that alternate with the ids of control tokens, and `framed`, to ids. No text yields a control token.
LiteralEncoder = Callable[[Sequence[str | int], bool], list[int]]


def any_of(tokens: Iterable[str]) -> str:
    """A pattern for the longest of these that matches."""
    return "|".join(map(re.escape, sorted(tokens, key=lambda token: (-len(token), token)))) or "(?!)"


class Vocabulary(Protocol):
    """
    Attributes:
      added: the ids of the tokens that are found whole in a text.
      special: the ids of those that are marked as special.
      size: one more than the highest id.
    """

    @property
    def added(self) -> Mapping[str, int]: ...

    @property
    def special(self) -> Set[int]: ...

    @property
    def size(self) -> int: ...

    def encode(self, text: str, *, framed: bool = False) -> list[int]:
        """`framed` adds what the model expects around raw text, such as a beginning-of-text token."""

    def literal(self, controls: Mapping[str, int]) -> LiteralEncoder:
        """An encoder for which these added tokens are ordinary characters."""

    def decode(self, ids: Sequence[int], *, special: bool = False) -> str:
        """Leaves special tokens out, unless `special`. Ids without a token are always left out."""

    def token_id(self, token: str) -> int | None: ...

    def piece(self, token_id: int) -> str:
        """The token as the vocabulary's file writes it."""


class JsonVocabulary:
    def __init__(self, content: bytes) -> None:
        self._tokenizer = tokenizers.Tokenizer.from_buffer(content)
        # Some files ask for these, which would cut or pad a prompt in silence.
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._added = self._tokenizer.get_added_tokens_decoder()
        self.added = {token.content: i for i, token in self._added.items()}
        self.special = {i for i, token in self._added.items() if token.special}

    @property
    def size(self) -> int:
        return max(self._tokenizer.get_vocab().values(), default=-1) + 1

    def encode(self, text: str, *, framed: bool = False) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=framed).ids

    def literal(self, controls: Mapping[str, int]) -> LiteralEncoder:
        # A copy finds the control tokens only under names that no text can know, so it too sees a chat as a whole.
        copy, secret = tokenizers.Tokenizer.from_str(self._tokenizer.to_str()), uuid.uuid4().hex
        copy.add_special_tokens([tokenizers.AddedToken(token, special=True) for token in controls])
        copy.encode_special_tokens = True
        names = {i: f"\0{secret}{i}\0" for i in controls.values()}
        strips = {i: {"lstrip": self._added[i].lstrip, "rstrip": self._added[i].rstrip} for i in names}
        copy.add_tokens([tokenizers.AddedToken(name, normalized=False, **strips[i]) for i, name in names.items()])
        real = {copy.token_to_id(name): i for i, name in names.items()}

        def encode(parts: Sequence[str | int], framed: bool) -> list[int]:
            text = "".join(part if isinstance(part, str) else names[part] for part in parts)
            found, ids = copy.encode(text, add_special_tokens=framed), []
            for i, (start, end) in zip(found.ids, found.offsets, strict=True):
                if i in names and (token := self._added[i].content) in text[start:end]:  # Its merges lead there.
                    ids += [piece.id for character in token for piece in copy.model.tokenize(character)]
                else:
                    ids.append(real.get(i, i))
            return ids

        return encode

    def decode(self, ids: Sequence[int], *, special: bool = False) -> str:
        return self._tokenizer.decode(list(ids), skip_special_tokens=not special)

    def token_id(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token)

    def piece(self, token_id: int) -> str:
        return self._tokenizer.id_to_token(token_id) or ""


class SentencePieceVocabulary:
    """SentencePiece never finds special tokens in text, so they are split off first."""

    def __init__(self, content: bytes, settings: Mapping[str, Any]) -> None:
        self._content, self._is_legacy = content, bool(settings.get("legacy"))
        self._pieces = pieces = sentencepiece.SentencePieceProcessor(model_proto=content)
        self._later_pieces = self._variant(is_later=True)
        self.special = {i for i in range(len(pieces)) if pieces.is_control(i) or pieces.is_unknown(i)}
        self._whole = {i: pieces.id_to_piece(i) for i in self.special}
        for key, token in settings.get("added_tokens_decoder", {}).items():
            self._whole[int(key)] = token["content"]
            if token.get("special"):
                self.special.add(int(key))
        self._ids = {token: i for i, token in self._whole.items()}
        self._splitter = re.compile(f"({any_of(self._ids)})")
        self._before = [pieces.bos_id()] if settings.get("add_bos_token", True) and pieces.bos_id() >= 0 else []
        self._after = [pieces.eos_id()] if settings.get("add_eos_token", False) else []
        self.size = max(len(pieces) - 1, *self._whole) + 1
        listed = enumerate(self._model().pieces)
        self.added = {piece.piece: i for i, piece in listed if piece.type == piece.USER_DEFINED} | self._ids

    def _model(self) -> Any:
        return sentencepiece_model_pb2.ModelProto.FromString(self._content)  # type: ignore[attr-defined]

    def _variant(self, *, is_later: bool, hidden: Iterable[int] = ()) -> sentencepiece.SentencePieceProcessor:
        """One that never yields the `hidden` pieces."""
        model = self._model()
        # As in Llama: only the very start of a text gets a leading space, unless `legacy` is set.
        model.normalizer_spec.add_dummy_prefix &= self._is_legacy or not is_later
        for piece in (model.pieces[i] for i in hidden if i < len(model.pieces)):
            piece.type = piece.UNKNOWN if piece.type == piece.UNKNOWN else piece.CONTROL
        return sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())

    def _split(self, splitter: re.Pattern[str], text: str) -> list[str | int]:
        return [self._ids[part] if index % 2 else part for index, part in enumerate(splitter.split(text))]

    def _encode(self, parts: Sequence[str | int], first: Any, later: Any, framed: bool) -> list[int]:
        ids = first.encode(parts[0])
        for part in parts[1:]:
            ids += later.encode(part) if isinstance(part, str) else [part]
        return self._before + ids + self._after if framed else ids

    def encode(self, text: str, *, framed: bool = False) -> list[int]:
        return self._encode(self._split(self._splitter, text), self._pieces, self._later_pieces, framed)

    def literal(self, controls: Mapping[str, int]) -> LiteralEncoder:
        first, later = (self._variant(is_later=is_later, hidden=controls.values()) for is_later in (False, True))
        splitter = re.compile(f"({any_of(self._ids.keys() - controls.keys())})")

        def encode(parts: Sequence[str | int], framed: bool) -> list[int]:
            split = (self._split(splitter, part) if isinstance(part, str) else [part] for part in parts)
            return self._encode([piece for part in split for piece in part], first, later, framed)

        return encode

    def decode(self, ids: Sequence[int], *, special: bool = False) -> str:
        text, run, pieces = "", [], self._pieces
        for i in ids:
            if i not in self._whole:
                run += [i] * (i < len(pieces))
            elif special or i not in self.special:
                text, run, pieces = text + pieces.decode(run) + self._whole[i], [], self._later_pieces
        return text + pieces.decode(run)

    def token_id(self, token: str) -> int | None:
        found = self._ids.get(token, self._pieces.piece_to_id(token))
        return None if found == self._pieces.unk_id() else found

    def piece(self, token_id: int) -> str:
        return self._whole.get(token_id) or self._pieces.id_to_piece(token_id)
