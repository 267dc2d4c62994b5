"""Trains TRL's GRPOTrainer and ours on the lab with five seeds each, and says whether they learn alike.

    python -m experiments trl-learning

One more run of ours, at half the learning rate, shows that the comparison can fail. The runs take turns on one core.
Finished runs are kept, so the command can be repeated. It ends with status 1 if the trainers differ.
"""

import argparse
import os
import shutil
import sys
from pathlib import Path

import curves
import trainers

from jaxreflect import files
from jaxreflect.errors import UserError

ROOT = Path(__file__).resolve().parents[2]
STORED, PICTURE = ROOT / "experiments/results/trl-learning.jsonl", ROOT / "docs/images/trl_learning.png"
WORKDIR = "runs/trl-learning"
SEEDS = range(5)


def train(workdir: Path, python: str) -> curves.Runs:
    if not shutil.which(python):
        raise UserError(f"--trl must be the Python of an environment with TRL, and {python} is no program.")
    with files.explained("create", workdir):
        workdir.mkdir(parents=True, exist_ok=True)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])  # XLA then starts one thread for its arithmetic.
    runs = []
    for seed in SEEDS:
        print(f"Seed {seed}: TRL, then jaxreflect", file=sys.stderr, flush=True)
        runs.append({"arm": curves.TRL, "seed": seed} | trainers.run_trl(workdir / f"trl-{seed}", seed, python))
        runs.append({"arm": curves.OURS, "seed": seed} | trainers.run_ours(workdir / f"ours-{seed}", seed))
    runs.append({"arm": curves.CONTROL, "seed": 0} | trainers.run_ours(workdir / "half-rate-0", 0, rate_factor=0.5))
    curves.write(workdir / STORED.name, runs)
    return runs


def finished(workdir: str | None) -> curves.Runs:
    file = Path(workdir, STORED.name) if workdir else STORED
    if not file.is_file():
        raise UserError(f"{file} does not exist, so not all runs have finished. Leave out --show to train them.")
    return curves.read(file)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trl", required=True, help="the Python of an environment with TRL")
    parser.add_argument("--workdir", help=f"a local folder; default: {WORKDIR}")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--save", action="store_true", help="replace the stored results and the manual's picture")
    mode.add_argument("--show", action="store_true", help="only print the table of the stored results, or --workdir's")
    arguments = parser.parse_args()
    if files.in_bucket(arguments.workdir or WORKDIR):
        raise UserError("TRL's runs need a local folder. Give another --workdir.")
    runs = finished(arguments.workdir) if arguments.show else train(Path(arguments.workdir or WORKDIR), arguments.trl)
    print(curves.table(runs))
    if arguments.save:
        curves.write(STORED, runs)
        curves.draw(curves.read(STORED), PICTURE)
    return 1 if curves.faults(runs, curves.OURS) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
