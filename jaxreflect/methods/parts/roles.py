"""The template options of an annotator, a critic, a coach and a teacher, and short replies that end in a thought."""

import functools
import logging
from collections.abc import Iterable, Sequence
from typing import Any

from jaxreflect.model.messages import END_THINK, THINK
from jaxreflect.model.tokenizer import Messages
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem, Sample, Tokens

logger = logging.getLogger(__name__)

# For a model other than the policy. These roles have few tokens, which a thought would use up.
OTHER_MODELS_OPTIONS = {"enable_thinking": False}


def template_options(role: str) -> Any:
    """The option that holds them."""
    field: Any = option({}, f"Variables for the {role}'s chat template, such as enable_thinking.")
    field.hash = False  # So that a method can still be hashed.
    return field


def frozen(actor: Actor, model: str | None) -> Actor:
    """An actor for that one of the method's `other_models`, or for None for the snapshot `reference`."""
    return actor.other(model) if model else actor.acting_as("reference")


def chat_of(request: str) -> Messages:
    return [{"role": "user", "content": request}]


def asking(actor: Actor, request: str) -> Tokens:
    """The context of a new chat with this one message."""
    return actor.prompt(chat_of(request))


def after_reply(problem: Problem, reply: str, request: str) -> Messages:
    """A request that follows a reply, as text, since a model with another vocabulary may have written that."""
    return [*problem.messages, {"role": "assistant", "content": reply}, *chat_of(request)]


def answers(role: str, actor: Actor, contexts: Sequence[Tokens], tokens: int, **settings: Any) -> list[str]:
    """What it says to each context. That is empty where it had no room, or never finished thinking."""
    replies = actor.ask(contexts, tokens, **settings)
    warn_of_thinking(actor, filter(None, replies), role, tokens, f"method.{role}_template_options")
    return [actor.said(reply) for reply in replies]


def warn_of_thinking(
    actor: Actor, replies: Iterable[Sample], role: str, tokens: int, options_key: str = "model.template_options"
) -> None:
    """Warns once if `method.ROLE_tokens`, which is `tokens`, cuts most of these replies off in their thought."""
    texts = [actor.plain_text(reply) for reply in replies]
    if 2 * sum(THINK in text and END_THINK not in text for text in texts) > len(texts):
        _warn_once(role, tokens, options_key)


@functools.cache
def _warn_once(role: str, tokens: int, options_key: str) -> None:
    logger.warning(
        f"Most {role} replies end while the model is still thinking, and so say nothing. Raise method.{role}_tokens "
        f"from {tokens}, or set {options_key}.enable_thinking=False if the chat template has that switch"
    )
