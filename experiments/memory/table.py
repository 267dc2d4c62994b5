"""Prints success within one, two and three attempts for the arms of some sweeps: table.py FOLDER_OR_FILE..."""

import sys
from pathlib import Path

from jaxreflect import lab
from jaxreflect.lab.estimates import estimate
from jaxreflect.lab.tables import Table

ATTEMPTS = 1, 2, 3


def table(*sweeps: str | Path) -> str:
    rows = []
    for arm in (row.arm for sweep in sweeps for row in lab.compare(sweep).rows):
        found = (estimate([record.curve(f"eval/within@{k}")[-1]["value"] for record in arm.records]) for k in ATTEMPTS)
        chosen = arm.tuning and arm.tuning.chosen
        rows.append([arm.name, *(f"{100 * it.mean:.1f} ± {100 * (it.margin or 0):.1f}" for it in found), chosen or ""])
    return Table(["Arm", *(f"Within {k}" for k in ATTEMPTS), "Tuned to"], rows).markdown()


if __name__ == "__main__":
    print(table(*sys.argv[1:]))
