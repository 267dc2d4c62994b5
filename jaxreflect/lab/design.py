"""What a sweep consists of: arms, and a run of each for every seed."""

import dataclasses
import hashlib
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxreflect import plugins
from jaxreflect.errors import UserError
from jaxreflect.methods.base import Method
from jaxreflect.methods.registry import find_method, method_name
from jaxreflect.run.config import load_config
from jaxreflect.run.settings import Resolved, resolve

Overrides = Mapping[str, Any]

_LONGEST_SLUG = 80


class Job(NamedTuple):
    arm: str
    seed: int

    def __str__(self) -> str:
        return f"{self.arm}, seed {self.seed}"

    @property
    def slug(self) -> str:
        """The arm as a file name."""
        plain = re.sub(r"[^a-z0-9_.+-]+", "-", self.arm.lower()).strip("-.")
        digest = hashlib.sha256(self.arm.encode(errors="replace")).hexdigest()[:8]
        return plain if 0 < len(plain) <= _LONGEST_SLUG else plain[: _LONGEST_SLUG - len(digest)] + digest


@dataclasses.dataclass(frozen=True)
class Sweep:
    """A set of runs to compare.

    Attributes:
      config: a shipped config or a Python file, as for `load_config`.
      arms: for each name, the dotted keys that it changes; `method` picks the method. The first is the baseline.
      seeds: how many, or which.
      shared: keys that every arm changes.
    """

    config: str
    arms: Mapping[str, Overrides]
    seeds: int | Sequence[int] = 3
    shared: Overrides = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.arms or not self.jobs:
            raise UserError("A sweep needs at least one arm and one seed.")
        if any(overrides.keys() & {"seed", "trl.seed"} for overrides in (self.shared, *self.arms.values())):
            raise UserError("A sweep sets the key seed itself. Say which with --seeds, as in --seeds 7,8.")
        for arm, overrides in self.arms.items():
            for key in _keys(overrides) & _keys(self.shared):
                raise UserError(f"{key} is set for all arms, and also by the arm {arm!r}. Set it in one place.")
        slugs: dict[str, str] = {}
        for arm in self.arms:
            if slugs.setdefault(slug := Job(arm, 0).slug, arm) != arm:
                raise UserError(f"The arms {slugs[slug]!r} and {arm!r} would share the folder {slug}. Rename one.")

    @property
    def jobs(self) -> list[Job]:
        """Seed by seed, so that a sweep that is cut short has whole pairs."""
        seeds = range(self.seeds) if isinstance(self.seeds, int) else dict.fromkeys(self.seeds)
        return [Job(arm, seed) for seed in seeds for arm in self.arms]

    def resolve(self, job: Job) -> Resolved:
        try:
            # A shared key of a method is for the arms that have it. If none has, it is refused.
            methods = {arm: overrides["method"] for arm, overrides in self.arms.items() if "method" in overrides}
            having = {
                key: {arm for arm in self.arms if arm not in methods or _has(methods[arm], key)} for key in self.shared
            }
            shared = {key: value for key, value in self.shared.items() if job.arm in having[key] or not having[key]}
            return resolve(load_config(self.config, {**shared, **self.arms[job.arm], "seed": job.seed}))
        except UserError as error:
            raise UserError(f"In the arm {job.arm!r}: {error}") from None


def _keys(overrides: Overrides) -> set[str]:
    return {"method" if key == "method.name" else key for key in overrides}


def grid(
    methods: Sequence[str | type[Method]], values: Mapping[str, Sequence[Any]] | None = None
) -> dict[str, Overrides]:
    """An arm for each method and each combination of `values`. A method's own key varies only where it exists."""
    values, arms = values or {}, dict[str, Overrides]()
    full = {method: method_name(method) for method in methods}
    for key, choices in values.items():
        if isinstance(choices, str) or not choices:
            raise UserError(f"Give {key} a list of values.")
        if not any(_has(method, key) for method in methods):
            raise UserError(f"None of {', '.join(full.values())} has the key {key}. See jaxreflect methods NAME.")
    short = {method: method.rpartition(":")[2] if isinstance(method, str) else method.__name__ for method in methods}
    for method, name in (short if len(set(short.values())) == len(short) else full).items():
        keys = [key for key in values if _has(method, key)]
        for chosen in itertools.product(*(values[key] for key in keys)):
            changes = dict(zip(keys, chosen, strict=True))
            parts = [f"{key.removeprefix('method.')}={value}" for key, value in changes.items()]
            arms[" ".join([name, *parts])] = {"method": method, **changes}
    return arms


def _has(method: str | type[Method], key: str) -> bool:
    section, _, name = key.partition(".")
    return section != "method" or name in (field.name for field in dataclasses.fields(find_method(method)))


def load_sweep(path: str) -> Sweep:
    """What `get_sweep` in a Python file returns."""
    get_sweep = getattr(plugins.load_module(path), "get_sweep", None)
    with plugins.blame(path):
        found = get_sweep() if callable(get_sweep) else None
    if not isinstance(found, Sweep):
        raise UserError(f"{path} must define get_sweep(), which returns a jaxreflect.lab.Sweep.")
    return found
