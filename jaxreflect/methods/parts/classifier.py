"""A second model whose scalar head says yes or no to a text, and learns by cross-entropy."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import ClassVar

import jax
import numpy as np

from jaxreflect import losses
from jaxreflect.engine.terms import Term, TokenValues
from jaxreflect.methods.base import Load
from jaxreflect.rollout import Actor, Row, Tokens

CLASSIFIER = "classifier"  # The name of the model, and the role of its rows.

_LABEL = "label"  # The extra that is 1 for yes and -1 for no.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classification(Term):
    reads_logits: ClassVar[bool] = False

    name: str = CLASSIFIER
    extras: tuple[str, ...] = (_LABEL,)
    roles: tuple[str, ...] | None = dataclasses.field(default=(CLASSIFIER,), compare=False)
    trains: str = dataclasses.field(default=CLASSIFIER, compare=False)

    def loss(self, values: TokenValues) -> jax.Array:
        return losses.bradley_terry_loss(values.extras[_LABEL] * values.values)

    def statistics(self, values: TokenValues) -> Mapping[str, jax.Array]:
        return {"accuracy": (jax.numpy.sign(values.extras[_LABEL] * values.values) + 1) / 2}


def _ending(actor: Actor) -> Tokens:
    """A value stands before its token, so one token follows the text."""
    return (actor.tokenizer.stop_ids[0],)


def example(actor: Actor, context: Tokens, label: bool, group: Hashable) -> Row:
    return Row(context, _ending(actor), extras={_LABEL: 1 if label else -1}, role=CLASSIFIER, group=group)


def probabilities(actor: Actor, contexts: Sequence[Tokens]) -> np.ndarray:
    """`[N]`, of yes."""
    logits = np.ravel(actor.values(contexts, [_ending(actor)] * len(contexts), CLASSIFIER))
    return np.exp(-np.logaddexp(0, -logits))


def load(count: int, context_tokens: int) -> Load:
    return Load(CLASSIFIER, count, 1, context_tokens, 1, sampled=False, scored=True)
