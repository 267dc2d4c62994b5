"""Success within k attempts, for each arm and each k."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from jaxreflect.lab.budgets import EqualBudgets
from jaxreflect.lab.readings import Reading, heading, read_strictly, shown
from jaxreflect.lab.records import Arm, Record
from jaxreflect.lab.tables import Table
from jaxreflect.methods.registry import METHODS
from jaxreflect.run.evaluation.revising import ALONE, TOLD

_WITHIN = re.compile(r"eval/(?:told/)?within@(\d+)")
_UNMEASURED = "not measured"


class Within(NamedTuple):
    """One number of attempts."""

    k: int
    readings: Mapping[str, Reading]  # By arm, where the comparison is read.
    equal: EqualBudgets


def within_each(arms: Sequence[Arm], base: Arm, at: str, places: Mapping[str, str]) -> list[Within]:
    """Empty unless some arm was evaluated with retries that stop at a success."""
    keys = (key for arm in arms for record in arm.records for key in record.evaluations)
    most = max((int(found[1]) for key in keys if (found := _WITHIN.fullmatch(key))), default=0)
    metrics = {count: f"eval/within@{count}" for count in range(1, most + 1)}
    return [
        Within(
            count,
            {arm.name: read_strictly(arm, base, metric, at) for arm in arms},
            EqualBudgets.of(arms, base, metric, places),
        )
        for count, metric in metrics.items()
    ]


def retries_of(record: Record) -> str:
    """What makes the run's later attempts."""
    if not record.curve("eval/within@2"):
        return _UNMEASURED
    has_retried = any(f"eval/{mode}/second_accuracy" in record.evaluations for mode in (TOLD, ALONE))
    if not has_retried or record.logged_as("eval/within@2") == "eval/pass@2":
        return "independent"
    if not record.config.get("eval.retry_prompt"):
        return "its own"
    if method := METHODS.get(record.config["method.name"]):
        return "its own" if method().answers_twice else "plain"
    return "its own or plain"  # A report does not run a user's code to find out.


def tables(found: Sequence[Within], at: str) -> list[Table]:
    if not found:
        return []
    arms, places = found[0].equal.arms, found[-1].equal.places
    axes = [axis for axis, equal in places.items() if equal != at and len(arms) > 1]
    titles = [heading(at), *(heading(places[axis]) for axis in axes)]

    def cells(reading: Reading | None) -> list[str]:
        if reading is None or reading.difference is None:
            return [shown(reading.result, True) if reading else "", ""]
        return [shown(reading.result, True), f"{shown(reading.difference, True, sign='+')}, {reading.verdict}"]

    def row(arm: Arm, within: Within) -> list[str]:
        readings = [within.readings[arm.name], *map(within.equal.readings[arm.name].get, axes)]
        return [arm.name, retries_of(arm.records[0]), str(within.k), *(c for r in readings for c in cells(r))]

    rows = [row(arm, within) for within in found for arm in arms if within.readings[arm.name].result]
    header = [cell for title in titles for cell in (title, "Difference")]
    return [Table(["Success within k attempts", "Retries", "k", *header], rows)]


def warnings(found: Sequence[Within], metric: str) -> Iterator[str]:
    """Leaves out those that the comparison gives for its own metric."""
    for within in found:
        if within.equal.metric != metric and (within.k, metric) != (1, "eval/accuracy"):
            yield from within.equal.warnings(f" within {within.k} attempt{'s' * (within.k > 1)}")


def notes(found: Sequence[Within]) -> Iterator[str]:
    arms = found[0].equal.arms if found else ()
    kinds = {retries_of(arm.records[0]) for arm in arms if arm.records}
    if "independent" in kinds:
        yield "An independent retry starts afresh, and knows nothing of the attempts before it."
    if kinds & {"plain", "its own or plain"}:
        yield "A plain retry follows the failed attempt and eval.retry_prompt, with no reflection."
    if _UNMEASURED in kinds and not any(run.config.get("env.name") for arm in arms for run in arm.records):
        yield "eval.retry_prompt gives plain retries to the methods that answer once."
