"""A comparison at equal sampled tokens, beside the same at equal problems."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from jaxreflect.lab.readings import BUDGETS, SPARSE, Reading, heading, is_share, place, read_strictly, shown
from jaxreflect.lab.records import Arm
from jaxreflect.lab.tables import Table

_FINDINGS = {"higher", "lower", "no clear difference"}


class EqualBudgets(NamedTuple):
    """The readings of one metric.

    Attributes:
      places: for each of the `BUDGETS` that any run has spent, where it is read, as in `tokens=50000`.
      readings: by arm, then by budget.
    """

    metric: str
    arms: Sequence[Arm]
    places: Mapping[str, str]
    readings: Mapping[str, Mapping[str, Reading]]

    @classmethod
    def of(cls, arms: Sequence[Arm], base: Arm, metric: str, places: Mapping[str, str] | None = None) -> "EqualBudgets":
        places = places or {axis: at for axis in BUDGETS if (at := place(arms, metric, axis)) != f"{axis}=0"}
        readings = {
            arm.name: {axis: read_strictly(arm, base, metric, at) for axis, at in places.items()} for arm in arms
        }
        return cls(metric, arms, places, readings)

    def tables(self) -> list[Table]:
        if len(self.arms) < 2 or not self.places:
            return []
        share = is_share(self.metric)

        def cells(reading: Reading) -> list[str]:
            return [shown(reading.result, share), shown(reading.difference, share, sign="+"), reading.verdict]

        header = [title for at in self.places.values() for title in (heading(at), "Difference", "Verdict")]
        rows = [[name, *(cell for r in each.values() for cell in cells(r))] for name, each in self.readings.items()]
        return [Table(["At equal budgets", *header], rows)]

    def warnings(self, subject: str = "") -> Iterator[str]:
        for name, readings in self.readings.items():
            if len({reading.verdict for reading in readings.values()} & _FINDINGS) > 1:
                verdicts = (f"{reading.verdict} at equal {axis}" for axis, reading in readings.items())
                yield f"The two readings disagree for {name}{subject}: {', but '.join(verdicts)}."

    def notes(self) -> Iterator[str]:
        if not self.tables():
            return
        yield (
            "An equal budget is the runs' shared until.tokens or until.problems, or else the most that every run "
            "reached. A problem counts each time that it is drawn, and replaying stored answers adds none."
        )
        for arm in self.arms:
            if "tokens" in self.places and arm.records and not any(record.total("tokens") for record in arm.records):
                yield f"{arm.name} samples nothing, so it has no value at equal tokens."
        if any(reading.verdict == SPARSE for readings in self.readings.values() for reading in readings.values()):
            yield (
                f"With {SPARSE}, a value is interpolated far from both of its neighbours, and gets no verdict. "
                "To evaluate every run at both budgets, set until.tokens and until.problems."
            )
