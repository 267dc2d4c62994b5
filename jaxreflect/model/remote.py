"""Stand-in tokens for a model behind an endpoint, whose vocabulary is unknown.

Each token is a number that spells up to seven bytes. A context therefore still says which chat it is, and everything
that builds prompts, turns and episodes from tokens works unchanged.
"""

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.model.messages import END_THINK, Message, Messages, with_calls_from_text
from jaxreflect.model.rendered import FRAME_LIKE
from jaxreflect.model.tokenizer import Tokenizer, Tokens
from jaxreflect.model.vocabulary import LiteralEncoder, any_of

PREFIX = "endpoint:"  # Begins the name of such a model.

_TURN, _END = 2, 3
_CONTROLS = {"<|turn|>": _TURN, "<|end|>": _END}
_SPELLED = {number: text.encode() for text, number in _CONTROLS.items()}
_USUAL_BYTES, _MOST_BYTES = 4, 7  # Of a token. The first estimates a prompt's length, and the second fits an int64.
_TEMPLATE = """{% if tools %}<|turn|>tools
{{ tools | tojson }}<|end|>{% endif %}{% for message in messages %}<|turn|>{{ message.role }}
{{ message.content }}{% for call in message.tool_calls or [] %}<tool_call>
{{ {"name": call.function.name, "arguments": call.function.arguments} | tojson }}
</tool_call>
{% endfor %}<|end|>{% endfor %}{% if add_generation_prompt %}<|turn|>assistant
{% endif %}"""


def is_remote(name: str | None) -> bool:
    return bool(name and name.startswith(PREFIX))


def _spelling(text: str, count: int = 0) -> list[int]:
    """`text` as `count` tokens, or as more if it does not fit. Tokens beyond its length spell nothing."""
    data = text.encode(errors="replace")
    count = max(count, -(-len(data) // (_MOST_BYTES if count else _USUAL_BYTES)))
    cuts = [len(data) * place // max(count, 1) for place in range(count + 1)]
    return [int.from_bytes(b"\1" + data[start:end]) for start, end in itertools.pairwise(cuts)]


def _spelled(token: int) -> bytes:
    return _SPELLED.get(token) or token.to_bytes(8).lstrip(b"\0")[1:]


class _Vocabulary:
    added, special, size = _CONTROLS, frozenset(_SPELLED), 2**57

    def encode(self, text: str, *, framed: bool = False) -> list[int]:
        parts = re.split(f"({any_of(_CONTROLS)})", text)
        return self.literal(_CONTROLS)([_CONTROLS.get(part, part) for part in parts], framed)

    def literal(self, controls: Mapping[str, int]) -> LiteralEncoder:
        return lambda parts, _: [i for part in parts for i in (_spelling(part) if isinstance(part, str) else [part])]

    def decode(self, ids: Sequence[int], *, special: bool = False) -> str:
        return b"".join(_spelled(i) for i in ids if special or i not in _SPELLED).decode(errors="replace")

    def token_id(self, token: str) -> int | None:
        return _CONTROLS.get(token)

    def piece(self, token_id: int) -> str:
        return self.decode([token_id], special=True)


class RemoteTokenizer(Tokenizer):
    """
    Attributes:
      options: variables for the server's chat template.
    """

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        super().__init__(_Vocabulary(), [_END], _TEMPLATE, {})
        self.options = dict(options or {})

    def with_options(self, options: Mapping[str, Any]) -> "RemoteTokenizer":
        return RemoteTokenizer({**self.options, **options}) if options else self

    def _context(self, ids: Tokens, text: str, started: str) -> Tokens:
        if started:
            raise UserError(
                "The prompt ends with the first words of the reply, which a model behind an endpoint cannot be made "
                "to continue. Remove that last message, or use a local model."
            )
        return ids

    def written(self, text: str, count: int, stopped: bool) -> Tokens:
        """A reply's tokens, as many as the server has counted."""
        return tuple(_spelling(text, max(count - stopped, 0)) + [_END] * stopped or _spelling("", 1))

    def request(self, context: Tokens) -> tuple[list[Message], list[Message]]:
        """The messages and the tools of a context, in OpenAI's form."""
        runs = (list(run) for is_text, run in itertools.groupby(context, lambda i: i not in _SPELLED) if is_text)
        *turns, opened = (self.decode(run).partition("\n")[::2] for run in runs)
        if opened != ("assistant", ""):
            raise UserError("This method continues a reply that was begun, which a model behind an endpoint cannot do.")
        tools: list[Message] = next((json.loads(text) for role, text in turns if role == "tools"), [])
        messages = [{"role": role, "content": _defused(text)} for role, text in turns if role != "tools"]
        return _with_calls(messages), tools


def _defused(text: str) -> str:
    """A server reads its model's control tokens in any message. A zero-width space keeps the usual ones text."""
    tokens = rf"{FRAME_LIKE.pattern}|<end_of_turn>|<[|\uff5c][\w\u2581]+[|\uff5c]>"
    return re.sub(tokens, lambda token: f"{token[0][0]}\u200b{token[0][1:]}", text)


def _with_calls(messages: Messages) -> list[Message]:
    """Servers insist that each call has an id, and is answered by one message of the role tool."""
    chat: list[Message] = []
    for role, run in itertools.groupby(messages, lambda message: message["role"]):
        texts = [message["content"] for message in run]
        if role == "assistant":  # As in most chat templates, an earlier turn is shown without its thinking.
            chat += ({"role": role, "content": text.rpartition(END_THINK)[2].lstrip("\n")} for text in texts)
        elif role != "tool":
            chat += ({"role": role, "content": text} for text in texts)
        elif chat and (calls := (calling := with_calls_from_text(chat[-1])).get("tool_calls")):
            ids = [f"c{len(chat):04}{place:04}" for place in range(len(calls))]  # Mistral wants nine characters.
            chat[-1] = {**calling, "tool_calls": [*map(_as_sent, calls, ids)]}
            results = [*texts[: len(ids) - 1], "\n".join(texts[len(ids) - 1 :])]
            answered = itertools.zip_longest(ids, filter(None, results), fillvalue="(No further output.)")
            chat += ({"role": role, "tool_call_id": name, "content": result} for name, result in answered)
        else:
            chat.append({"role": "user", "content": "\n".join(texts)})
    return chat


def _as_sent(call: Message, name: str) -> Message:
    arguments = call["function"]["arguments"]
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {"id": name, "type": "function", "function": {"name": call["function"]["name"], "arguments": text}}
