"""One paired difference as numbers, for a script that builds a table of its own."""

import dataclasses

from jaxreflect.errors import UserError, unknown
from jaxreflect.lab import readings
from jaxreflect.lab.estimates import Estimate
from jaxreflect.lab.loading import Folder, load_arms


@dataclasses.dataclass(frozen=True)
class Difference:
    """What `difference` returns. Shares lie between 0 and 1, and `print` shows them in points, as in `+3.1 ± 1.2`.

    Attributes:
      metric: the arm's metric.
      at: where both arms were read, as in `tokens=50000`.
      mean: the mean over seeds of the arm's value minus the baseline's.
      margin: half the width of its 95% t interval. None from a single seed.
      seeds: the number of pairs.
      verdict: `higher`, `lower`, `no clear difference`, or why there is none, as in the table.
      value: the arm's mean over those seeds.
      baseline_value: the baseline's.
    """

    metric: str
    at: str
    mean: float
    margin: float | None
    seeds: int
    verdict: str
    value: float
    baseline_value: float

    def __str__(self) -> str:
        return readings.shown(Estimate(self.mean, self.margin, self.seeds), readings.is_share(self.metric), sign="+")


def difference(
    *folders: Folder,
    arm: str,
    baseline: str | None = None,
    metric: str | None = None,
    at: str = "end",
    baseline_metric: str | None = None,
) -> Difference:
    """`arm` minus `baseline`, paired by seed.

    Args:
      folders: as for `compare`.
      arm: an arm's name.
      baseline: the arm to subtract. Default: the first.
      metric: as for `compare`.
      at: as for `compare`. `tokens` and `problems` are the equal budgets of its table.
      baseline_metric: the baseline's metric, if that is another. An arm's second attempt can so be set against a
        first attempt, even its own.

    Raises:
      UserError: if no seed has a value in both arms.
    """
    arms = load_arms(folders)
    by_name = {each.name: each for each in arms}
    baseline = arms[0].name if baseline is None else baseline
    for name in (name for name in (arm, baseline) if name not in by_name):
        raise unknown("arm", name, by_name)
    metric = readings.choose_metric(arms, metric)
    baseline_metric = readings.choose_metric(arms, baseline_metric or metric)
    if (arm, metric) == (baseline, baseline_metric):
        raise UserError(f"{arm} is the baseline. Name another arm, another baseline, or a baseline_metric.")
    # The baseline may lack the arm's metric, and must have reached the budget too.
    places = (readings.place(arms, key, at) for key in (metric, baseline_metric))
    at = min(places, key=lambda place: float(place.partition("=")[2] or 0))
    reading = readings.read_strictly(by_name[arm], by_name[baseline], metric, at, baseline_metric)
    values = readings.values(by_name[arm], metric, at)
    base = readings.values(by_name[baseline], baseline_metric, at)
    if reading.difference is None:
        raise UserError(
            f"No seed has a value in both arms at {at}: {arm} has {metric} for {len(values)} seeds, and {baseline} has "
            f"{baseline_metric} for {len(base)}. Choose another metric or budget, or finish the sweep."
        )
    mean, margin, seeds = reading.difference
    value = sum(values[seed] for seed in values if seed in base) / seeds
    return Difference(metric, at, mean, margin, seeds, reading.verdict, value, value - mean)
