"""Times a GRPO step of jaxreflect, TRL and Tunix in turn, on the same work. Run it on an idle machine.

    make experiment NAME=benchmark
    make experiment NAME=benchmark-quick
    make experiment NAME=benchmark-gpu

Each measurement is kept in `--results` and not repeated, so an interrupted benchmark goes on where it stopped.
Delete a file there to measure it again.
"""

import argparse
import json
import sys
from pathlib import Path

import random_model
import tables
from measuring import MeasurementError, cached, environment, script
from trials import QUICK, TRIALS, Trial
from work import SMOLLM2, WORKS


def command(trial: Trial, python: str, model: str, gsm8k: Path | None) -> list[str]:
    options = {"steps": trial.warm_up + trial.steps, "micro_batch": trial.micro_batch, "model": model, "gsm8k": gsm8k}
    if trial.trainer == "jaxreflect":
        keys = json.dumps({"rollout.lag": trial.lag}) if trial.lag else None
        options |= {"variant": trial.variant, "scale": trial.scale, "even": trial.even, "keys": keys}
    elif trial.trainer == "trl":
        options |= {"halved": trial.variant == "Halved", "short_warm_up": trial.short_warm_up}
    else:
        options |= {"split_groups": trial.micro_batch < WORKS[trial.work].group}
    return script(f"step_{trial.trainer}.py", trial.work, python=python, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trl", help="a Python that has experiments/peers.txt")
    parser.add_argument("--tunix", help="a Python that has experiments/tunix.txt")
    parser.add_argument("--gsm8k", type=Path, help="GSM8K's train.jsonl, for work C")
    works = list(dict.fromkeys(trial.work for trial in TRIALS))
    parser.add_argument("--works", nargs="+", choices=works, default=["A", "B", "C", "L"])
    parser.add_argument("--trainers", nargs="+", default=["jaxreflect", "trl", "tunix"])
    parser.add_argument("--quick", action="store_true", help="only ours and the faster peer on A, B and C, and work L")
    parser.add_argument("--results", type=Path, default=Path("runs/benchmark"))
    arguments = parser.parse_args()
    pythons = {"jaxreflect": sys.executable, "trl": arguments.trl, "tunix": arguments.tunix}
    trials = [trial for trial in (QUICK if arguments.quick else TRIALS) if trial.work in arguments.works]
    if not (trials := [trial for trial in trials if trial.trainer in arguments.trainers]):
        parser.error("no trial has those works and trainers")
    if missing := {trial.trainer for trial in trials if not pythons[trial.trainer]}:
        parser.error(f"give --{missing.pop()}, or leave that trainer out of --trainers")
    if "C" in arguments.works and not (arguments.gsm8k and arguments.gsm8k.is_file()):
        parser.error("work C needs --gsm8k, with the path of GSM8K's train.jsonl")
    arguments.results.mkdir(parents=True, exist_ok=True)

    for name in dict.fromkeys(trial.work for trial in trials):
        work, model, results = WORKS[name], SMOLLM2, {}
        variables, file = environment(work.device), arguments.results / f"machine-{work.device}.json"
        try:
            machine = cached(file, script("machine.py", work.dtype, work.device), variables)
        except MeasurementError as error:
            sys.exit(f"Cannot measure the {work.device} device: {error}")
        if work.shape and not Path(model := str(arguments.results / work.shape), "config.json").exists():
            random_model.write(work.shape, Path(model), work.mean_length)
        for trial in (trial for trial in trials if trial.work == name):
            file = arguments.results / f"{trial.name}.json"
            try:
                results[trial] = cached(file, command(trial, pythons[trial.trainer], model, arguments.gsm8k), variables)
            except MeasurementError as error:  # Such as a micro-batch that is too large.
                print(f"\n{trial.name} failed, and is left out: {error}", flush=True)
        print(tables.describe(name, model, arguments.gsm8k, machine, results), flush=True)


if __name__ == "__main__":
    main()
