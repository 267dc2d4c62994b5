"""Derived problems: new requests that are made from problems or from samples, each with a group of its own."""

import collections
import dataclasses
from collections.abc import Callable, Sequence

from jaxreflect.methods.base import Load
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout, Sample, Tokens, grouping, hints


def attempt_derived(
    actor: Actor,
    sources: Sequence[Problem | Graded],
    requests: Sequence[str],
    n: int | None = None,
    *,
    grade: Callable[[Problem, Sample], float] | None = None,
    tokens: int | None = None,
) -> list[Group]:
    """A graded group of `n` replies to each request, by default of `rollout.group_size`.

    A request is the next turn after a source that is a sample, and takes the place of the question of one that is a
    problem. The replies are graded as answers to the source's problem, or by `grade`, which gives NaN for no score.
    `tokens` is their limit, in place of `rollout.max_new_tokens`.
    """

    def context(source: Problem | Graded, request: str) -> Tokens:
        if isinstance(source, Problem):
            return actor.prompt(source if request == source.question else hints.reworded(source, request))
        earlier = source.sample
        return actor.tokenizer.next_turn(earlier.context, earlier.tokens, request, started=source.problem.started)

    problems = [source if isinstance(source, Problem) else source.problem for source in sources]
    earlier = [source.sample for source in sources if isinstance(source, Graded)]
    after, contexts = earlier if len(earlier) == len(sources) else None, [*map(context, sources, requests)]
    sampling = actor.sampling(max_new_tokens=tokens) if tokens else actor.sampling()
    samples = actor.draw(contexts, n or actor.rollout.group_size, sampling, after=after)
    if grade is None:
        return actor.verify(problems, samples)
    pairs = zip(problems, samples, strict=True)
    return [grouping.with_scores(problem, its, [grade(problem, it) for it in its]) for problem, its in pairs]


def as_first(actor: Actor, attempt: Graded) -> Graded:
    """A revision as though it had been the first reply, so that a next round shows no earlier one."""
    return attempt._replace(sample=attempt.sample.without_help(actor.prompt(attempt.problem)))


def varied(actor: Actor) -> Actor:
    """For candidates at inference, where greedy ones would all be the same."""
    return dataclasses.replace(
        actor, rollout=dataclasses.replace(actor.rollout, temperature=actor.rollout.temperature or 1.0)
    )


def by_votes(actor: Actor, members: Sequence[Graded]) -> list[Graded]:
    """The first member with each answer, the commonest answer first. A member without an answer has no vote.

    Where the verifier has not been asked, the whole of what a member said is its answer.
    """
    ballots = [actor.said(it.sample) if it.verdict.score is None else it.verdict.answer for it in members]
    return [members[ballots.index(answer)] for answer, _ in collections.Counter(filter(None, ballots)).most_common()]


def loads(rollout: Rollout, prompt_tokens: int, request_tokens: int, trains_attempts: bool = True) -> list[Load]:
    """For a group of attempts at each problem, and a group of retries that follow one of them."""
    attempt = Load("attempt", rollout.prompts, rollout.group_size, prompt_tokens, rollout.max_new_tokens)
    retry = attempt._replace(name="retry", context_tokens=prompt_tokens + rollout.max_new_tokens + request_tokens)
    return [attempt._replace(trained=trains_attempts), retry]
