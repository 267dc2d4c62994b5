"""The built-in data for environments: `levels`, which are seeds, and the lab's questions for searching."""

import dataclasses
import random

from jaxreflect.errors import unknown
from jaxreflect.options import build, option
from jaxreflect.tasks.lab import language
from jaxreflect.tasks.problem import Level, Problem

_FIRST_SEEDS = {"train": 0, "validation": 10_000_000, "test": 20_000_000}


@dataclasses.dataclass(frozen=True)
class _Options:
    size: int = option(512, "Levels in the split.", low=1, high=10_000_000)


def problems(spec: str, split: str) -> list[Problem]:
    """`spec` is what follows `levels:`."""
    options = dict(part.split("=", 1) for part in spec.split(":") if "=" in part)
    for split_named in (part for part in spec.split(":") if part and "=" not in part):
        if (split := split_named) not in _FIRST_SEEDS:
            raise unknown("split of levels:", split, _FIRST_SEEDS)
    seeds = range(_FIRST_SEEDS[split], _FIRST_SEEDS[split] + build(_Options, options, "levels:").size)
    return [Problem(f"level {seed}", f"Level {seed}", target=Level(seed)) for seed in seeds]


def held_out(spec: str) -> str:
    return "levels:test"


def lookup(word: str, meaning: str) -> Problem:
    columns = {"context": [[word, [f"It means {meaning}."]]]}
    return Problem(f"lookups:{word}", f"Look up {word}.", meaning, columns=columns)


def lookups(split: str) -> list[Problem]:
    """Each word is in one split, so a held-out one can only be looked up."""
    words = {"train": language.FAMILIAR[:48], "validation": language.FAMILIAR[48:64], "test": language.FAMILIAR[64:]}
    return [lookup(word, random.Random(word).choice(language.MISLEADING)) for word in words[split]]
