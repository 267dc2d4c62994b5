"""Scripted steps of the methods with a teacher, and their losses on hand-made distributions."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxreflect.engine.terms import TokenValues, token_weights
from jaxreflect.methods import Problem, Rollout
from tests.helpers import scripted, tiny_model

PROBLEM = Problem("p", "Q?", "abc", columns={"skill": "Spell it."})
P, Q = np.array([0.2, 0.5, 0.3]), np.array([0.6, 0.3, 0.1])


def collect(method, texts=("abc", "xyz"), *later, step=0, state=None, problem=PROBLEM, **options):
    """`later` are the replies to further calls of the sampler."""
    return method.collect(scripted(texts, *later, group_size=len(texts), step=step, **options), [problem], state)


def seen(row):
    """What a row's teacher is shown, or None."""
    return tiny_model().tokenizer.decode(row.contexts["teacher"]) if row.contexts else None


def loss_and_gradient(method, rows, step=0, student=P, teacher=Q, old=None):
    """With these distributions at every token, and entry 0 sampled. The gradient `[N, T, V]` is the logits'."""
    shape, terms = (len(rows), len(rows[0].tokens)), method.terms(Rollout())
    other = jnp.log(jnp.broadcast_to(teacher, (*shape, 3)))

    def table(value):
        return np.stack([row.spread(value(row)) for row in rows])

    def loss(logits):
        logprobs, total = jax.nn.log_softmax(logits)[..., 0], 0
        before = jax.lax.stop_gradient(logprobs) if old is None else jnp.full(shape, np.log(old))
        for term in terms:
            weights = np.stack(token_weights(term, rows, step))
            extras = {name: table(lambda row, name=name: row.extras.get(name, 0)) for name in term.extras}
            credit = table(lambda row: row.advantages), table(lambda row: row.mask) != 0
            reduced = term.reduce(logits, other)
            values = TokenValues(logprobs, before, before, other[..., 0], *credit, reduced, weights != 0, extras)
            total += (weights * term.loss(values)).sum()
        return total

    return jax.value_and_grad(loss)(jnp.log(jnp.broadcast_to(student, (*shape, 3))))
