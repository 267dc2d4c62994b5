"""Trains each paper that has a sign briefly beside its control, with one seed, and prints whether it fired.

    python -m experiments firing            # it resumes, and takes the names of some methods
    python -m experiments firing --show     # the stored table

An evaluation's metric is read at the end. Any other is a mean over the later half of the steps that log it, and is
compared step by step. A mechanism has fired if the difference has the expected sign, and its 95% interval excludes 0.
Where the control can harm the model, the same must hold against the untrained model.
"""

import argparse
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import credit_signs
import signs
import vision_signs
from signs import Control, Sign

import jaxreflect
from jaxreflect.lab.estimates import paired
from jaxreflect.lab.tables import Table

SIGNS = [*signs.SIGNS, *credit_signs.SIGNS, *vision_signs.SIGNS]
HERE = Path(__file__).parent
RESULTS = HERE.parent / "results/firing.jsonl"
PROBLEMS = 512
SHARED = {"steps": 20, "eval.every": 0, "eval.problems": PROBLEMS, "checkpoint.every": 0}

Lines = Sequence[Mapping[str, Any]]


def train(sign: Sign, arm: Control, workdir: Path) -> Lines:
    keys = {**SHARED, **({} if "eval/" in sign.metrics else {"eval.problems": 0}), **sign.keys, **arm.keys}
    if arm.config:  # Another method, without the paper's options.
        keys = {key: value for key, value in keys.items() if not key.startswith("method.")}
    config = jaxreflect.load_config(arm.config or f"lab:{sign.method}", keys)
    if arm.spoiler:
        config.method.name = f"{HERE / 'controls.py'}:{arm.spoiler}_{sign.method}"
    return jaxreflect.train(config, workdir).metrics


def compare(paper: Lines, other: Lines, metric: str) -> dict[str, float]:
    ours, theirs = ({it["step"]: it[metric] for it in lines if it.get(metric) is not None} for lines in (paper, other))
    if metric.startswith("eval/"):  # As for a share of that many problems.
        values = ours[max(ours)], theirs[max(theirs)]
        margin = 1.96 * math.sqrt(sum(value * (1 - value) for value in values) / PROBLEMS)
        return {"value": values[1], "difference": values[0] - values[1], "margin": margin}
    steps = sorted(ours.keys() & theirs.keys())
    later = steps[len(steps) // 2 :]
    found = paired({step: ours[step] for step in later}, theirs)
    assert found and found.margin is not None
    return {"value": sum(theirs[step] for step in later) / len(later), "difference": found.mean, "margin": found.margin}


def measure(sign: Sign, workdir: Path) -> Iterator[dict[str, Any]]:
    folder = workdir / "-".join([sign.method, *sign.variant.split()])
    if sign.warm_up:
        config = jaxreflect.load_config(
            f"lab:{sign.method}", {**SHARED, **sign.keys, **sign.warm_up, "eval.problems": 0}
        )
        start = workdir / sign.method / "start"  # A method's signs share it.
        jaxreflect.train({**config.to_dict(), "method": {"name": "sft"}}, start)
        sign = sign._replace(keys={**sign.keys, "model.name": str(start)})
    paper = train(sign, Control("", sign.spoiler), folder / "paper")
    control = train(sign, sign.control, folder / "control")
    for signed in sign.metrics.split():
        metric = signed.removeprefix("-")
        found: dict[str, Any] = {"control": compare(paper, control, metric)}
        if sign.control.can_harm:
            is_evaluated = metric.startswith("eval/")
            untrained = paper[:1] if is_evaluated else train(sign, Control("", "frozen"), folder / "untrained")
            found["untrained"] = compare(paper, untrained, metric)
        direction = -1 if signed.startswith("-") else 1
        found |= {"has_fired": all(direction * it["difference"] > it["margin"] for it in found.values())}
        yield {"method": sign.method, "variant": sign.variant, "metric": signed, "text": sign.control.text, **found}


def table(results: Lines) -> str:
    def row(result: Mapping[str, Any]) -> list[str]:
        control, untrained, is_lower = result["control"], result.get("untrained"), result["metric"].startswith("-")
        return [
            f"{result['method']} {result['variant']}".strip(),
            result["metric"].removeprefix("-") + ", lower" * is_lower,
            f"{control['value'] + control['difference']:.2f}",
            result["text"],
            *(f"{it['difference']:+.3f} ± {it['margin']:.3f}" if it else "" for it in (control, untrained)),
            "Yes" if result["has_fired"] else "No",
        ]

    header = ["Method", "Sign", "Found", "Control", "Against it", "Against no training", "Fired"]
    return Table(header, [*map(row, results)]).markdown()


def tables(results: Lines) -> list[str]:
    """One for each file of signs."""
    names = ({sign.method for sign in file.SIGNS} for file in (signs, credit_signs, vision_signs))
    parts = ([result for result in results if result["method"] in methods] for methods in names)
    return [table(part) for part in parts if part]


def stored() -> Lines:
    return [*map(json.loads, RESULTS.read_text().splitlines())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("methods", nargs="*", help="default: all")
    parser.add_argument("--workdir", type=Path, default=Path("runs/firing"))
    parser.add_argument("--show", action="store_true", help="print the stored results, and train nothing")
    parser.add_argument(
        "--save", action="store_true", help="store the results, in place of those methods' earlier ones"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.methods) - {sign.method for sign in SIGNS}:
        parser.error(f"{min(unknown)} has no sign")
    if arguments.save and arguments.show:
        parser.error("--save stores new runs, so it takes no --show")
    chosen = [sign for sign in SIGNS if sign.method in arguments.methods or not arguments.methods]
    if arguments.show:
        results = [result for result in stored() if any(result["method"] == sign.method for sign in chosen)]
    else:
        results = [result for sign in chosen for result in measure(sign, arguments.workdir)]
    if arguments.save:
        kept = [old for old in stored() if all(old["method"] != sign.method for sign in chosen)]
        ordered = sorted([*kept, *results], key=lambda result: [sign.method for sign in SIGNS].index(result["method"]))
        RESULTS.write_text("".join(json.dumps(result) + "\n" for result in ordered))
    print(*tables(results), sep="\n\n")


if __name__ == "__main__":
    main()
