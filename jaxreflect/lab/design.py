"""What a sweep consists of: arms, and a run of each for every seed."""

import dataclasses
import hashlib
import itertools
import math
import numbers
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from jaxreflect import plugins
from jaxreflect.errors import UserError, refuse, unknown
from jaxreflect.methods.base import Method
from jaxreflect.methods.registry import find_method, method_name
from jaxreflect.run.config import load_config
from jaxreflect.run.settings import Resolved, resolve

Overrides = Mapping[str, Any]

_LONGEST_SLUG = 80
_FIRST_TRIAL_SEED = 1000
_TUNE_METRIC = "eval/accuracy"


class Job(NamedTuple):
    arm: str
    seed: int
    tuned: str = ""  # The name of the tuned values that it runs with. Other values make another run.

    def __str__(self) -> str:
        return f"{self.name}, seed {self.seed}"

    @property
    def name(self) -> str:
        return f"{self.arm} {self.tuned}" if self.tuned else self.arm

    @property
    def slug(self) -> str:
        """The arm as a file name."""
        plain = re.sub(r"[^a-z0-9_.+-]+", "-", self.name.lower()).strip("-.")
        digest = hashlib.sha256(self.name.encode(errors="replace")).hexdigest()[:8]
        return plain if 0 < len(plain) <= _LONGEST_SLUG else plain[: _LONGEST_SLUG - len(digest)] + digest


@dataclasses.dataclass(frozen=True)
class Sweep:
    """A set of runs to compare.

    Attributes:
      config: a shipped config or a Python file, as for `load_config`.
      arms: for each name, the dotted keys that it changes; `method` picks the method. The first is the baseline.
      seeds: how many, or which.
      shared: keys that every arm changes.
      tune: values to try, by dotted key. Every arm tries each combination on validation data, and is then compared
        with its best. A method's own key is tuned only where it exists.
      tune_on: the validation data, as for `data.eval`. Default: the validation split beside the test split.
      tune_metric: the evaluation metric that scores a trial at its end, or one for each arm that does not use
        `eval/accuracy`. A leading minus asks for the lowest.
      tune_seeds: how many seeds each value is tried with, counted from 1000, or which. None may be among `seeds`.
      tune_shared: keys that only the trials change, such as a shorter length.
    """

    config: str
    arms: Mapping[str, Overrides]
    seeds: int | Sequence[int] = 3
    shared: Overrides = dataclasses.field(default_factory=dict)
    _: dataclasses.KW_ONLY
    tune: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    tune_on: Any = None
    tune_metric: str | Mapping[str, str] = _TUNE_METRIC
    tune_seeds: int | Sequence[int] = 1
    tune_shared: Overrides = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.arms or not self.jobs:
            raise UserError("A sweep needs at least one arm and one seed.")
        if any(
            overrides.keys() & {"seed", "trl.seed"}
            for overrides in (self.shared, self.tune, self.tune_shared, *self.arms.values())
        ):
            raise UserError("A sweep sets the key seed itself. Say which with --seeds, as in --seeds 7,8.")
        for arm, overrides in self.arms.items():
            for key in _keys(overrides) & _keys(self.shared):
                raise UserError(f"{key} is set for all arms, and also by the arm {arm!r}. Set it in one place.")
        slugs: dict[str, str] = {}
        for arm in self.arms:
            if slugs.setdefault(slug := Job(arm, 0).slug, arm) != arm:
                raise UserError(f"The arms {slugs[slug]!r} and {arm!r} would share the folder {slug}. Rename one.")
        if self.tune:
            self._check_tuning()
        elif self.tune_on or self.tune_shared or (self.tune_metric, self.tune_seeds) != (_TUNE_METRIC, 1):
            raise UserError(
                "Nothing is tuned. Give the values too, as in --tune optimizer.learning_rate=2e-4,4e-4,8e-4."
            )

    def _check_tuning(self) -> None:
        setters = {"all arms": self.shared, "the trials": self.tune_shared}
        setters |= {f"the arm {arm!r}": overrides for arm, overrides in self.arms.items()}
        for key, values in self.tune.items():
            if isinstance(values, str) or not isinstance(values, Collection) or len({*map(_plain_text, values)}) < 2:
                raise UserError(f"To tune {key}, give it a list of at least two different values.")
            if not all(isinstance(value, str | numbers.Real | list | tuple | None) for value in values):
                raise UserError(f"The values of {key} name their runs, so give them as numbers, text or lists.")
            if key in ("method", "method.name") or key.startswith(("data.eval", "eval.problems")):
                raise UserError(f"{key} cannot be tuned, since it decides what is compared. Give it to the arms.")
            for setter in (setter for setter, overrides in setters.items() if key in overrides):
                raise UserError(f"{key} is tuned, and also set for {setter}. Leave out one of them.")
            if not any(self._arm_has(arm, key) for arm in self.arms):
                raise UserError(f"No arm has the key {key} to tune. See jaxreflect methods NAME.")
        for arm in () if isinstance(self.tune_metric, str) else self.tune_metric.keys() - self.arms.keys():
            raise unknown("arm to give a tuning metric:", arm, self.arms)
        for metric in (metric for metric in map(self.metric_of, self.arms) if not re.match("-?eval/", metric)):
            raise UserError(
                f"Tuning chooses by a metric of the validation data, such as eval/accuracy, not {metric!r}."
            )
        shared_seeds = sorted({job.seed for job in self.jobs}.intersection(self.trial_seeds))
        faults = {
            "Tuning needs at least one seed.": not self.trial_seeds,
            f"Tuning and the comparison share the seeds {shared_seeds}. Give --tune-seeds others.": shared_seeds,
            "The trials' data.eval is the validation data. Give it as tune_on.": "data.eval" in self.tune_shared,
        }
        refuse(faults)

    @property
    def trial_seeds(self) -> list[int]:
        if isinstance(self.tune_seeds, int):
            return list(range(_FIRST_TRIAL_SEED, _FIRST_TRIAL_SEED + self.tune_seeds))
        return list(dict.fromkeys(self.tune_seeds))

    def metric_of(self, arm: str) -> str:
        """What the arm is tuned by."""
        return self.tune_metric if isinstance(self.tune_metric, str) else self.tune_metric.get(arm, _TUNE_METRIC)

    def candidates(self, arm: str) -> dict[str, Overrides]:
        """Each combination of tuned values that the arm tries, by its name. Empty if the arm is not tuned."""
        keys = [key for key in self.tune if self._arm_has(arm, key)]
        combinations = itertools.product(*(map(_plain, self.tune[key]) for key in keys)) if keys else ()
        found = (dict(zip(keys, values, strict=True)) for values in combinations)
        return {" ".join(f"{key}={value}" for key, value in values.items()): values for values in found}

    def _arm_has(self, arm: str, key: str) -> bool:
        if not key.startswith("method."):
            return True
        given = {**self.shared, **self.arms[arm]}
        return _has(given.get("method.name") or given.get("method") or load_config(self.config).method.name, key)

    @property
    def jobs(self) -> list[Job]:
        """Seed by seed, so that a sweep that is cut short has whole pairs."""
        seeds = range(self.seeds) if isinstance(self.seeds, int) else dict.fromkeys(self.seeds)
        return [Job(arm, seed) for seed in seeds for arm in self.arms]

    def overrides(self, job: Job) -> Overrides:
        """All that the job changes in the config, but for the seed."""
        # A shared key of a method is for the arms that have it. If none has, it is refused.
        methods = {arm: overrides["method"] for arm, overrides in self.arms.items() if "method" in overrides}
        having = {
            key: {arm for arm in self.arms if arm not in methods or _has(methods[arm], key)} for key in self.shared
        }
        shared = {key: value for key, value in self.shared.items() if job.arm in having[key] or not having[key]}
        return {**shared, **self.arms[job.arm], **(self.candidates(job.arm)[job.tuned] if job.tuned else {})}

    def resolve(self, job: Job) -> Resolved:
        try:
            return resolve(load_config(self.config, {**self.overrides(job), "seed": job.seed}))
        except UserError as error:
            raise UserError(f"In the arm {job.arm!r}: {error}") from None


def _plain(value: Any) -> Any:
    """A number has one form, so that `4e-4` from the command line and 0.0004 from Python name the same runs."""
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        return value
    try:
        number = float(value)
    except ValueError:
        return value
    return value if not math.isfinite(number) else int(number) if number.is_integer() else number


def _plain_text(value: Any) -> str:
    return str(_plain(value))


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
