"""A run's training and evaluation problems, and the order in which it visits them."""

import dataclasses
import functools
import hashlib
import json
import logging
from collections.abc import Sequence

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


def step_problems(problems: Sequence[Problem], seed: int, step: int, size: int) -> list[Problem]:
    """The problems of a step. Epochs are shuffled and laid end to end, so the step is the whole position."""
    places = (divmod(place, len(problems)) for place in range(step * size, (step + 1) * size))
    return [problems[_order(seed, epoch, len(problems))[index]] for epoch, index in places]


def _prompt_key(problem: Problem) -> str:
    return json.dumps(problem.messages, sort_keys=True)


def fingerprint(sets: Sequence[Sequence[Problem]]) -> str:
    """Changes if a problem does, or their order: either would move a resumed run's place in the data."""
    digest = hashlib.sha256()
    for problems in sets:
        for p in problems:
            digest.update(json.dumps([p.prompt, p.answer, p.solution, p.columns], default=str).encode())
        digest.update(b"\n")
    return digest.hexdigest()


def subset(problems: Sequence[Problem], count: int) -> list[Problem]:
    """At most `count` problems, spread over the set. They are the same for every run's seed."""
    return [problems[index] for index in sorted(_order(0, 0, len(problems))[:count])]


def with_system(problems: Sequence[Problem], system: str | None) -> list[Problem]:
    return list(problems) if system is None else [dataclasses.replace(p, system=system) for p in problems]


def load_sets(config: DataConfig, evaluation: EvalConfig) -> tuple[list[Problem], dict[str, list[Problem]]]:
    """The training problems, and the evaluation problems by the name of their set."""
    if not config.train:
        raise UserError("Set data.train to a file or a built-in task.")
    train = data.load_problems(config.train)
    sets: dict[str, list[Problem]] = {}
    if evaluation.problems:
        default = [config.train.partition(":")[0]] if data.is_built_in(config.train) else []
        for spec in config.eval or default:
            sets[spec] = subset(data.load_problems(spec, "test"), evaluation.problems)
        if not sets:
            train, sets["held_out"] = _hold_out(train, evaluation.problems, config.train)
    return with_system(train, config.system), {name: with_system(own, config.system) for name, own in sets.items()}


def _hold_out(problems: list[Problem], most: int, name: str) -> tuple[list[Problem], list[Problem]]:
    """Splits by prompt, so that a repeated prompt cannot stand on both sides."""
    distinct = list({_prompt_key(problem): problem for problem in problems}.values())
    if len(distinct) < 2:
        raise UserError(f"{name} has one prompt, so none can be held out. Set data.eval, or eval.problems=0.")
    held = subset(distinct, min(most, max(1, round(len(distinct) * _HELD_OUT_SHARE))))
    keys = set(map(_prompt_key, held))
    train = [problem for problem in problems if _prompt_key(problem) not in keys]
    logger.info("Holding out %d of the %d rows of %s for evaluation", len(problems) - len(train), len(problems), name)
    return train, held
