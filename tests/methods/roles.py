"""A scripted actor with several sets of weights, for the papers that have more than one role."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxreflect.engine.terms import TokenValues
from tests.helpers import scripted

_NAMES = "reference judge tuned earlier instructor generator step_judge critic classifier attacker evaluator"


def cast(*calls, **keys):
    actor = scripted(*calls, **keys)
    weights = {**dict.fromkeys(_NAMES.split(), actor.model.weights["policy"]), **actor.model.weights}
    return dataclasses.replace(actor, model=dataclasses.replace(actor.model, weights=weights))


def of_role(rows, role, field="reward"):
    return [getattr(row, field) for row in rows if row.role == role]


def close(actual, expected):
    np.testing.assert_allclose(np.array(actual, float), expected, atol=3e-4)


def pair_loss(term, logprobs, reference, **extras):
    """The loss of a pair of one-token rows, and its slope in both log-probabilities."""

    def loss(logprobs):
        given = {name: jnp.array(numbers, float)[:, None] for name, numbers in {"side": [1, -1], **extras}.items()}
        active, teacher = jnp.ones((2, 1), bool), jnp.array(reference, float)[:, None]
        values = TokenValues(logprobs[:, None], None, None, teacher, None, active, {}, active, given, ties=jnp.zeros(2))
        return term.loss(values)[0, 0]

    return jax.value_and_grad(loss)(jnp.array(logprobs, float))
