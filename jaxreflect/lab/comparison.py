"""The arms of a sweep, each beside a baseline."""

import dataclasses
import html
import math
import re
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreflect.errors import UserError, unknown
from jaxreflect.lab import tables
from jaxreflect.lab.estimates import Estimate, estimate, paired
from jaxreflect.lab.loading import Folder, load_arms
from jaxreflect.lab.records import AXES, Arm, Record
from jaxreflect.lab.tables import Table
from jaxreflect.run.evaluation.revising import ALONE, TOLD
from jaxreflect.tasks.data import test_split_of

_RATES = ("wrong_to_wrong", "wrong_to_right", "right_to_wrong", "right_to_right")
_TWO_ATTEMPTS = ("first_accuracy", "second_accuracy", *_RATES)
_MODES = {TOLD: "Told the verdict", ALONE: "Without the verifier"}
_SHARES = re.compile(r"(accuracy|pass@\d+|majority|(?<!_)cut_off|flat_groups|_to_(wrong|right))$")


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

    def tables(self) -> list[Table]:
        header = ["Arm", "Seeds", "At the start", _heading(self.at), "Difference", "Verdict"]
        header += ["Steps", "Sampled tokens", "Seconds"]
        found = [Table(header, [self._cells(row) for row in self.rows])]
        for mode, title in _MODES.items():
            header = [title, "First attempt", "Second attempt", *(key.replace("_", " ").capitalize() for key in _RATES)]
            cells = [
                [row.arm.name, *(_shown(row.two_attempts.get(f"{mode}/{key}"), True) for key in _TWO_ATTEMPTS)]
                for row in self.rows
                if f"{mode}/second_accuracy" in row.two_attempts
            ]
            found += [Table(header, cells)] * bool(cells)
        return found

    def _cells(self, row: Summary) -> list[str]:
        share, done, missing = is_share(self.metric), len(row.arm.records), len(row.arm.missing)
        values = [_shown(row.start, share), _shown(row.result, share), _shown(row.difference, share, sign="+")]
        totals = [f"{row.totals[axis]:,.0f}" if done else "" for axis in AXES]
        return [row.arm.name, f"{done} of {done + missing}" if missing else str(done), *values, row.verdict, *totals]

    def notes(self) -> Iterator[str]:
        unit = ", in percent" * is_share(self.metric)
        yield (
            f"The metric is {self.metric}{unit}. A ± spans the 95% t interval over seeds, and leaves out the choice of "
            "evaluation problems. Differences are paired by seed, and not corrected for the number of arms."
        )
        hardware = sorted({record.hardware for row in self.rows for record in row.arm.records} - {""})
        yield "Seconds leave out compilation and evaluation." + f" Hardware: {'; '.join(hardware)}." * bool(hardware)
        for row in self.rows:
            for seed, error in row.arm.missing.items():
                yield f"{row.arm.name}, seed {seed}, " + (f"failed: {error}" if error else "has not finished.")
            for record in row.arm.records:
                yield from (f"{row.arm.name}, seed {record.seed}, {fact}." for fact in _standing(record))
            if lacking := len(row.arm.records) - (row.result.seeds if row.result else 0):
                yield f"{row.arm.name} has no such value for {lacking} of its seeds."

    def markdown(self) -> str:
        """The tables and their notes as Markdown."""
        return "\n\n".join([*(table.markdown() for table in self.tables()), *map(tables.markdown_text, self.notes())])

    def latex(self) -> str:
        """The tables and their notes as LaTeX."""
        return "\n\n".join([*(table.latex() for table in self.tables()), *map(tables.latex_text, self.notes())])

    def csv(self) -> str:
        """Unrounded, with shares between 0 and 1."""
        twice = list(dict.fromkeys(key for row in self.rows for key in row.two_attempts))
        names = [f"{name}{part}" for name in ("start", "result", "difference", *twice) for part in ("", "_margin")]
        lines: list[list[Any]] = [["arm", "seeds", "metric", "at", "baseline", "verdict", *AXES, *names]]
        for row in self.rows:
            estimates = [row.start, row.result, row.difference, *map(row.two_attempts.get, twice)]
            line = [row.arm.name, len(row.arm.records), self.metric, self.at, self.baseline, row.verdict]
            line += [
                *map(row.totals.get, AXES),
                *(number for value in estimates for number in (value or [None] * 2)[:2]),
            ]
            lines.append(line)
        return tables.as_csv(lines)

    def _repr_html_(self) -> str:
        notes = (f"<p class='note'>{html.escape(note)}</p>" for note in self.notes())
        return "".join([*(f"<div class='wide'>{table.html()}</div>" for table in self.tables()), *notes])

    __str__ = markdown


def _standing(record: Record) -> Iterator[str]:
    config, step = record.config, int(record.total("step"))
    if "origin.run" in config:
        origin = config["origin.run"].rpartition("/")[2]
        yield f"is a fork of {origin} at step {config['origin.step']}, and its curve begins with that run's"
    if since := config.get("history.evaluated_since"):
        yield f"is evaluated in another way from step {since} on"
    if step < config["steps"] and not (config.get("token_budget") or config.get("turn_budget")):
        yield f"has taken {step} of its {config['steps']} steps"


def is_share(metric: str) -> bool:
    return bool(_SHARES.search(metric))


def _heading(at: str) -> str:
    axis, _, amount = at.partition("=")
    return {"end": "At the end", "mean": "Mean of the curve", "step": f"At step {amount}"}.get(
        axis, f"At {amount} {axis}"
    )


def _shown(value: Estimate | None, share: bool, sign: str = "") -> str:
    if value is None:
        return ""
    scale, digits = (100, ".1f") if share else (1, ".4g")
    return f"{value.mean * scale:{sign}{digits}}" + (
        "" if value.margin is None else f" ± {value.margin * scale:{digits}}"
    )


def choose_metric(arms: Sequence[Arm], metric: str | None) -> str:
    known = dict.fromkeys(key for arm in arms for record in arm.records for key in record.metrics)
    if metric is None:
        return next((key for key in ("eval/accuracy", "reward", "loss") if key in known), "eval/accuracy")
    if metric not in known:
        raise unknown("metric", metric, known)
    return metric


def _value(record: Record, metric: str, at: str) -> float | None:
    if not (curve := record.curve(metric)):
        return None
    values = [point["value"] for point in curve]
    if at in ("start", "end") or (at == "mean" and len(curve) == 1):
        return values[0 if at == "start" else -1]
    axis, _, amount = at.partition("=")
    places = [point["step" if at == "mean" else axis] for point in curve]
    if at == "mean":
        return float(np.trapezoid(values, places) / (places[-1] - places[0]))
    return float(np.interp(float(amount), places, values)) if places[0] <= float(amount) <= places[-1] else None


def _place(arms: Sequence[Arm], metric: str, at: str) -> str:
    """`at`, checked, and with a bare axis replaced by the most that every run has reached."""
    if at in AXES:
        ends = [curve[-1][at] for arm in arms for record in arm.records if (curve := record.curve(metric))]
        return f"{at}={math.floor(min(filter(None, ends), default=0))}"
    if at not in ("end", "mean") and not re.fullmatch(rf"({'|'.join(AXES)})=\d+(\.\d+)?(e\d+)?", at):
        raise UserError(f"Cannot compare at {at!r}. Give end, mean, or step, tokens or seconds, as in tokens=50000.")
    return at


def _problems(arm: Arm) -> tuple[list[str], int]:
    """Which the arm was evaluated on."""
    config = arm.records[0].config
    train = config["data.train"]  # A report must not download a hub's data set only to learn its splits.
    tested = train if train.startswith("hf:") else test_split_of(train) or train
    return config["data.eval"] or [tested], config["eval.problems"]


def _changed_at(arm: Arm) -> int:
    """The step from which a resume or a fork changed what the evaluation measures, or 0."""
    return max(record.config.get("history.evaluated_since", 0) for record in arm.records)


def compare_arms(arms: Sequence[Arm], metric: str | None, at: str, baseline: str | None) -> Comparison:
    metric, names = choose_metric(arms, metric), [arm.name for arm in arms]
    at, baseline = _place(arms, metric, at), names[0] if baseline is None else baseline
    if baseline not in names:
        raise unknown("baseline", baseline, names)

    base = arms[names.index(baseline)]

    def values(arm: Arm, key: str, place: str) -> dict[int, float]:
        return {record.seed: value for record in arm.records if (value := _value(record, key, place)) is not None}

    def summary(arm: Arm) -> Summary:
        start, result = values(arm, metric, "start"), values(arm, metric, at)
        difference = None if arm is base else paired(result, values(base, metric, at))
        verdict = difference.verdict if difference else "baseline" * (arm is base)
        if difference and metric.startswith("eval/") and _problems(arm) != _problems(base):
            verdict = "other evaluation problems"
        elif difference and metric.startswith("eval/") and _changed_at(arm) != _changed_at(base):
            verdict = "another evaluation"
        totals = {axis: statistics.fmean(record.total(axis) for record in arm.records) for axis in AXES if arm.records}
        keys = (f"{mode}/{key}" for mode in _MODES for key in _TWO_ATTEMPTS)
        twice = {key: rate for key in keys if (rate := estimate([*values(arm, f"eval/{key}", at).values()]))}
        return Summary(
            arm, estimate([*start.values()]), estimate([*result.values()]), difference, verdict, totals, twice
        )

    return Comparison(metric, at, baseline, [summary(arm) for arm in arms])


def compare(*folders: Folder, metric: str | None = None, at: str = "end", baseline: str | None = None) -> Comparison:
    """Compares the arms of sweeps, or single runs.

    Args:
      folders: folders or result files of sweeps, and run directories.
      metric: a key of `metrics.jsonl`. Default: `eval/accuracy`, or `reward` if nothing was evaluated.
      at: `end`; `mean`, the mean of the curve over steps; or a budget such as `step=40`, `tokens=50000` or
        `seconds=30`, between whose neighbours the curve is interpolated. `tokens` alone is the most that all reached.
      baseline: the arm from which differences are taken. Default: the first.
    """
    return compare_arms(load_arms(folders), metric, at, baseline)
