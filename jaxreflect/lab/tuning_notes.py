"""What a comparison says about tuning: the chosen values, and where the arms were not tuned alike."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxreflect.lab import readings
from jaxreflect.lab.estimates import Estimate
from jaxreflect.lab.loading import differing_keys
from jaxreflect.lab.records import Arm, Tuning
from jaxreflect.lab.tables import Table

_RATE = "optimizer.learning_rate"
_BEYOND = "A better one may lie beyond the grid."


def tables(arms: Sequence[Arm]) -> list[Table]:
    def row(name: str, tuning: Tuning) -> list[str]:
        def score(candidate: str) -> str:
            scores = [score for score in tuning.scores[candidate] if score is not None]
            mean = Estimate(statistics.fmean(scores), None, 1) if len(scores) == len(tuning.seeds) else None
            values = " ".join(map(str, tuning.candidates[candidate].values()))
            return f"{values}: {readings.shown(mean, readings.is_share(tuning.metric)) or 'none yet'}"

        scores, seeds = "; ".join(map(score, tuning.candidates)), ", ".join(map(str, tuning.seeds))
        return [name, tuning.chosen or "not yet", scores, tuning.metric, ", ".join(tuning.data), seeds]

    rows = [row(arm.name, arm.tuning) for arm in arms if arm.tuning]
    return [Table(["Tuning", "Chosen", "Score of each value", "By", "On", "With seeds"], rows)] * bool(rows)


def at_grids_end(arm: Arm) -> Iterator[tuple[str, Any, str]]:
    """Each tuned key whose chosen value is the lowest or the highest tried, with that value and which it is."""
    if arm.tuning and arm.tuning.chosen:
        for key, chosen in arm.tuning.candidates[arm.tuning.chosen].items():
            if end := _end(chosen, [values[key] for values in arm.tuning.candidates.values()]):
                yield key, chosen, end


def warnings(arms: Sequence[Arm], metric: str, results: Mapping[str, Estimate | None]) -> Iterator[str]:
    """`results` has each arm's value of `metric`."""
    for arm in arms:
        for key, chosen, which in at_grids_end(arm):
            yield f"The chosen {key} of {arm.name}, {chosen}, is the {which} tried. {_BEYOND}"
    families = _families(arms)
    for family in families if readings.is_share(metric) or metric.endswith("reward") else ():
        means = {_rate(arm): (result.mean, arm.name) for arm in family if (result := results[arm.name])}
        top = max((mean for mean, _ in means.values()), default=0)
        best = [rate for rate, (mean, _) in means.items() if mean == top]
        if len(best) == 1 and (end := _end(best[0], [*means])):
            name = means[best[0]][1]
            yield f"{name} has the best of {len(means)} learning rates, and the {end} tried. {_BEYOND}"
    counts = {family[0].name: _tried(family) for family in families}
    if len(set(counts.values())) > 1:
        listed = "; ".join(f"{count} for {name}" for name, count in counts.items())
        yield f"The numbers of values tried differ, which favours the arms with more: {listed}."


def notes(arms: Sequence[Arm]) -> Iterator[str]:
    by_hand = [family[0] for family in _families(arms) if _tried(family) == 1]
    if len({_rate(arm) for arm in by_hand}) > 1:
        rates: dict[float, list[str]] = {}
        for arm in by_hand:
            rates.setdefault(_rate(arm), []).append(arm.name)
        listed = "; ".join(f"{rate:g} for {', '.join(names)}" for rate, names in sorted(rates.items()))
        yield (
            f"The arms' learning rates differ, and this sweep did not choose them: {listed}. "
            "--tune gives every arm the same search."
        )


def _end(chosen: Any, tried: Sequence[Any]) -> str | None:
    """The end of a range of numbers that `chosen` lies at. Nothing lies beyond 0, which switches a part off."""
    numbers = {value for value in tried if isinstance(value, int | float) and not isinstance(value, bool)}
    if len(numbers) < 2 or isinstance(chosen, bool) or not chosen:
        return None
    return "lowest" if chosen == min(numbers) else "highest" if chosen == max(numbers) else None


def _rate(arm: Arm) -> float:
    return arm.records[0].config[_RATE]


def _tried(family: Sequence[Arm]) -> int:
    return len(family[0].tuning.candidates) if family[0].tuning else len({*map(_rate, family)})


def _families(arms: Sequence[Arm]) -> list[list[Arm]]:
    """The arms that have results, in groups that differ only in their learning rate. A tuned arm stands alone."""
    keys = [key for key in differing_keys(arms) if key != _RATE and not key.startswith("versions.")]
    found: dict[Any, list[Arm]] = {}
    for arm in (arm for arm in arms if arm.records):
        others = tuple(repr(arm.records[0].config.get(key)) for key in keys)
        found.setdefault(arm.name if arm.tuning else others, []).append(arm)
    return [*found.values()]
