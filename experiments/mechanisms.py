"""Prints each sweep's table at equal sampled tokens, with how often each method's mechanism fired.

python -m experiments distillation --show
"""

import argparse

from jaxreflect import lab
from jaxreflect.lab.tables import Table

# How often a method's mechanism was at work, and how strongly.
SIGNS = (
    "teacher/",
    "advice/failed",
    "contrast/selected",
    "distillation/",
    "boosted_policy/weight",
)


def mechanism(folder: str, arm: str) -> str:
    """Means over all steps and seeds."""
    frame = lab.dataframe(folder)
    means = frame[frame.arm == arm].mean(numeric_only=True).dropna()
    return ", ".join(f"{key} {value:.2g}" for key, value in means.items() if key.startswith(SIGNS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", help="sweeps' folders or result files")
    arguments = parser.parse_args()
    for folder in arguments.folders:
        table, *others = (comparison := lab.compare(folder, at="tokens")).tables()
        rows = [[*row, mechanism(folder, row[0])] for row in table.rows]
        tables = [shown.markdown() for shown in (Table([*table.header, "Mechanism"], rows), *others)]
        print(folder, *tables, *comparison.notes(), sep="\n\n", end="\n\n")


if __name__ == "__main__":
    main()
