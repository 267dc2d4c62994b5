"""A run's training and evaluation problems, and the order in which it visits them."""

import dataclasses
import functools
import hashlib
import heapq
import itertools
import json
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from fractions import Fraction

import numpy as np

from jaxreflect.errors import UserError
from jaxreflect.run.settings import DataConfig, EvalConfig
from jaxreflect.tasks import data
from jaxreflect.tasks.data import mixtures, specs
from jaxreflect.tasks.data.large import LargeSet
from jaxreflect.tasks.data.mixtures import Mixture, parts_of
from jaxreflect.tasks.problem import Problem

logger = logging.getLogger(__name__)

_HELD_OUT_SHARE = 0.1
_OF_ROWS = "rows-"  # Begins the fingerprint of data with a large set, which is taken from its rows as they were read.
_CHECKED_VISITS = 10_000  # In a large set.


@functools.lru_cache(maxsize=64)  # Each source of a mixture has an order of its own.
def _order(seed: int, epoch: int, count: int, *source: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, *source]).permutation(count).astype(np.int32)


def _visited(problems: Sequence[Problem], seed: int, place: int, *source: int) -> Problem:
    epoch, index = divmod(place, len(problems))
    return problems[_order(seed, epoch, len(problems), *source)[index]]


def step_problems(problems: Sequence[Problem], seed: int, step: int, size: int, offset: int = 0) -> list[Problem]:
    """The problems of a step. Epochs are shuffled and concatenated, so the step alone gives the place in the data.

    Sources with weights take turns, and each goes through epochs of its own. `offset` is added to the place, for a run
    that went on from another with a different batch size or other data.
    """
    start = step * size + offset
    if isinstance(problems, Mixture) and problems.weights:
        turns = itertools.islice(mixtures.interleaved(problems.weights, start), size)
        return [_visited(problems.parts[part], seed, place, part + 1) for part, place in turns]
    return [_visited(problems, seed, place) for place in range(start, start + size)]


def to_check(problems: Sequence[Problem], seed: int, visits: int | None) -> list[Problem]:
    """What to check before a run that will visit `visits` problems, or may pick any if that is None.

    For a large set, these are the first visits, a row of each kind, and the longest prompts.
    """
    is_weighted = isinstance(problems, Mixture) and problems.weights
    if mixtures.is_large(problems):
        visited = step_problems(problems, seed, 0, min(visits or _CHECKED_VISITS, _CHECKED_VISITS))
        if visits is not None and visits <= _CHECKED_VISITS:
            return visited
        longest = (problem for part in parts_of(problems) if isinstance(part, LargeSet) for problem in part.longest())
        return [*visited, *mixtures.examples(problems), *longest]
    if visits is not None and visits < len(problems):
        return step_problems(problems, seed, 0, visits)
    return list(problems) if is_weighted else step_problems(problems, seed, 0, len(problems))


def places_of(problems: Sequence[Problem], ids: Collection[str]) -> dict[str, int]:
    """Where in the set the problems with these ids stand."""
    each = (part.ids() if isinstance(part, LargeSet) else (p.id for p in part) for part in parts_of(problems))
    return {name: place for place, name in enumerate(itertools.chain(*each)) if name in ids}


def _type_name(value: object) -> str:
    return type(value).__name__  # An object's text may hold its address, which differs between runs.


def _contents(problems: Sequence[Problem]) -> Iterator[bytes]:
    if isinstance(problems, LargeSet):
        yield problems.digest
    # A large set's examples show whether its rows still become the same problems.
    for p in mixtures.examples(problems):
        yield json.dumps([p.prompt, p.answer, p.solution, p.columns], default=_type_name).encode()


def fingerprint(sets: Sequence[Sequence[Problem]]) -> str:
    """A hash of the problems and their order. A change in either would move a resumed run's place in the data."""
    digest = hashlib.sha256()
    for part in (part for problems in sets for part in parts_of(problems)):
        for content in _contents(part):
            digest.update(content)
        digest.update(b"\n")
    weights = [Fraction(str(w)) for each in sets if isinstance(each, Mixture) for w in each.weights or ()]
    shares = (str(weight / sum(weights)) for weight in weights)  # They decide the order too.
    return " ".join([_OF_ROWS * any(map(mixtures.is_large, sets)) + digest.hexdigest(), *shares])


def without_weights(fingerprint: str) -> str:
    return fingerprint.partition(" ")[0]


def holds_out_rows(config: DataConfig) -> bool:
    """Whether a source has no test split, so that an evaluation without `data.eval` takes some of its rows."""
    return not all(_test_split(source, config) for source in specs.sources_in(config.train))


def _test_split(source: specs.Source, config: DataConfig) -> str | None:
    return data.test_split_of(source.source, source.columns_over(config.columns))


def _spread(total: int, count: int) -> list[int]:
    return np.sort(_order(0, 0, total)[:count]).tolist()


def subset(problems: Sequence[Problem], count: int) -> list[Problem]:
    """At most `count` problems, spread over the set. They are the same for every run's seed."""
    return [problems[index] for index in _spread(len(problems), count)]


def representatives(problems: Sequence[Problem]) -> list[Problem]:
    """A sample for estimating prompt lengths: some spread over the set, and those with the most characters."""
    is_weighted = isinstance(problems, Mixture) and problems.weights
    spread = step_problems(problems, 0, 0, 512) if is_weighted else subset(problems, 512)
    if len(problems) <= 512 and not is_weighted:
        return spread
    candidates = (part.longest() if isinstance(part, LargeSet) else part for part in parts_of(problems))
    return [*spread, *heapq.nlargest(16, itertools.chain(*candidates), key=lambda problem: problem.characters)]


def with_system(problems: Sequence[Problem], system: str | None) -> Sequence[Problem]:
    return problems if system is None else mixtures.with_each(problems, lambda p: dataclasses.replace(p, system=system))


def load_sets(
    config: DataConfig, evaluation: EvalConfig, may_hold_out: bool = True, begun_with: str | None = None
) -> tuple[Sequence[Problem], dict[str, Sequence[Problem]]]:
    """The training problems, and the evaluation problems by the name of their set.

    Args:
      begun_with: the fingerprint of the stored run that goes on with this data. If that run held all its problems in
        memory, as the first release did at any size, they are read in the same way again.
    """
    if not config.train:
        raise UserError("Set data.train to a file or a built-in task. For a game, that is levels.")
    on_demand = begun_with is None or begun_with.startswith(_OF_ROWS)
    read = functools.partial(data.open_problems, columns=config.columns, on_demand=on_demand)
    train = read(config.train, "train")
    sets: dict[str, Sequence[Problem]] = {}
    if evaluation.problems:
        for spec in config.eval:
            sets[specs.sources_in(spec)[0].name] = subset(read(spec, "test"), evaluation.problems)
        parts, is_mixture = list(parts_of(train)), isinstance(train, Mixture)
        for index, source in enumerate(() if config.eval else specs.sources_in(config.train)):
            if test := _test_split(source, config):
                spec = specs.Sources.of([dataclasses.replace(source, source=test)]) if is_mixture else test
                sets[source.name if is_mixture else test] = subset(read(spec, "test"), evaluation.problems)
            elif may_hold_out:
                parts[index], held = _hold_out(parts[index], evaluation.problems, source.name)
                sets[source.name if is_mixture else "held_out"] = held
        train = Mixture(parts, train.weights) if isinstance(train, Mixture) else parts[0]
        if is_mixture or "held_out" not in sets or config.eval:  # A set cannot overlap what was held out from it.
            _warn_of_overlap(train, sets)
    sets = {name: with_system(problems, config.system) for name, problems in sets.items()}
    return with_system(train, config.system), sets


def _warn_of_overlap(train: Sequence[Problem], sets: Mapping[str, Sequence[Problem]]) -> None:
    for name, problems in sets.items():
        by_prompt = {problem.prompt_key: problem for problem in problems}
        parts = (part.resembling(problems) if isinstance(part, LargeSet) else part for part in parts_of(train))
        shared = {key: problem for problem in itertools.chain(*parts) if (key := problem.prompt_key) in by_prompt}
        if shared:
            key, twin = next(iter(shared.items()))
            logger.warning(
                "%d of the %d evaluation problems in %s also occur in the training set, so their accuracy is not "
                "held out. For example, %s is %s.",
                *(len(shared), len(by_prompt), name, by_prompt[key].id, twin.id),
            )


def _prompt_numbers(problems: Sequence[Problem]) -> np.ndarray:
    """A number for each problem, which those with the same prompt share."""
    if isinstance(problems, LargeSet):
        return problems.prompt_hashes()
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(problem.prompt_key, len(numbers)) for problem in problems])


def _hold_out(problems: Sequence[Problem], most: int, name: str) -> tuple[Sequence[Problem], list[Problem]]:
    """Splits by prompt, so that a repeated prompt cannot be in both the training and the evaluation set."""
    prompts = _prompt_numbers(problems)
    distinct = prompts[np.sort(np.unique(prompts, return_index=True)[1])]
    if len(distinct) < 2:
        raise UserError(f"{name} has one prompt, so none can be held out. Set data.eval, or eval.problems=0.")
    chosen = distinct[_spread(len(distinct), min(most, max(1, round(len(distinct) * _HELD_OUT_SHARE))))]
    is_held = np.isin(prompts, chosen)
    last_rows = dict(zip(prompts[is_held].tolist(), np.flatnonzero(is_held).tolist(), strict=True))
    kept = np.flatnonzero(~is_held)
    train = problems.only(kept) if isinstance(problems, LargeSet) else [problems[place] for place in kept.tolist()]
    logger.info("Holding out %d of the %d rows of %s for evaluation", len(problems) - len(train), len(problems), name)
    return train, [problems[place] for place in last_rows.values()]
