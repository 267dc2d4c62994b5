"""Generated tasks from reasoning-gym, named as `NAME[:SPLIT][:OPTION=VALUE...]`."""

import contextlib
import dataclasses
import hashlib
import json
import logging
import random
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jaxreflect.errors import UserError, unknown
from jaxreflect.tasks.problem import Countdown, GymEntry, Problem

logger = logging.getLogger(__name__)

SPLITS = ("train", "test")
_TRAIN_SIZE, _TEST_SIZE = 1000, 200
_TEST_SHARE = 4  # One possible problem in this many belongs to the test split.
_DRAWS_PER_PROBLEM = 8  # Bounds the search where a task has few distinct problems.
# The generator retries until it hits the range of targets, so a narrow range makes it slow.
_COUNTDOWN = {"min_numbers": 3, "max_numbers": 4, "max_value": 30, "min_target": 1, "max_target": 999}

Entry = Mapping[str, Any]


def problems(spec: str, default_split: str) -> list[Problem]:
    name, split, options = _parse(spec)
    split = split or default_split
    if split not in SPLITS:
        raise unknown(f"split of gym:{name}:", split, SPLITS)
    values = {key: _value(text) for key, _, text in (option.partition("=") for option in options)}
    prefix = ":".join(["gym", name, split, *options])
    return [
        _problem(f"{prefix}:{index}", entry, GymEntry(name, entry), "gym")
        for index, entry in enumerate(_generate(name, split, values, key=lambda entry: entry["question"]))
    ]


def countdown(split: str) -> list[Problem]:
    """Three or four numbers, which a small model can get right now and then."""

    def puzzle(entry: Entry) -> Countdown:
        return Countdown(sorted(entry["metadata"]["numbers"]), entry["metadata"]["target"])

    # Split by the puzzle, since the same one comes in several wordings.
    entries = _generate("countdown", split, _COUNTDOWN, key=lambda entry: str(dataclasses.astuple(puzzle(entry))))
    return [
        _problem(f"countdown:{split}:{index}", entry, puzzle(entry), "countdown") for index, entry in enumerate(entries)
    ]


def held_out(spec: str) -> str:
    name, _, options = _parse(spec)
    return ":".join(["gym", name, "test", *(option for option in options if not option.startswith("size="))])


def _parse(spec: str) -> tuple[str, str, list[str]]:
    name, *parts = spec.split(":")
    return name, ":".join(part for part in parts if "=" not in part), [part for part in parts if "=" in part]


def _value(text: str) -> Any:
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text


def _problem(where: str, entry: Entry, target: Countdown | GymEntry, verifier: str) -> Problem:
    answer = None if entry["answer"] is None else str(entry["answer"])
    return Problem(where, entry["question"], answer, columns=entry, target=target, verifier=verifier)


def _generate(name: str, split: str, options: Mapping[str, Any], key: Callable[[Entry], str]) -> list[Entry]:
    """Distinct entries. A hash of the key picks an entry's split, so no seed or size can put it in both."""
    options = {"seed": 0, "size": _TRAIN_SIZE if split == "train" else _TEST_SIZE, **options}
    size = options["size"]
    if type(size) is not int or size < 1 or type(options["seed"]) is not int:
        raise UserError(f"gym:{name}: size must be a whole number above 0, and seed a whole number.")
    found: dict[str, Entry] = {}
    # Some generators print, and standard output is for results.
    with contextlib.redirect_stdout(sys.stderr), _seeded(options["seed"]):
        for entry in _draw(name, options | {"size": max(size, 16) * _DRAWS_PER_PROBLEM}):
            text = key(entry)
            is_test = hashlib.sha256(text.encode()).digest()[0] % _TEST_SHARE == 0
            if is_test == (split == "test"):
                found.setdefault(text, entry)
            if len(found) == size:
                return list(found.values())
    if not found:
        raise UserError(f"gym:{name} has too few distinct problems for a {split} split. Widen its options.")
    logger.warning("gym:%s gave only %d distinct problems for its %s split, not %d", name, len(found), split, size)
    return list(found.values())


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """A few generators draw from the global `random` as well as from their own."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def _draw(name: str, options: Mapping[str, Any]) -> Iterator[Entry]:
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):  # In one of its dependencies.
            from reasoning_gym import factory
    except ImportError:
        raise UserError(f"The task {name} needs reasoning-gym. Install the gym extra: pip install '.[gym]'") from None
    if name not in factory.DATASETS:
        raise unknown("reasoning-gym task", name, factory.DATASETS)
    known = [field.name for field in dataclasses.fields(factory.DATASETS[name][1])]
    for option in options:
        if option not in known:
            raise unknown(f"option of gym:{name}:", option, known)
    try:
        dataset = factory.create_dataset(name, **options)
    except Exception as error:
        raise UserError(f"gym:{name} does not accept its options: {error}") from error
    failures = 0
    for index in range(len(dataset)):
        try:
            entry = dataset[index]
        except Exception as error:  # Generators search at random, and give up on some seeds.
            failures += 1
            if failures > max(8, index // 2):
                raise UserError(f"gym:{name} cannot make problems with these options: {error!r}") from error
            continue
        yield entry
