"""The validation data that a sweep tunes on, which must not be the data that it compares on."""

import dataclasses
import logging
import sys
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.run.problems import load_sets
from jaxreflect.run.settings import Resolved, Settings
from jaxreflect.tasks import data
from jaxreflect.tasks.data import specs
from jaxreflect.tasks.data.splits import split_in

logger = logging.getLogger(__name__)

_FIX = "Name validation data with --tune-on or tune_on, as in validation.jsonl or lab:validation."
_STRAY_SHARE = 0.1  # Public splits have a few problems in common. More than this is the same data.


def validation_sets(configs: Mapping[str, Resolved], given: Any) -> dict[str, tuple[str, ...]]:
    """By arm, a value for `data.eval`: the `given` data, or else the validation split beside each test split."""
    by_data: dict[str, tuple[str, ...]] = {}
    found = {}
    for arm, config in configs.items():
        if not config.settings.eval.problems:
            raise UserError(
                f"Tuning chooses by an evaluation, and the arm {arm!r} has none. Set eval.problems above 0."
            )
        if (key := repr(config.settings.data.record())) not in by_data:
            by_data[key] = _checked(config.settings, given)
        found[arm] = by_data[key]
    return found


def _checked(settings: Settings, given: Any) -> tuple[str, ...]:
    config = settings.data
    names = dataclasses.replace(config, eval=given).eval if given else _beside_tests(settings)
    for source in (source.source for name in names for source in specs.sources_in(name)):
        if any(split_in(PurePath(part).name) == "test" for part in source.split(":")):
            raise UserError(f"{source} is named as a test split, and tuning on it would flatter the result. {_FIX}")
    try:
        tuned_on = {
            problem.prompt_key for name in names for problem in data.load_problems(name, "test", config.columns)
        }
    except UserError as error:
        raise error if given else UserError(f"There is no validation split to tune on ({error}) {_FIX}") from None
    tests = load_sets(config, dataclasses.replace(settings.eval, problems=sys.maxsize))[1]
    for name, problems in tests.items():
        tested = {problem.prompt_key for problem in problems}
        overlap = f"{len(tested & tuned_on)} of the problems to tune on are also in {name}, on which arms are compared."
        if len(tested & tuned_on) > _STRAY_SHARE * min(len(tested), len(tuned_on)):
            raise UserError(f"{overlap} {_FIX}")
        if tested & tuned_on:
            logger.warning("%s", overlap)
    return names


def _beside_tests(settings: Settings) -> tuple[str, ...]:
    config = settings.data
    is_plain = not any(isinstance(spec, specs.Sources) for spec in config.eval or [config.train])
    tests = (config.eval or [data.test_split_of(config.train, config.columns)]) if is_plain else [None]
    if not all(tests):
        raise UserError(f"There is no validation split to tune on. {_FIX}")
    parts = ([part for part in str(test).split(":") if part not in ("test", "validation")] for test in tests)
    return tuple(":".join([*kept, "validation"]) for kept in parts)
