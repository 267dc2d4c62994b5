"""Self-correction at inference, and baselines that spend as many tokens on independent samples."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxreflect.engine.packing import chunks
from jaxreflect.methods.base import Method
from jaxreflect.methods.parts.derived import varied
from jaxreflect.methods.parts.retries import unless_right
from jaxreflect.methods.parts.retry_metrics import correction_rates
from jaxreflect.rollout import grouping
from jaxreflect.rollout.actor import Actor
from jaxreflect.rollout.samples import Graded, Group
from jaxreflect.run.evaluation import answering, statistics
from jaxreflect.tasks.problem import Problem
from jaxreflect.tasks.verifiers import load_verifier

# The two modes: a second attempt without (ALONE) or with (TOLD) the verdict on the first. No metric mixes them.
ALONE, TOLD = "alone", "told"

_MOST_SAMPLES = 64  # The most samples that a baseline draws for one problem.
_RETRIES_AT_ONCE = 256


class Revision(NamedTuple):
    first: list[Graded]
    second: list[Graded]
    tokens: int  # The tokens sampled for these and for any later attempts.
    later: dict[str, float]  # The accuracy after each number of attempts.
    rounds: Sequence[Sequence[Graded]] = ()  # What each first attempt has become after each number of attempts.

    def measure(self) -> dict[str, float]:
        return correction_rates(self.first, self.second) | {"tokens": self.tokens / len(self.first)} | self.later


def revise(method: Method, actor: Actor, attempts: Sequence[Graded], mode: str, count: int = 2) -> Revision:
    """Lets the method revise its first attempts, up to `count` attempts in all.

    In the mode `ALONE` the method gets no verdicts, and only the prompt of each problem, so it cannot use the answer.
    An environment's verdicts cannot be hidden, so there a method runs in just one mode.
    """
    problems, first, begun = [attempt.problem for attempt in attempts], list(attempts), len(actor.drawn)
    samples = [attempt.sample for attempt in attempts]
    spent = sum(len(sample.entropies) for sample in samples)  # An episode's tokens include its observations.
    blind = dataclasses.replace(actor, verifier=load_verifier("unscored"))
    bare = [Problem(p.id, p.prompt, system=p.system, tools=p.tools, started=p.started) for p in problems]
    if pairs := method.two_answers(blind, bare):
        first, second, spent = *(actor.grade(problems, side) for side in zip(*pairs, strict=True)), 0
        rounds = [first, second]
    elif mode == TOLD or actor.world:
        rounds = [first, *map(list, method.further_attempts(actor, attempts, count - 1))]
    else:
        rounds = [first]
        for ends in method.further_attempts(blind, blind.grade(bare, samples), count - 1):
            changed = [index for index, end in enumerate(ends) if end.sample is not rounds[-1][index].sample]
            graded = actor.grade([problems[i] for i in changed], [ends[i].sample for i in changed])
            rounds.append(grouping.replaced(rounds[-1], changed, graded))
    # With verdicts a method stops at its first success. Without them, its last answer counts.
    name = "within" if mode == TOLD else "after"
    later = {f"{name}@{k}": float(np.mean([end.verdict.correct for end in ends])) for k, ends in enumerate(rounds, 1)}
    return Revision(first, rounds[1], spent + sum(len(sample.tokens) for sample in actor.drawn[begun:]), later, rounds)


def independent_retries(
    actor: Actor, attempts: Sequence[Graded], count: int, answer: answering.Answering = answering.ALONE
) -> list[Sequence[Graded]]:
    """The rounds of `count` attempts in all, where each failure is followed by an attempt that knows nothing of it."""
    actor, rounds = varied(actor), [attempts]

    def again(failures: list[Graded]) -> list[Graded]:
        parts = chunks([failure.problem for failure in failures], _RETRIES_AT_ONCE)
        return [retry for problems in parts for retry in grouping.members(answer(actor, problems, 1))]

    for _ in range(count - 1):
        rounds.append(unless_right(rounds[-1], again))
    return rounds


def success_within(rounds: Sequence[Sequence[Graded]]) -> dict[str, float]:
    """For each `k`, the share of problems on which one of the first `k` attempts was right."""
    solved = np.logical_or.accumulate([[attempt.verdict.correct for attempt in attempts] for attempts in rounds])
    return {f"within@{k}": float(flags.mean()) for k, flags in enumerate(solved, 1)}


def in_each_mode(method: Method, actor: Actor, groups: Sequence[Group], count: int = 2) -> dict[str, Revision]:
    modes = [ALONE, TOLD][bool(actor.world) :] if method.uses_verdicts else [ALONE]
    return {mode: revise(method, actor, grouping.members(groups), mode, count) for mode in modes}


def beside_votes(
    revisions: Mapping[str, Revision], actor: Actor, problems: Sequence[Problem]
) -> dict[str, dict[str, float]]:
    """Each mode's metrics, with those of the baselines at the same token budget."""
    measures = {mode: revision.measure() for mode, revision in revisions.items()}
    if not measures:
        return {}
    actor, found = varied(actor), dict(measures)
    if not actor.world:  # Episodes cannot vote.
        voters = _sample_voters(actor, problems, max(values["tokens"] for values in measures.values()))
        found = {mode: values | vote(voters, values["tokens"]) for mode, values in measures.items()}
    if TOLD in found:  # With a verifier at hand, the fair baseline is to resample until an answer is correct.
        found[TOLD] |= until_right(actor, problems, found[TOLD]["tokens"])
    return found


def _sample_voters(actor: Actor, problems: Sequence[Problem], tokens: float) -> list[Group]:
    """Draws independent answers until they total `tokens` tokens per problem on average."""
    groups = actor.attempt(problems, 1)
    while (spent := _lengths(groups).sum(1).mean()) < tokens and (count := len(groups[0].samples)) < _MOST_SAMPLES:
        more = actor.attempt(problems, min(math.ceil(count * (tokens / spent - 1)), _MOST_SAMPLES - count))
        groups = [Group.of(old.problem, old.members + new.members) for old, new in zip(groups, more, strict=True)]
    return groups


def vote(voters: Sequence[Group], tokens: float) -> dict[str, float]:
    costs, ballots = _lengths(voters).cumsum(1).mean(0).tolist(), ballots_of(voters)
    correct = np.array([[verdict.correct for verdict in group.verdicts] for group in voters])
    counts = range(1, len(costs) + 1)
    majorities = [statistics.majority_accuracy([cast[:k] for cast in ballots], correct[:, :k]) for k in counts]
    return _at("majority", tokens, costs, majorities) | {"majority_votes": float(np.interp(tokens, costs, counts))}


def until_right(actor: Actor, problems: Sequence[Problem], tokens: float) -> dict[str, float]:
    left, costs, accuracies = problems, [0.0], []
    while left and costs[-1] < tokens and len(costs) <= _MOST_SAMPLES:
        groups = actor.attempt(left, 1)
        left = [group.problem for group in groups if not group.verdicts[0].correct]
        costs.append(costs[-1] + _lengths(groups).sum() / len(problems))
        accuracies.append(1 - len(left) / len(problems))
    return _at("until_right", tokens, costs[1:], accuracies)


def _at(name: str, tokens: float, costs: Sequence[float], accuracies: Sequence[float]) -> dict[str, float]:
    """The accuracy at `tokens`, interpolated between sample counts, and its cost, which may not reach `tokens`."""
    reached = float(np.clip(tokens, costs[0], costs[-1]))
    return {name: float(np.interp(tokens, costs, accuracies)), f"{name}_tokens": reached}


def ballots_of(groups: Sequence[Group]) -> list[list[str | None]]:
    """The extracted answers to vote with, or the whole replies if the verifier extracts none."""
    extracts = any(verdict.answer is not None for group in groups for verdict in group.verdicts)
    return [[m.verdict.answer if extracts else m.sample.text.strip() for m in group.members] for group in groups]


def _lengths(groups: Sequence[Group]) -> np.ndarray:
    """The number of sampled tokens in each reply, with a row for each group."""
    return np.array([[len(sample.entropies) for sample in group.samples] for group in groups])
