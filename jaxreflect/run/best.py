"""Ranks a run's steps by an evaluation metric, for `checkpoint.keep_best` and `RUN@best`."""

from collections.abc import Container, Iterable, Mapping
from typing import Any

from jaxreflect.errors import UserError, unknown

DEFAULT_METRIC = "eval/accuracy"

Line = Mapping[str, Any]


def evaluations(lines: Iterable[Line], since: int) -> list[Line]:
    return [line for line in lines if "time/eval" in line and line["step"] >= since]


def best_step(lines: Iterable[Line], metric: str, among: Container[int] | None = None) -> int | None:
    """The earliest step with the highest value, or with the lowest if `metric` begins with a minus."""
    name, sign = metric.removeprefix("-"), -1 if metric.startswith("-") else 1
    ranked = [line for line in lines if line.get(name) is not None and (among is None or line["step"] in among)]
    return max(ranked, key=lambda line: sign * line[name])["step"] if ranked else None


def missing_metric(line: Line, metric: str) -> UserError | None:
    """The error for a metric that this evaluation does not have."""
    known, name = [key for key in line if key.startswith("eval/")], metric.removeprefix("-")
    return None if name in known else unknown("metric in checkpoint.keep_best:", name, known)
