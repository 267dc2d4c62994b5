"""Times a GRPO step of jaxreflect, TRL and Tunix in turn, on the same work. Run it on an idle machine.

    make benchmark
    make benchmark-gpu

Each measurement is kept in `--results` and not repeated, so an interrupted benchmark goes on where it stopped.
Delete a file there to measure it again.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import random_model
import tables
from work import SMOLLM2, WORKS

HERE = Path(__file__).parent


class Trial(NamedTuple):
    work: str
    trainer: str
    micro_batch: int
    steps: int  # Timed ones, after the first.
    variant: str = "Measured"
    scale: int = 1

    @property
    def name(self) -> str:
        variant = "" if self.variant == "Measured" else f"-{self.variant.lower()}"
        return f"{self.work}-{self.trainer}-{self.micro_batch}{variant}{f'-x{self.scale}' * (self.scale > 1)}"


# A peer's figure is that of its best micro-batch. Tunix's smallest is one group, which in C needs too much memory,
# so there its script splits the groups.
TRIALS = [
    Trial("A", "jaxreflect", 8, 4),
    Trial("A", "jaxreflect", 8, 2, "Relaunched"),
    Trial("A", "jaxreflect", 8, 3, "Trace"),
    Trial("A", "jaxreflect", 8, 3, "Annealed"),
    Trial("A", "jaxreflect", 8, 1, scale=10),
    Trial("A", "trl", 4, 1),
    Trial("A", "trl", 8, 2),
    Trial("A", "tunix", 8, 2),
    Trial("B", "jaxreflect", 2, 2),
    Trial("B", "jaxreflect", 4, 2),
    Trial("B", "trl", 4, 1),
    Trial("B", "trl", 8, 1),
    Trial("B", "tunix", 8, 1),
    Trial("C", "jaxreflect", 8, 8),
    Trial("C", "jaxreflect", 8, 1, "Unskipped"),
    Trial("C", "trl", 4, 1),
    Trial("C", "tunix", 4, 1),
    *(Trial("GPU", trainer, size, 3) for trainer in ("jaxreflect", "trl") for size in (16, 32)),
    Trial("GPU", "trl", 16, 3, "Halved"),  # With bfloat16 weights, from which it generates faster.
    *(Trial("tiny", trainer, 8, 2) for trainer in ("jaxreflect", "trl")),
]


def cached(file: Path, command: list[str], device: str) -> dict[str, Any]:
    """The last line that `command` prints."""
    if not file.exists():
        print(f"Measuring {file.stem}", file=sys.stderr, flush=True)
        quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "WANDB_MODE": "disabled", "TPU_SKIP_MDS_QUERY": "1"}
        environment = os.environ | quiet | {"JAX_PLATFORMS": device}
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
        file.write_text(json.dumps(json.loads(output.splitlines()[-1]), indent=1))
    return json.loads(file.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trl", help="a Python that has experiments/peers.txt")
    parser.add_argument("--tunix", help="a Python that has experiments/tunix.txt")
    parser.add_argument("--gsm8k", type=Path, help="GSM8K's train.jsonl, for work C")
    parser.add_argument("--works", nargs="+", choices=WORKS, default=["A", "B", "C"])
    parser.add_argument("--trainers", nargs="+", default=["jaxreflect", "trl", "tunix"])
    parser.add_argument("--results", type=Path, default=Path("runs/benchmark"))
    arguments = parser.parse_args()
    pythons = {"jaxreflect": sys.executable, "trl": arguments.trl, "tunix": arguments.tunix}
    trials = [own for own in TRIALS if own.work in arguments.works and own.trainer in arguments.trainers]
    if missing := {own.trainer for own in trials if not pythons[own.trainer]}:
        parser.error(f"give --{missing.pop()}, or leave that trainer out of --trainers")
    if "C" in arguments.works and not (arguments.gsm8k and arguments.gsm8k.is_file()):
        parser.error("work C needs --gsm8k, with the path of GSM8K's train.jsonl")
    arguments.results.mkdir(parents=True, exist_ok=True)

    for name in arguments.works:
        work, model, results = WORKS[name], SMOLLM2, {}
        if work.shape and not Path(model := str(arguments.results / work.shape), "config.json").exists():
            random_model.write(work.shape, Path(model))
        command = [sys.executable, str(HERE / "machine.py"), work.dtype]
        machine = cached(arguments.results / f"machine-{work.device}.json", command, work.device)
        for trial in (own for own in trials if own.work == name):
            options = {"steps": trial.steps + 1, "micro-batch": trial.micro_batch, "model": model}
            options |= {"gsm8k": arguments.gsm8k} if arguments.gsm8k else {}
            options |= {"variant": trial.variant, "scale": trial.scale} if trial.trainer == "jaxreflect" else {}
            command = [pythons[trial.trainer], str(HERE / f"step_{trial.trainer}.py"), name]
            command += [f"--{key}={value}" for key, value in options.items()]
            command += ["--halved"] if trial.variant == "Halved" else []
            command += ["--split-groups"] if trial.trainer == "tunix" and trial.micro_batch < work.group else []
            try:
                results[trial] = cached(arguments.results / f"{trial.name}.json", command, work.device)
            except subprocess.CalledProcessError as error:  # Such as a micro-batch that is too large.
                print(f"\n{trial.name} failed with status {error.returncode}, and is left out.", flush=True)
        print(tables.describe(name, model, arguments.gsm8k, machine, results), flush=True)


if __name__ == "__main__":
    main()
