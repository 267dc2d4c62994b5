"""Written rows: a chat that is put together from sampled, stored or pasted replies, of which some are imitated."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxreflect.engine.terms import Term
from jaxreflect.methods.base import Load
from jaxreflect.methods.parts.terms import Likelihood
from jaxreflect.rollout import Actor, Row, Tokens, Turn

WRITTEN = "written"  # The default role of these rows, and the name of their term.


class Piece(NamedTuple):
    """One of the assistant's turns.

    Attributes:
      reply: its text, or its token ids with the one that ends the turn.
      trained: whether it gets a loss.
      then: the message between it and the next piece.
      role: that message's.
    """

    reply: str | Tokens
    trained: bool = True
    then: str = ""
    role: str = "user"


def of_turns(turns: Sequence[Turn], trained: bool = True) -> list[Piece]:
    """Each with the observation that followed it."""
    roles = [turn.position.role for turn in (*turns[1:], *turns[-1:])]
    return [Piece(turn.tokens, trained, turn.outcome, role) for turn, role in zip(turns, roles, strict=True)]


def written_row(actor: Actor, context: Tokens, pieces: Sequence[Piece], **fields: Any) -> Row:
    """The pieces after `context` as one row, whose mask has the trained ones. Beyond the window it is only logged.

    No policy sampled it as it stands, so a policy loss on it starts from the ratio 1.
    """
    chat, trained = context, list[tuple[int, Tokens]]()
    for place, (reply, is_trained, then, role) in enumerate(pieces, 1):
        tokens = actor.tokenizer.reply(reply) if isinstance(reply, str) else tuple(reply)
        trained += [(len(chat), tokens)] * is_trained
        chat = (*chat, *tokens) if place == len(pieces) else actor.tokenizer.next_turn(chat, tokens, then, role)
    # The template may close a turn with another token than the one that was sampled.
    kept = {at for start, tokens in trained for at, token in enumerate(tokens, start) if chat[at] == token}
    mask = [at in kept and actor.room(chat) >= 0 for at in range(len(context), len(chat))]
    return Row(context, chat[len(context) :], mask=mask, **{"role": WRITTEN, **fields})


def imitated(row: Row) -> Row:
    """The row for `term()` alone."""
    return row.replace(role=WRITTEN, mask=False, masks={WRITTEN: row.mask})


def term(name: str = WRITTEN, **fields: Any) -> Term:
    return Likelihood(name=name, roles=(name,), **fields)


def load(count: int, context_tokens: int, new_tokens: int, name: str = WRITTEN) -> Load:
    return Load(name, count, 1, context_tokens, new_tokens, sampled=False)
