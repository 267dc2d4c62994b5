"""The arms of a sweep, each beside a baseline."""

import dataclasses
import html
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jaxreflect.errors import unknown
from jaxreflect.lab import attempts, tables, tuning_notes
from jaxreflect.lab.budgets import EqualBudgets
from jaxreflect.lab.estimates import Estimate, estimate
from jaxreflect.lab.loading import Folder, load_arms
from jaxreflect.lab.readings import BUDGETS, Reading, choose_metric, heading, is_share, place, read, shown, values
from jaxreflect.lab.records import AXES, Arm, Record
from jaxreflect.lab.tables import Table
from jaxreflect.run.evaluation.revising import ALONE, TOLD

_RATES = ("wrong_to_wrong", "wrong_to_right", "right_to_wrong", "right_to_right")
_TWO_ATTEMPTS = ("first_accuracy", "second_accuracy", *_RATES)
_MODES = {TOLD: "Told the verdict", ALONE: "Without the verifier"}
_WARNING = "Warning: "
_FIRST_AXES = ("step", "tokens", "seconds")  # In the CSV, whose later columns must not move these.


class Summary(NamedTuple):
    """One arm."""

    arm: Arm
    start: Estimate | None
    result: Estimate | None
    difference: Estimate | None  # None for the baseline.
    verdict: str
    totals: dict[str, float]  # The mean of each of the `AXES` at the end.
    two_attempts: dict[str, Estimate]  # By keys such as told/second_accuracy.


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The table of a comparison, which `print` and a notebook can show."""

    metric: str
    at: str
    baseline: str
    rows: Sequence[Summary] = dataclasses.field(repr=False)
    equal: EqualBudgets = dataclasses.field(repr=False)
    within: Sequence[attempts.Within] = dataclasses.field(repr=False)

    def tables(self) -> list[Table]:
        header = ["Arm", "Seeds", "At the start", heading(self.at), "Difference", "Verdict"]
        header += ["Steps", "Sampled tokens", "Problems", "Seconds"]
        found = [Table(header, [self._cells(row) for row in self.rows])]
        found += [*self.equal.tables(), *attempts.tables(self.within, self.at)]
        for mode, title in _MODES.items():
            header = [title, "First attempt", "Second attempt", *(key.replace("_", " ").capitalize() for key in _RATES)]
            cells = [
                [row.arm.name, *(shown(row.two_attempts.get(f"{mode}/{key}"), True) for key in _TWO_ATTEMPTS)]
                for row in self.rows
                if f"{mode}/second_accuracy" in row.two_attempts
            ]
            found += [Table(header, cells)] * bool(cells)
        return found + tuning_notes.tables(self.equal.arms)

    def _cells(self, row: Summary) -> list[str]:
        share, done, missing = is_share(self.metric), len(row.arm.records), len(row.arm.missing)
        values = [shown(row.start, share), shown(row.result, share), shown(row.difference, share, sign="+")]
        totals = [f"{row.totals[axis]:,.0f}" if done else "" for axis in AXES]
        return [row.arm.name, f"{done} of {done + missing}" if missing else str(done), *values, row.verdict, *totals]

    def notes(self) -> Iterator[str]:
        yield from (_WARNING + warning for warning in self.warnings())
        unit = ", in percent" * is_share(self.metric)
        yield (
            f"The metric is {self.metric}{unit}. A ± spans the 95% t interval over seeds, and leaves out the choice of "
            "evaluation problems. Differences are paired by seed, and not corrected for the number of arms."
        )
        hardware = sorted({record.hardware for row in self.rows for record in row.arm.records} - {""})
        yield "Seconds leave out compilation and evaluation." + f" Hardware: {'; '.join(hardware)}." * bool(hardware)
        yield from (*self.equal.notes(), *attempts.notes(self.within), *tuning_notes.notes(self.equal.arms))
        for row in self.rows:
            for seed, error in row.arm.missing.items():
                yield f"{row.arm.name}, seed {seed}, " + (f"failed: {error}" if error else "has not finished.")
            for record in row.arm.records:
                yield from (f"{row.arm.name}, seed {record.seed}, {fact}." for fact in _standing(record))
            if lacking := len(row.arm.records) - (row.result.seeds if row.result else 0):
                yield f"{row.arm.name} has no such value for {lacking} of its seeds."

    def warnings(self) -> Iterator[str]:
        """What could make a verdict misleading."""
        yield from self.equal.warnings()
        yield from attempts.warnings(self.within, self.metric)
        yield from tuning_notes.warnings(self.equal.arms, self.metric, {row.arm.name: row.result for row in self.rows})

    def markdown(self) -> str:
        """The tables and their notes as Markdown."""
        return "\n\n".join([*(table.markdown() for table in self.tables()), *map(tables.markdown_text, self.notes())])

    def latex(self) -> str:
        """The tables and their notes as LaTeX."""
        return "\n\n".join([*(table.latex() for table in self.tables()), *map(tables.latex_text, self.notes())])

    def csv(self) -> str:
        """Unrounded, with shares between 0 and 1."""
        twice = list(dict.fromkeys(key for row in self.rows for key in row.two_attempts))

        def fields(row: Summary) -> dict[str, Any]:
            name = row.arm.name
            line: dict[str, Any] = {"arm": name, "seeds": len(row.arm.records), "metric": self.metric, "at": self.at}
            line |= {"baseline": self.baseline, "verdict": row.verdict}
            line |= {axis: row.totals.get(axis) for axis in _FIRST_AXES}
            estimates = {"start": row.start, "result": row.result, "difference": row.difference}
            line |= _columns(estimates | {key: row.two_attempts.get(key) for key in twice})
            line |= {"problems": row.totals.get("problems"), "tuned": row.arm.tuning and row.arm.tuning.chosen}
            line |= _equal_columns("", self.equal, name)
            for within in self.within:
                line |= _reading_columns(f"within@{within.k}/", within.readings[name])
                line |= _equal_columns(f"within@{within.k}/", within.equal, name)
            return line

        lines = [*map(fields, self.rows)]
        return tables.as_csv([[*lines[0]], *([*line.values()] for line in lines)])

    def _repr_html_(self) -> str:
        kinds = ((note, "note warning" if note.startswith(_WARNING) else "note") for note in self.notes())
        notes = (f"<p class='{kind}'>{html.escape(note)}</p>" for note, kind in kinds)
        return "".join([*(f"<div class='wide'>{table.html()}</div>" for table in self.tables()), *notes])

    __str__ = markdown


def _columns(estimates: dict[str, Estimate | None]) -> dict[str, Any]:
    pairs = ((name, (found or [None] * 2)[:2]) for name, found in estimates.items())
    return {key: number for name, pair in pairs for key, number in zip((name, f"{name}_margin"), pair, strict=True)}


def _reading_columns(prefix: str, reading: Reading) -> dict[str, Any]:
    estimates = {f"{prefix}result": reading.result, f"{prefix}difference": reading.difference}
    return _columns(estimates) | {f"{prefix}verdict": reading.verdict}


def _equal_columns(prefix: str, equal: EqualBudgets, arm: str) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for axis, at in equal.places.items():
        name = f"{prefix}equal_{axis}"
        columns |= {name: int(at.partition("=")[2])} | _reading_columns(f"{name}/", equal.readings[arm][axis])
    return columns


def _standing(record: Record) -> Iterator[str]:
    config, step = record.config, int(record.total("step"))
    if "origin.run" in config:
        origin = config["origin.run"].rpartition("/")[2]
        yield f"is a fork of {origin} at step {config['origin.step']}, and its curve begins with that run's"
    if since := config.get("history.evaluated_since"):
        yield f"is evaluated in another way from step {since} on"
    targets = {axis: target for axis in BUDGETS if (target := config.get(f"until.{axis}"))}
    for axis, target in targets.items():
        if 0 < record.total(axis) < target:
            yield f"has reached only {record.total(axis):.0f} of the {target} {axis} in until.{axis}"
    if step < config["steps"] and not (config.get("token_budget") or config.get("turn_budget") or targets):
        yield f"has taken {step} of its {config['steps']} steps"


def compare_arms(arms: Sequence[Arm], metric: str | None, at: str, baseline: str | None) -> Comparison:
    metric, names = choose_metric(arms, metric), [arm.name for arm in arms]
    at, baseline = place(arms, metric, at), names[0] if baseline is None else baseline
    if baseline not in names:
        raise unknown("baseline", baseline, names)

    base = arms[names.index(baseline)]

    def summary(arm: Arm) -> Summary:
        totals = {axis: statistics.fmean(record.total(axis) for record in arm.records) for axis in AXES if arm.records}
        keys = (f"{mode}/{key}" for mode in _MODES for key in _TWO_ATTEMPTS)
        twice = {key: rate for key in keys if (rate := estimate([*values(arm, f"eval/{key}", at).values()]))}
        start = estimate([*values(arm, metric, "start").values()])
        return Summary(arm, start, *read(arm, base, metric, at), totals, twice)

    rows, equal = [summary(arm) for arm in arms], EqualBudgets.of(arms, base, metric)
    return Comparison(metric, at, baseline, rows, equal, attempts.within_each(arms, base, at, equal.places))


def compare(*folders: Folder, metric: str | None = None, at: str = "end", baseline: str | None = None) -> Comparison:
    """Compares the arms of sweeps, or single runs, at `at` and also at equal sampled tokens and at equal problems.

    Args:
      folders: folders or result files of sweeps, and run directories.
      metric: a key of `metrics.jsonl`. Default: `eval/accuracy`, or else `eval/pair_accuracy` or `reward`.
        `eval/within@K` is the success within K attempts, with whatever retries an arm has.
      at: `end`; `mean`, the mean of the curve over steps; or a budget such as `step=40`, `tokens=50000`,
        `problems=640` or `seconds=30`, between whose neighbours the curve is interpolated. `tokens` or `problems` alone
        is the target in `until` that all runs share, or else the most that all reached.
      baseline: the arm from which differences are taken. Default: the first.
    """
    return compare_arms(load_arms(folders), metric, at, baseline)
