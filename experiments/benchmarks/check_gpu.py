"""Checks that training on one GPU is right and fast, in under ten minutes and with no download.

    make experiment NAME=check-gpu
    python experiments/benchmarks/check_gpu.py --device cpu    # A rehearsal at tiny sizes.

Each result is kept in `--results` and not repeated, so the same command goes on with what failed or is pending.
Delete a file there to measure it again. The exit status is 1 while a row has failed or is pending. A speed that
misses its target does not change it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import check_table
import jax
import random_model
from check_table import Absent
from measuring import MeasurementError, Result, cached, environment, script
from tables import hardware
from work import WORKS

from jaxreflect.lab.tables import Table

WORK_OF = {"cuda": "GPU-check", "cpu": "tiny"}
# Each changes one key, so that a failure names its path, and most of its programs are in the compilation cache.
PATHS = {
    "attention-cudnn": {"engine.attention": "cudnn"},
    "decode-fused": {"engine.decode_attention": "fused"},
    "attention-xla": {"engine.attention": "xla"},
    "decode-xla": {"engine.decode_attention": "xla"},
    "nondeterministic": {"engine.deterministic": False},
}
CHECKS = ("machine", "learning", "resume", "step", "trl", *PATHS)
_LONGEST_CAUSE = 120


class Check(NamedTuple):
    command: list[str]
    seconds: float = 180  # Its deadline.
    needs_model: bool = True


def plan(name: str, model: Path, trl: str | None) -> dict[str, Check | Absent]:
    device = WORKS[name].device
    on_gpu = device == "cuda"
    shared = {"steps": 6 if on_gpu else 3, "model": model}
    checks: dict[str, Check | Absent] = {
        "machine": Check(script("machine.py", WORKS[name].dtype, device), 60, needs_model=False),
        "learning": Check(script("check_lab.py", "learning", device=device), needs_model=False),
        "resume": Check(script("check_lab.py", "resume", device=device), 240, needs_model=False),
        "step": Check(script("step_jaxreflect.py", name, **shared)),
        "trl": Absent("not installed", "skipped"),
    }
    if trl:  # In its favour, with bfloat16 weights.
        options = shared | {"micro_batch": 32 if on_gpu else 8, "halved": on_gpu}
        checks["trl"] = Check(script("step_trl.py", name, python=trl, **options))
    for path, keys in PATHS.items():
        checks[path] = Check(script("step_jaxreflect.py", name, keys=json.dumps(keys), **shared))
    return checks if on_gpu else checks | {"attention-cudnn": Absent("needs a GPU", "skipped")}


def has_gpu() -> bool:
    """Asks in another process, since this one would keep the GPU's memory."""
    command = [sys.executable, "-c", "import jax; jax.devices('cuda')"]
    return not subprocess.run(command, env=environment("cuda"), capture_output=True).returncode


def measure(arguments: argparse.Namespace, folder: Path, scratch: Path, end: float) -> dict[str, Result | Absent]:
    model, results = scratch / "model", {}
    variables = environment(arguments.device) | {"HF_HUB_OFFLINE": "1", "TMPDIR": str(scratch)}
    variables.setdefault("JAX_COMPILATION_CACHE_DIR", str(scratch / "compiled"))
    for name, check in plan(arguments.work, model, arguments.trl).items():
        file = folder / f"{name}.json"
        if file.exists():
            results[name] = json.loads(file.read_text())
        elif isinstance(check, Absent):
            results[name] = check
        elif name not in arguments.checks:
            results[name] = Absent(f"{name} is not among --checks", "skipped")
        else:
            results[name] = Absent("out of time: run the command again", "pending")
            if time.monotonic() >= end:
                continue
            if check.needs_model and not model.exists():
                random_model.write(WORKS[arguments.work].shape, model)
            try:
                results[name] = cached(file, check.command, variables, min(check.seconds, end - time.monotonic()))
            except MeasurementError as error:
                if time.monotonic() < end:
                    results[name] = Absent(f"{name}.log: {str(error)[:_LONGEST_CAUSE]}", "FAILED")
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=WORK_OF, default="cuda", help="cpu is a rehearsal")
    parser.add_argument("--all-layers", action="store_true", help="time all 28 layers of the model, and not 8")
    parser.add_argument("--trl", help="a Python that has experiments/peers.txt")
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=CHECKS, help="measure only these")
    parser.add_argument("--minutes", type=float, default=9.5, help="after this, what is left stays pending")
    parser.add_argument("--results", type=Path, default=Path("runs/check-gpu"))
    arguments = parser.parse_args()
    if arguments.all_layers and arguments.device == "cpu":
        parser.error("--all-layers needs a GPU")
    arguments.work = "GPU" if arguments.all_layers else WORK_OF[arguments.device]
    end = time.monotonic() + 60 * arguments.minutes
    jax.config.update("jax_platforms", "cpu")  # The GPU's memory is for the checks.
    if arguments.device == "cuda" and not has_gpu():
        sys.exit("JAX finds no GPU. It needs an NVIDIA card and the extra `gpu`; --device cpu rehearses without one.")
    (folder := arguments.results / arguments.work).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        results = measure(arguments, folder, Path(scratch), end)

    work, machine = WORKS[arguments.work], results["machine"]
    rows = check_table.rows(work, results)
    if arguments.device == "cpu":
        print("A rehearsal on a CPU, at tiny sizes. Its figures say nothing about a GPU.")
    if not isinstance(machine, Absent):
        print(f"Measured: {hardware(machine)}.")
    print(
        f"Speeds are of a random model ({work.shape}) in {work.dtype}, on {work.prompts} prompts x {work.group} "
        f"replies of {work.prompt_tokens} + {work.new_tokens} tokens. Results and logs are in {folder}.\n"
    )
    print(Table(["Check", "Result", "Target", "Verdict"], rows).markdown())
    return int(any(row.verdict in ("FAILED", "pending") for row in rows))


if __name__ == "__main__":
    sys.exit(main())
