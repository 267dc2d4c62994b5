"""Prints whether the model `puzzles` meets the papers' preconditions, and how well it uses its other formats.

    python -m experiments puzzles-check

It ends with status 1 if a precondition is not met.
"""

import argparse
import json
import sys
from pathlib import Path

import formats
import learning
import preconditions
import shortcuts
from asking import open_actor

from jaxreflect.run import models
from jaxreflect.tasks.data import load_problems

RESULTS = Path(__file__).parents[1] / "results/puzzles-check.jsonl"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="puzzles")
    parser.add_argument("--teacher", default="puzzles-teacher")
    parser.add_argument("--split", default="test")
    parser.add_argument("--problems", type=int, default=1024)
    parser.add_argument("--save", action="store_true", help="Store the preconditions, for the table of claims.")
    arguments = parser.parse_args()
    models.enable_compilation_cache()
    actors = [open_actor(arguments.model), open_actor(arguments.teacher)]
    medium, hard = (
        load_problems(f"puzzles:{tier}:size={arguments.problems}", arguments.split) for tier in ("medium", "hard")
    )

    levels = load_problems(f"levels:size={arguments.problems}", arguments.split)
    found = preconditions.measure(*actors, medium, hard) | preconditions.in_keys(actors[0], levels)
    lists = load_problems(f"puzzles:lists:size={arguments.problems}", arguments.split)
    found |= learning.measure(actors[0], arguments.model, arguments.split, lists)
    print("| Precondition | Found | Needed | Met |\n|---|---|---|---|")
    for row in found.values():
        print(f"| {row.measure} | {row.found} | {row.needed} | {'Yes' if row.is_met else 'No'} |", flush=True)
    if arguments.save:
        RESULTS.write_text("".join(json.dumps({"name": name, **row._asdict()}) + "\n" for name, row in found.items()))

    student, teacher = (formats.measure(actor, medium, arguments.split) for actor in actors)
    print("\n| Measure | `puzzles` | `puzzles-teacher` |\n|---|---|---|")
    for name, share in student.items():
        print(f"| {name} | {share:.1%} | {teacher[name]:.1%} |")
    print(f"\n{shortcuts.rules_of_thumb(arguments.split, arguments.problems)}")
    sys.exit(not all(row.is_met for row in found.values()))


if __name__ == "__main__":
    main()
