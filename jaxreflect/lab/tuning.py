"""Tuning inside a sweep: a trial for each arm and each tuned value, and the choice among them."""

import dataclasses
import itertools
import statistics
from collections.abc import Iterator, Mapping
from typing import Any

from jaxreflect.errors import unknown
from jaxreflect.lab import readings
from jaxreflect.lab.design import Job, Sweep
from jaxreflect.lab.folder import SweepFolder
from jaxreflect.lab.records import Record, Tuning
from jaxreflect.lab.validation import validation_sets


@dataclasses.dataclass(frozen=True)
class Trials:
    """The trials of `design`, as a sweep of their own.

    Attributes:
      validation: for each tuned arm, the sets that its trials are evaluated on.
    """

    design: Sweep
    folder: SweepFolder
    validation: Mapping[str, tuple[str, ...]]
    _scores: dict[Job, float] = dataclasses.field(default_factory=dict)  # Of the trials that are known to be finished.

    @classmethod
    def of(cls, design: Sweep, folder: SweepFolder) -> "Trials":
        tuned = [arm for arm in design.arms if design.candidates(arm)]
        configs = {arm: design.resolve(Job(arm, 0)) for arm in tuned}
        return cls(design, SweepFolder(folder.path / "tuning"), validation_sets(configs, design.tune_on))

    def _trials(self) -> Iterator[Job]:
        """A trial of every arm comes before the second of any, so that a mistake in an arm shows early."""
        by_arm = [[Job(arm, 0, name) for name in self.design.candidates(arm)] for arm in self.validation]
        return (job for jobs in itertools.zip_longest(*by_arm) for job in jobs if job)

    @property
    def sweep(self) -> Sweep:
        def overrides(job: Job) -> dict[str, Any]:
            return {**self.design.overrides(job), **self.design.tune_shared, "data.eval": self.validation[job.arm]}

        return Sweep(self.design.config, {job.name: overrides(job) for job in self._trials()}, self.design.trial_seeds)

    def check_metric(self, trial: Job) -> None:
        """Which metrics an arm has shows only when it has been evaluated."""
        [arm] = (job.arm for job in self._trials() if job.name == trial.arm)
        if record := self.folder.result(trial):
            self._score(arm, record)

    def _score(self, arm: str, record: Record) -> float:
        metric = self.design.metric_of(arm).removeprefix("-")
        if (score := readings.value(record, metric, "end")) is None:
            known = [key for key in record.metrics if key.startswith("eval/")]
            raise unknown(f"metric to tune {arm} by:", metric, known, "The finished trials are kept.")
        return score

    def outcomes(self) -> dict[str, Tuning]:
        """What the finished trials show. An arm's values are chosen once all its trials have finished."""
        sweep = self.sweep
        begun = self.folder.as_begun(sweep, sweep.jobs)
        return {arm: self._outcome(arm, begun) for arm in self.validation}

    def _outcome(self, arm: str, sweep: Sweep) -> Tuning:
        candidates, metric, errors = self.design.candidates(arm), self.design.metric_of(arm), list[str]()

        def score(trial: Job) -> float | None:
            record = None if trial in self._scores else self.folder.result(trial)
            if record and self.folder.is_finished(trial, sweep.resolve(trial)):
                self._scores[trial] = self._score(arm, record)
            if trial not in self._scores and (error := self.folder.failure(trial)):
                errors.append(f"The trial {trial}: {error}")
            return self._scores.get(trial)

        seeds = self.design.trial_seeds
        scores = {name: [score(Job(Job(arm, 0, name).name, seed)) for seed in seeds] for name in candidates}
        chosen = _best(scores, lowest=metric.startswith("-"))
        return Tuning(metric, [*map(str, self.validation[arm])], seeds, candidates, scores, chosen, *errors[:1])


def _best(scores: Mapping[str, list[Any]], lowest: bool) -> str | None:
    """Of equal scores it takes the one nearest the middle of the grid."""
    if any(None in each for each in scores.values()):
        return None
    names, sign = list(scores), -1 if lowest else 1

    def rank(place: int) -> tuple[float, float]:
        return round(sign * statistics.fmean(scores[names[place]]), 9), -abs(place - (len(names) - 1) / 2)

    return names[max(range(len(names)), key=rank)]
