"""How likely the model finds a given text, for the rewards that are made of likelihoods."""

from collections.abc import Iterable, Sequence

import numpy as np

from jaxreflect.engine.terms import POLICY
from jaxreflect.rollout import Actor, Problem, Sample, Tokens, hints
from jaxreflect.tasks.environments.search import gold_answers

Pair = tuple[Tokens, Tokens]  # A context, and its continuation.


def logprobs_by_pair(actor: Actor, pairs: Iterable[Pair], weights: str = POLICY) -> dict[Pair, np.ndarray]:
    """Each continuation's `[T]` at temperature 1. Equal pairs are scored once, so rounding cannot tell them apart."""
    distinct = list(dict.fromkeys(pairs))
    contexts, continuations = [pair[0] for pair in distinct], [pair[1] for pair in distinct]
    return dict(zip(distinct, actor.score(contexts, continuations, weights=weights, temperature=1.0), strict=True))


def gold_cue(actor: Actor, problem: Problem, cue: str) -> Tokens:
    """`cue` with the first of the problem's right answers as its {answer}."""
    return actor.tokenizer.words(hints.fill(cue, answer=gold_answers(problem)[0]))


def ranks_by_pair(actor: Actor, pairs: Iterable[Pair]) -> dict[Pair, np.ndarray]:
    """The rank `[T]` of each continuation's tokens under the policy, from 1."""
    distinct = list(dict.fromkeys(pairs))
    contexts, continuations = [pair[0] for pair in distinct], [pair[1] for pair in distinct]
    actor.require_all_hosts("score", contexts, continuations, ranks=True)
    with actor.timed("score"):
        return dict(zip(distinct, actor.model.ranks(contexts, continuations), strict=True))


def leads(actor: Actor, samples: Sequence[Sample]) -> list[np.ndarray]:
    """`[T]` for each sample: how far the likeliest token's probability is above the second's."""
    contexts, continuations = [sample.context for sample in samples], [sample.tokens for sample in samples]
    actor.require_all_hosts("score", contexts, continuations, leads=True)
    with actor.timed("score"):
        return actor.model.leads(contexts, continuations)
