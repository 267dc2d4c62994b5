"""What is kept of a run for comparing it: a few kilobytes, which can be committed."""

import dataclasses
import itertools
import json
import math
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreflect import files
from jaxreflect.errors import UserError
from jaxreflect.run.monitoring.diagnostics import Diagnostics
from jaxreflect.run.problem_counts import logged_problems
from jaxreflect.run.storage.directory import RunDirectory, config_changes, flatten
from jaxreflect.run.storage.history import History

FORMAT = 1
AXES = ("step", "tokens", "problems", "seconds")  # Each counts from the start of the run.
# A resume may change these, but they change what a result says.
_MEASURED_BY = ("engine.dtype", "eval.", "data.eval", "token_budget", "turn_budget", "until.")

Line = Mapping[str, Any]
Columns = dict[str, list[Any]]


@dataclasses.dataclass(frozen=True)
class Record:
    """One run.

    Attributes:
      config: by dotted key.
      training: the `AXES`, and each metric's mean since the entry before.
      evaluations: the `AXES`, and the metrics of each evaluation.
      warnings: a step and a text for each.
      run: its directory, if that is at hand.
    """

    arm: str
    seed: int
    config: Mapping[str, Any]
    training: Columns
    evaluations: Columns
    warnings: Sequence[Sequence[Any]]
    hardware: str = ""
    run: files.Location | None = None

    @property
    def metrics(self) -> list[str]:
        return [key for key in (*self.evaluations, *self.training) if key not in AXES]

    def changes(self, config: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
        """What would make a run of `config` answer another question. A resume allows a little more."""
        # A run of the first release has no fingerprint of its code, and is given the benefit of the doubt.
        knows_code = "code_changes" in self.config
        new = {key: value for key, value in flatten(config).items() if knows_code or not key.startswith("code")}
        return config_changes(self.config, new, defaults, also=_MEASURED_BY)

    def total(self, axis: str) -> float:
        return (self.training.get(axis) or [0])[-1]

    def logged_as(self, metric: str) -> str:
        """The metric's key in this run. Success within k attempts has another name with each kind of retry."""
        if not (found := re.fullmatch(r"(eval/(?:.+/)?)within@(\d+)", metric)):
            return metric
        prefix, k = found.groups()
        same = {"1": f"{prefix}accuracy", "2": f"{prefix}told/second_accuracy"}
        keys = [metric, f"{prefix}told/within@{k}", same.get(k, metric), f"{prefix}pass@{k}"]
        return next((key for key in keys if key in self.evaluations), metric)

    def curve(self, metric: str) -> list[dict[str, float]]:
        """The `AXES` and the `value` wherever the metric has one."""
        metric = self.logged_as(metric)
        columns = self.evaluations if metric in self.evaluations else self.training
        found = ((index, value) for index, value in enumerate(columns.get(metric, ())) if value is not None)
        return [{"value": value, **{axis: columns[axis][index] for axis in AXES}} for index, value in found]

    def encode(self) -> bytes:
        """JSON, with a line for each field."""
        fields = {"format_version": FORMAT} | {key: value for key, value in vars(self).items() if key != "run"}
        lines = (f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in fields.items())
        return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


class Tuning(NamedTuple):
    """An arm's trials on validation data.

    Attributes:
      metric: what scores a trial at its end. A leading minus asks for the lowest.
      candidates: the values of the tuned keys, by a name such as `optimizer.learning_rate=0.0004`.
      scores: by candidate, one for each of the `seeds`, or None for a trial that has not finished.
      chosen: the best candidate, once all trials have finished.
      error: why a trial failed.
    """

    metric: str
    data: Sequence[str]
    seeds: Sequence[int]
    candidates: Mapping[str, Mapping[str, Any]]
    scores: Mapping[str, Sequence[float | None]]
    chosen: str | None
    error: str | None = None


class Arm(NamedTuple):
    name: str
    records: Sequence[Record]  # One for each seed.
    missing: Mapping[int, str | None]  # By seed, the error of a run without a result, or None if it has not ended.
    tuning: Tuning | None = None


def read_json(file: files.Location) -> dict[str, Any] | None:
    """The fields of one of a sweep's files, or None if it does not exist."""
    with files.explained("read", file):
        content = files.read(file)
    try:
        fields = None if content is None else dict(json.loads(content))
        is_newer = fields is not None and fields.pop("format_version") > FORMAT
    except (ValueError, TypeError, KeyError):
        raise UserError(f"{file} is damaged, or was not written by a sweep. Move it away.") from None
    if is_newer:
        raise UserError(f"{file} was written by a newer jaxreflect. Upgrade to open it.")
    return fields


def read_record(file: files.Location) -> Record | None:
    try:
        return None if (fields := read_json(file)) is None else with_problems(Record(**fields))
    except TypeError:
        raise UserError(f"{file} is not the result of a run. Move it away.") from None


def with_problems(record: Record) -> Record:
    """Adds that axis to a record that was stored without it. Each entry of its training metrics spans some steps."""
    training = record.training
    if "problems" in training or "problems" in record.evaluations:
        return record
    steps, prompts = [0, *training.get("step", ())], record.config["rollout.prompts"]

    def per_step(index: int) -> float:
        line = {key: column[index] for key, column in training.items() if column[index] is not None}
        # Only some steps of an entry may have been fine-tuning. How many is lost, so it is taken to be half.
        if "tuning/kept" in line and line.get("tokens/sampled"):
            return logged_problems({key: line[key] for key in line if key != "tuning/kept"}, prompts) / 2
        return logged_problems(line, prompts)

    totals = np.cumsum([0, *(np.diff(steps) * [*map(per_step, range(len(steps) - 1))])])

    def counted(columns: Columns) -> Columns:
        return columns and columns | {"problems": [round(total) for total in np.interp(columns["step"], steps, totals)]}

    return dataclasses.replace(record, training=counted(training), evaluations=counted(record.evaluations))


def summarise(run: RunDirectory, arm: str, points: int) -> Record:
    """With at most `points` entries of training metrics."""
    config = flatten({key: value for key, value in (run.stored() or {}).items() if key != "history"})
    if since := History.of(run.stored() or {}).evaluated_since:
        config["history.evaluated_since"] = since
    lines = _with_axes(run.metrics(), config["rollout.prompts"])
    if not lines:
        raise UserError(f"The run in {run.path} has logged nothing yet.")
    diagnostics = Diagnostics(config)
    warnings = [(line["step"], text) for line in lines for text in diagnostics(line)]
    steps = [_only(line, evaluation=False) for line in lines if line["step"]]
    size = max(math.ceil(len(steps) / points), 1)
    training = _columns([_merged(steps[start : start + size]) for start in range(0, len(steps), size)])
    evaluations = _columns([_only(line, evaluation=True) for line in lines if "time/eval" in line])
    return Record(arm, config["seed"], config, training, evaluations, warnings, run=run.path)


def _with_axes(lines: Sequence[Line], prompts: int) -> list[Line]:
    """Seconds leave out compilation, of which a sweep's first run would bear all: such a step counts as a usual one."""
    times = [(line.get("time/step", 0), line.get("time/compile", 0) > 0) for line in lines]
    usual = statistics.median([seconds for seconds, compiled in times if seconds and not compiled] or [math.inf])
    seconds = itertools.accumulate(min(time, usual) if compiled else time for time, compiled in times)
    tokens = itertools.accumulate(line.get("tokens/sampled", 0) for line in lines)
    problems = itertools.accumulate(logged_problems(line, prompts) for line in lines)
    totals = zip(tokens, problems, seconds, strict=True)
    return [{**line, **dict(zip(AXES[1:], total, strict=True))} for line, total in zip(lines, totals, strict=True)]


def _only(line: Line, evaluation: bool) -> Line:
    def is_kept(key: str) -> bool:
        return key in AXES or (key.startswith("eval/") == evaluation and not key.startswith("time/"))

    return {key: value for key, value in line.items() if is_kept(key) and isinstance(value, int | float)}


def _merged(lines: Sequence[Line]) -> Line:
    keys = dict.fromkeys(key for line in lines for key in line)
    means = {key: statistics.fmean(line[key] for line in lines if key in line) for key in keys}
    return means | {axis: lines[-1][axis] for axis in AXES}


def _columns(lines: Sequence[Line]) -> Columns:
    keys = dict.fromkeys(key for line in lines for key in line)
    return {key: [short(line.get(key)) for line in lines] for key in keys}


def short(value: Any) -> Any:
    """Five digits of a float."""
    if not isinstance(value, float):
        return value
    return int(value) if value.is_integer() else float(f"{value:.5g}")
