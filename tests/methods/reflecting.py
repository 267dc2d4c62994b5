"""Scripted steps of the methods with several stages."""

import numpy as np

from jaxreflect.engine.terms import token_weights
from jaxreflect.methods import Problem, Rollout
from tests.helpers import scripted, tiny_model

PROBLEM = Problem("p", "Q?", "4")
PLAIN = "<|user|>Q?<|end|><|assistant|>"


def step(method, *calls, state=None, problem=PROBLEM, **options):
    """What was collected, and the contexts of each call. The first call's texts are a group."""
    actor = scripted(*calls, **{"group_size": len(calls[0])} | options)
    collected = method.collect(actor, [problem], state)
    assert not actor.model.script
    return collected, actor.model.seen


def shown(tokens):
    return tiny_model().tokenizer.decode(tokens, special=True)


def trained(collected, *roles):
    return [row for row in collected.rows if np.any(row.mask) and row.role in (roles or [row.role])]


def taught_text(row):
    return shown([token for token, kept in zip(row.tokens, row.spread(row.mask), strict=True) if kept])


def credits(rows):
    return [row.advantages for row in rows]


def weights(method, rows, name, step=0):
    """The factor on that term at each row's first trained token."""
    [term] = [own for own in method.terms(Rollout(max_new_tokens=10)) if own.name == name]
    return [float(own.max()) for own in token_weights(term, rows, step)]
