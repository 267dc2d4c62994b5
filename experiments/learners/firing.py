"""Trains each paper in signs.py briefly beside its control, with one seed, and prints whether its mechanism fired.

    python -m experiments firing            # it resumes, and takes the names of some methods
    python -m experiments firing --show     # the stored table

An evaluation's metric is read at the end, and any other is a mean over the later half of the steps that log it. A
mechanism has fired if the difference has the expected sign, and its 95% interval excludes 0. That interval covers the
problems or the steps, and not the seed.
"""

import argparse
import json
import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from signs import SIGNS, Control, Sign

import jaxreflect
from jaxreflect.lab.tables import Table

HERE = Path(__file__).parent
RESULTS = HERE.parent / "results/firing.jsonl"
PROBLEMS = 512
SHARED = {"steps": 20, "eval.every": 0, "eval.problems": PROBLEMS, "checkpoint.every": 0}


def train(sign: Sign, is_control: bool, workdir: Path) -> list[dict[str, Any]]:
    keys = {**SHARED, **({} if sign.metric.startswith("eval/") else {"eval.problems": 0}), **sign.keys}
    control = sign.control if is_control else Control("")
    config = jaxreflect.load_config(control.config or f"lab:{sign.method}", {**keys, **control.keys})
    if control.spoiler:
        config.method.name = f"{HERE / 'controls.py'}:{control.spoiler}_{sign.method}"
    return jaxreflect.train(config, workdir / sign.method / ("control" if is_control else "paper")).metrics


def reading(lines: Sequence[Mapping[str, Any]], metric: str) -> tuple[float, float]:
    """Its value and the standard error of that."""
    logged = [line for line in lines if line.get(metric) is not None]
    if metric.startswith("eval/"):
        share = logged[-1][metric]
        return share, math.sqrt(share * (1 - share) / PROBLEMS)
    later = [line[metric] for line in logged[len(logged) // 2 :]]
    return statistics.fmean(later), statistics.stdev(later) / math.sqrt(len(later))


def measure(sign: Sign, workdir: Path) -> dict[str, Any]:
    (paper, error), (control, other) = (reading(train(sign, it, workdir), sign.metric) for it in (False, True))
    return {"method": sign.method, "paper": paper, "control": control, "margin": 2.1 * math.hypot(error, other)}


def table(results: Sequence[Mapping[str, Any]]) -> str:
    signs = {sign.method: sign for sign in SIGNS}

    def row(result: Mapping[str, Any]) -> list[str]:
        sign, difference = signs[result["method"]], result["paper"] - result["control"]
        has_fired = (-difference if sign.is_lower else difference) > result["margin"]
        metric, values = (
            f"`{sign.metric}`" + ", lower" * sign.is_lower,
            [f"{result[k]:.3f}" for k in ("paper", "control")],
        )
        shown = f"{difference:+.3f} ± {result['margin']:.3f}"
        return [f"`{sign.method}`", metric, sign.control.text, *values, shown, "Yes" if has_fired else "**No**"]

    return Table(
        ["Method", "Sign", "Control", "With it", "In the control", "Difference", "Fired"], [*map(row, results)]
    ).markdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("methods", nargs="*", help="default: all")
    parser.add_argument("--workdir", type=Path, default=Path("runs/firing"))
    parser.add_argument("--show", action="store_true", help="print the stored results, and train nothing")
    parser.add_argument("--save", action="store_true", help="store the results of all methods")
    arguments = parser.parse_args()
    if unknown := set(arguments.methods) - {sign.method for sign in SIGNS}:
        parser.error(f"signs.py has no {min(unknown)}")
    if arguments.save and (arguments.methods or arguments.show):
        parser.error("--save trains all methods, so it takes no names and no --show")
    chosen = [sign for sign in SIGNS if sign.method in arguments.methods or not arguments.methods]
    if arguments.show:
        stored = map(json.loads, RESULTS.read_text().splitlines())
        results = [result for result in stored if any(result["method"] == sign.method for sign in chosen)]
    else:
        results = [measure(sign, arguments.workdir) for sign in chosen]
    if arguments.save:
        RESULTS.write_text("".join(json.dumps(result) + "\n" for result in results))
    print(table(results))


if __name__ == "__main__":
    main()
