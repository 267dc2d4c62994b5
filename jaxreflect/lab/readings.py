"""A metric of an arm at one place on its curves, beside that of a baseline."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxreflect.errors import UserError, unknown
from jaxreflect.lab.estimates import Estimate, estimate, paired
from jaxreflect.lab.records import AXES, Arm, Record
from jaxreflect.tasks.data import test_split_of

BUDGETS = ("tokens", "problems")  # Every comparison is read at an equal amount of each.
SPARSE = "too few evaluations"

_USUAL = ("eval/accuracy", "eval/pair_accuracy", "reward", "loss")  # The default metric is the first that is logged.
_NEAR = 1 / 8  # Of a run's steps: how far a reading may lie from an evaluation.
_SHARES = re.compile(r"(accuracy|(pass|within|after)@\d+|majority|(?<!_)cut_off|flat_groups|_to_(wrong|right))$")


class Reading(NamedTuple):
    result: Estimate | None
    difference: Estimate | None  # None for the baseline.
    verdict: str


def is_share(metric: str) -> bool:
    return bool(_SHARES.search(metric))


def shown(value: Estimate | None, share: bool, sign: str = "") -> str:
    if value is None:
        return ""
    scale, digits = (100, ".1f") if share else (1, ".4g")
    return f"{value.mean * scale:{sign}{digits}}" + (
        "" if value.margin is None else f" ± {value.margin * scale:{digits}}"
    )


def heading(at: str) -> str:
    axis, _, amount = at.partition("=")
    return {"end": "At the end", "mean": "Mean of the curve", "step": f"At step {amount}"}.get(
        axis, f"At {amount} {axis}"
    )


def choose_metric(arms: Sequence[Arm], metric: str | None) -> str:
    records = [record for arm in arms for record in arm.records]
    known = dict.fromkeys(key for record in records for key in record.metrics)
    if metric is None:
        return next((key for key in _USUAL if key in known), _USUAL[0])
    if not any(record.logged_as(metric) in record.metrics for record in records):
        raise unknown("metric", metric, known)
    return metric


def place(arms: Sequence[Arm], metric: str, at: str) -> str:
    """`at`, checked. A bare axis becomes the runs' shared target in `until`, or else the most that all reached."""
    if at in AXES:
        curves = ((record, record.curve(metric)) for arm in arms for record in arm.records)
        # A run that has sampled nothing takes no part in a comparison at equal tokens.
        counted = [(record, curve[-1][at]) for record, curve in curves if curve and curve[-1][at]]
        reached = math.floor(min((end for _, end in counted), default=0))
        targets = {record.config.get(f"until.{at}") or reached for record, _ in counted}
        return f"{at}={min(reached, *targets) if len(targets) == 1 else reached}"
    if at not in ("end", "mean") and not re.fullmatch(rf"({'|'.join(AXES)})=\d+(\.\d+)?(e\d+)?", at):
        raise UserError(
            f"Cannot compare at {at!r}. Give end, mean, or step, tokens, problems or seconds, as in tokens=50000."
        )
    return at


def neighbours(record: Record, metric: str, at: str) -> list[dict[str, float]]:
    """The points of the curve that give its value at a budget: one that was measured there, two around it, or none."""
    axis, _, text = at.partition("=")
    curve, amount = record.curve(metric), float(text)
    if not curve or not curve[0][axis] <= amount <= curve[-1][axis]:
        return []
    # Steps that only fine-tune spend nothing, so of the points at one amount the last shows what it has bought.
    last_at = {point[axis]: point for point in curve}
    if amount in last_at:
        return [last_at[amount]]
    index, after = next((index, point) for index, point in enumerate(curve) if point[axis] > amount)
    if record.config.get(f"until.{axis}") == amount and metric.startswith("eval/"):
        # The run evaluated in the step that reached this target, unless a resume set the target after passing it.
        totals = zip(record.training["step"], record.training[axis], strict=True)
        if all(total < amount for step, total in totals if step < after["step"]):
            return [last_at[after[axis]]]
    return [curve[index - 1], after]


def value(record: Record, metric: str, at: str) -> float | None:
    if not (curve := record.curve(metric)):
        return None
    if at in ("start", "end") or (at == "mean" and len(curve) == 1):
        return curve[0 if at == "start" else -1]["value"]
    if at == "mean":
        steps = [point["step"] for point in curve]
        return float(np.trapezoid([point["value"] for point in curve], steps) / (steps[-1] - steps[0]))
    if not (points := neighbours(record, metric, at)):
        return None
    axis, _, amount = at.partition("=")
    return float(np.interp(float(amount), [point[axis] for point in points], [point["value"] for point in points]))


def values(arm: Arm, metric: str, at: str) -> dict[int, float]:
    """By seed, for the seeds that have one."""
    return {record.seed: found for record in arm.records if (found := value(record, metric, at)) is not None}


def read(arm: Arm, base: Arm, metric: str, at: str, base_metric: str | None = None) -> Reading:
    result, base_metric = values(arm, metric, at), base_metric or metric
    is_baseline = arm is base and base_metric == metric
    difference = None if is_baseline else paired(result, values(base, base_metric, at))
    verdict = difference.verdict if difference else "baseline" * is_baseline
    if difference and metric.startswith("eval/") and _evaluated_on(arm) != _evaluated_on(base):
        verdict = "other evaluation problems"
    elif difference and metric.startswith("eval/") and _changed_at(arm) != _changed_at(base):
        verdict = "another evaluation"
    return Reading(estimate([*result.values()]), difference, verdict)


def read_strictly(arm: Arm, base: Arm, metric: str, at: str, base_metric: str | None = None) -> Reading:
    """Gives no verdict far from an evaluation. A learning curve bends, so a straight line favours the shorter run."""
    reading = read(arm, base, metric, at, base_metric)
    curves = [(record, metric) for record in arm.records] + [(record, base_metric or metric) for record in base.records]
    is_sparse = "=" in at and any(key.startswith("eval/") and _is_far(record, key, at) for record, key in curves)
    return reading._replace(verdict=SPARSE) if reading.difference and is_sparse else reading


def _is_far(record: Record, metric: str, at: str) -> bool:
    if len(points := neighbours(record, metric, at)) < 2:
        return False
    (axis, _, amount), steps = at.partition("="), [point["step"] for point in points]
    step = float(np.interp(float(amount), [point[axis] for point in points], steps))
    return min(step - steps[0], steps[1] - step) > max(_NEAR * record.total("step"), 1)


def _evaluated_on(arm: Arm) -> tuple[list[str], int]:
    config = arm.records[0].config
    train = config["data.train"]  # A report must not download a hub's data set only to learn its splits.
    tested = train if train.startswith("hf:") else test_split_of(train) or train
    return config["data.eval"] or [tested], config["eval.problems"]


def _changed_at(arm: Arm) -> int:
    """The step from which a resume or a fork changed what the evaluation measures, or 0."""
    return max(record.config.get("history.evaluated_since", 0) for record in arm.records)
