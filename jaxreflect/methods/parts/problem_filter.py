"""DRO's filter: at intervals, it picks the problems whose reference is within reach and depends on the reasoning."""

import dataclasses
import functools
import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxreflect.losses import self_judging
from jaxreflect.methods.base import State
from jaxreflect.methods.parts import reference_reward, scoring
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem
from jaxreflect.tasks.data.mixtures import pick_places

logger = logging.getLogger(__name__)

_KEPT = "filtered"  # The state's key for this round's problems in their order, each as its place and its id.


@dataclasses.dataclass(frozen=True)
class FilterOptions(reference_reward.ReferenceOptions):
    """DRO's filter on the problems, for reward=reference."""

    filter_every: int = option(16, "The steps between rounds of the filter; 0 for no filter.", low=0, formerly=0)
    filter_problems: int | None = option(
        None, "The most problems that a round examines. None is as many as its steps train on.", low=1
    )
    hardest_share: float = option(0.1, "The share of a reference's tokens whose ranks are averaged.", low=0, high=1)
    # With `formerly`, a config file may set it and still resume a run from before the filter.
    max_rank: float = option(
        100.0, "A problem is dropped if no trace brings that mean rank down to this.", low=1, formerly=100.0
    )
    steady_share: float = option(
        0.25, "Of the other problems, this share is dropped: those whose traces matter least.", low=0, high=0.99
    )
    carried_share: float = option(0.1, "The share of the last round's problems that stay.", low=0, high=1)


class Finding(NamedTuple):
    """What a group of traces shows of one problem."""

    rank: float  # The lowest mean rank of the reference's hardest tokens. Infinite if no reply has a trace.
    spread: float  # The largest standard deviation of a reference token's log-probability.


def filtered(actor: Actor, state: State, options: FilterOptions) -> list[Problem]:
    """The problems that passed the latest round, which is held now if it is due. There may be none."""
    stored, problems = state.get(_KEPT, []), actor.problems
    # In a fork with other data, the stored places hold other problems.
    places = [place for place, name in stored if place < len(problems) and problems[place].id == name]
    if _KEPT not in state or len(places) < len(stored) or actor.step % options.filter_every == 0:
        places = _round(actor, places, options)
    kept = [problems[place] for place in places]
    state[_KEPT] = [(place, problem.id) for place, problem in zip(places, kept, strict=True)]
    actor.note("filter/problems", len(kept))
    return kept


def batch(actor: Actor, problems: Sequence[Problem], options: FilterOptions) -> list[Problem]:
    """This step's part of the round's problems, which are taken in turn."""
    size = actor.rollout.prompts
    first = actor.step % options.filter_every * size
    return [problems[place % len(problems)] for place in range(first, first + size)]


def _round(actor: Actor, previous: Sequence[int], options: FilterOptions) -> list[int]:
    rng, size = actor.rng(), actor.rollout.prompts
    count = min(options.filter_problems or options.filter_every * size, len(actor.problems))
    places = list(dict.fromkeys(pick_places(actor.problems, count, rng)))
    # A step's worth at a time, so that the sampler and the scorer need no other shapes.
    batches = ([actor.problems[place] for place in places[at : at + size]] for at in range(0, len(places), size))
    findings = [finding for problems in batches for finding in _examine(actor, problems, options)]
    passed = [places[index] for index in passing(findings, options)]
    carried = rng.permutation(previous)[: round(options.carried_share * len(previous))].tolist()

    actor.note("filter/rank", *(finding.rank for finding in findings if math.isfinite(finding.rank)))
    actor.note("filter/too_hard", *(finding.rank > options.max_rank for finding in findings))
    actor.count("filter/examined", len(places))
    if places and not passed:
        _warn_once()
    return [int(place) for place in rng.permutation(sorted({*passed, *carried}))]


def passing(findings: Sequence[Finding], options: FilterOptions) -> list[int]:
    """The indices of the problems that pass both stages, from the smallest spread up."""
    in_reach = [index for index, finding in enumerate(findings) if finding.rank <= options.max_rank]
    return sorted(in_reach, key=lambda index: findings[index].spread)[int(options.steady_share * len(in_reach)) :]


def _examine(actor: Actor, problems: Sequence[Problem], options: FilterOptions) -> list[Finding]:
    """The current policy both writes and scores, whichever weights give the reward."""
    drawn = actor.sample([*map(actor.prompt, problems)], actor.rollout.group_size)
    asked = [
        [*reference_reward.pairs(actor, problem, samples, options).values()]
        for problem, samples in zip(problems, drawn, strict=True)
    ]
    every = [pair for pairs in asked for pair in pairs]
    logprobs, ranks = scoring.logprobs_by_pair(actor, every), scoring.ranks_by_pair(actor, every)

    def finding(pairs: Sequence[scoring.Pair]) -> Finding:
        if not pairs:
            return Finding(math.inf, 0.0)
        hardest = self_judging.hardest_rank(np.array([ranks[pair] for pair in pairs]), options.hardest_share)  # [G]
        spread = np.array([logprobs[pair] for pair in pairs], float).std(0, ddof=min(1, len(pairs) - 1))  # [T]
        return Finding(float(hardest.min()), float(spread.max()))

    return [*map(finding, asked)]


@functools.cache
def _warn_once() -> None:
    logger.warning(
        "No problem has passed the filter. Steps without any train on unfiltered problems. See the metric filter/rank "
        "and raise method.max_rank, or check that replies contain method.reasoning_end"
    )
