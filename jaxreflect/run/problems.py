"""A run's training and evaluation problems, and the order in which it visits them."""

import dataclasses
import functools
import hashlib
import heapq
import json
import logging
from collections.abc import Mapping, Sequence

import numpy as np

from jaxreflect.errors import UserError
from jaxreflect.run.settings import DataConfig, EvalConfig
from jaxreflect.tasks import data
from jaxreflect.tasks.problem import Problem

logger = logging.getLogger(__name__)

_HELD_OUT_SHARE = 0.1


@functools.lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def step_problems(problems: Sequence[Problem], seed: int, step: int, size: int, offset: int = 0) -> list[Problem]:
    """The problems of a step. Epochs are shuffled and concatenated, so the step alone gives the place in the data.

    `offset` is added to that place, for a run that went on from another with a different batch size or other data.
    """
    start = step * size + offset
    places = (divmod(place, len(problems)) for place in range(start, start + size))
    return [problems[_order(seed, epoch, len(problems))[index]] for epoch, index in places]


def _prompt_key(problem: Problem) -> str:
    """A key that is equal for prompts that differ only in case, spacing or their system message."""
    texts = [message["content"] for message in problem.messages if message["role"] != "system"]
    return " ".join(" ".join([*texts, *(tool["name"] for tool in problem.tools)]).casefold().split())


def _type_name(value: object) -> str:
    return type(value).__name__  # An object's text may hold its address, which differs between runs.


def fingerprint(sets: Sequence[Sequence[Problem]]) -> str:
    """A hash of the problems and their order. A change in either would move a resumed run's place in the data."""
    digest = hashlib.sha256()
    for problems in sets:
        for p in problems:
            digest.update(json.dumps([p.prompt, p.answer, p.solution, p.columns], default=_type_name).encode())
        digest.update(b"\n")
    return digest.hexdigest()


def subset(problems: Sequence[Problem], count: int) -> list[Problem]:
    """At most `count` problems, spread over the set. They are the same for every run's seed."""
    return [problems[index] for index in sorted(_order(0, 0, len(problems))[:count])]


def representatives(problems: Sequence[Problem]) -> list[Problem]:
    """A sample for estimating prompt lengths: some spread over the set, and those with the most characters."""

    def characters(problem: Problem) -> int:
        return sum(len(message["content"]) for message in problem.messages) + len(str(problem.tools))

    return [*subset(problems, 512), *heapq.nlargest(16 * (len(problems) > 512), problems, key=characters)]


def with_system(problems: Sequence[Problem], system: str | None) -> list[Problem]:
    return list(problems) if system is None else [dataclasses.replace(p, system=system) for p in problems]


def load_sets(
    config: DataConfig, evaluation: EvalConfig, may_hold_out: bool = True
) -> tuple[list[Problem], dict[str, list[Problem]]]:
    """The training problems, and the evaluation problems by the name of their set."""
    if not config.train:
        raise UserError("Set data.train to a file or a built-in task. For a game, that is levels.")
    train = data.load_problems(config.train, "train", config.columns)
    sets: dict[str, list[Problem]] = {}
    if evaluation.problems:
        for spec in config.eval or filter(None, [data.test_split_of(config.train)]):
            sets[spec] = subset(data.load_problems(spec, "test", config.columns), evaluation.problems)
        _warn_of_overlap(train, sets)
        if not sets and may_hold_out:
            train, sets["held_out"] = _hold_out(train, evaluation.problems, config.train)
        elif not sets:
            logger.info("This method needs no verifier, so nothing is held out. Set data.eval for an evaluation")
    sets = {name: with_system(problems, config.system) for name, problems in sets.items()}
    return with_system(train, config.system), sets


def _warn_of_overlap(train: Sequence[Problem], sets: Mapping[str, Sequence[Problem]]) -> None:
    for name, problems in sets.items():
        by_prompt = {_prompt_key(problem): problem for problem in problems}
        shared = {key: problem for problem in train if (key := _prompt_key(problem)) in by_prompt}
        if shared:
            key, twin = next(iter(shared.items()))
            logger.warning(
                "%d of the %d evaluation problems in %s also occur in the training set, so their accuracy is not "
                "held out. For example, %s is %s.",
                *(len(shared), len(by_prompt), name, by_prompt[key].id, twin.id),
            )


def _hold_out(problems: list[Problem], most: int, name: str) -> tuple[list[Problem], list[Problem]]:
    """Splits by prompt, so that a repeated prompt cannot be in both the training and the evaluation set."""
    distinct = list({_prompt_key(problem): problem for problem in problems}.values())
    if len(distinct) < 2:
        raise UserError(f"{name} has one prompt, so none can be held out. Set data.eval, or eval.problems=0.")
    held = subset(distinct, min(most, max(1, round(len(distinct) * _HELD_OUT_SHARE))))
    keys = set(map(_prompt_key, held))
    train = [problem for problem in problems if _prompt_key(problem) not in keys]
    logger.info("Holding out %d of the %d rows of %s for evaluation", len(problems) - len(train), len(problems), name)
    return train, held
