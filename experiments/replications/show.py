"""Prints the tables of docs/results.md for the sweep of on_lab.py, and draws its figure.

python experiments/replications/show.py runs/replication
python experiments/replications/show.py experiments/replications/results --figure curves.png
"""

import argparse
from pathlib import Path

from arms import TRACE
from on_lab import ARMS

from jaxreflect import lab
from jaxreflect.lab.tables import Table

RETRYING = [name for name in ARMS if name not in TRACE]
# An arm, its control, and the metric on which a paper sets them apart.
CONTRASTS = [
    *((name, "TRACE", "eval/accuracy") for name in TRACE if name not in ("GRPO", "TRACE")),
    *((name, "GRPO", metric) for name in TRACE if name.startswith("All") for metric in ("entropy", "length")),
    *((*RETRYING, metric) for metric in ("eval/second_accuracy", "eval/accuracy")),
]


def contrast(folder: Path, arm: str, control: str, metric: str) -> list[str]:
    cells = [arm, control, metric]
    for at in ("end", "mean"):
        table, *_ = lab.compare(folder, metric=metric, at=at, baseline=control).tables()
        [row] = (dict(zip(table.header, own, strict=True)) for own in table.rows if own[0] == arm)
        cells.append(f"{row['Difference']}, {row['Verdict']}")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--figure", type=Path, help="default: curves.png in the folder")
    arguments = parser.parse_args()
    header = ["Arm", "Control", "Metric", "Difference at the end", "Difference in the curve's mean"]
    print(lab.compare(arguments.folder), end="\n\n")
    print(Table(header, [contrast(arguments.folder, *own) for own in CONTRASTS]).markdown())
    lab.figure(arguments.folder).savefig(arguments.figure or arguments.folder / "curves.png")


if __name__ == "__main__":
    main()
