"""What an annotator, a critic, a coach and a teacher have in common: each is prompted in a way of its own."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

from jaxreflect.methods.actor import Actor
from jaxreflect.model.messages import END_THINK, THINK
from jaxreflect.model.tokenizer import Tokens
from jaxreflect.options import option

logger = logging.getLogger(__name__)

# For a model other than the policy. These roles have few tokens, which a thought would use up.
OTHER_MODELS_OPTIONS = {"enable_thinking": False}


def template_options(role: str) -> Any:
    """The option that holds them."""
    field: Any = option({}, f"Variables for the {role}'s chat template, such as enable_thinking.")
    field.hash = False  # So that a method can still be hashed.
    return field


def answers(role: str, actor: Actor, contexts: Sequence[Tokens], tokens: int, **settings: Any) -> list[str]:
    """What it says to each context. That is empty where it had no room, or never finished thinking."""
    replies = actor.ask(contexts, tokens, **settings)
    texts = [actor.plain_text(reply) for reply in replies if reply]
    if 2 * sum(THINK in text and END_THINK not in text for text in texts) > len(texts):
        _warn_of_thinking(role, tokens)
    return [actor.said(reply) for reply in replies]


@functools.cache
def _warn_of_thinking(role: str, tokens: int) -> None:
    logger.warning(
        f"Most of the {role}'s replies end while it is still thinking, and so say nothing. Raise method.{role}_tokens "
        f"from {tokens}, or set method.{role}_template_options.enable_thinking=False if its template has that switch"
    )
