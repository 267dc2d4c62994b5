"""Times one GRPO step of jaxreflect and of TRL, in turn, on the same work. Run it on an idle machine.

make benchmark
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import work

HERE = Path(__file__).parent


def measure(python: str, script: str, steps: int, micro_batch: int) -> float:
    """Prints a row of the table and returns the median of all steps but the first, which warms up."""
    environment = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1", "JAX_PLATFORMS": "cpu"}
    command = [python, str(HERE / script), str(steps + 1), str(micro_batch)]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    result = json.loads(output.splitlines()[-1])
    steady = result["seconds"][1:]
    median = statistics.median(steady)
    print(
        f"| {result['name']} | {micro_batch} | {median:.1f} s | {min(steady):.1f} to {max(steady):.1f} s |", flush=True
    )
    return median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="a Python that has TRL")
    parser.add_argument("--steps", type=int, default=2, help="timed steps, after one to warm up")
    parser.add_argument("--micro-batches", type=int, nargs="+", default=[8, 16], help="those that TRL tries")
    arguments = parser.parse_args()
    print(f"{work.MODEL}, float32, {work.PROMPTS} prompts x {work.GROUP} samples,", end=" ")
    print(f"{work.PROMPT_TOKENS} + {work.NEW_TOKENS} tokens, {os.cpu_count()} CPU cores\n")
    print("| Trainer | Micro-batch | Median step | Range |\n|---|---|---|---|", flush=True)
    ours = measure(sys.executable, "step_jaxreflect.py", arguments.steps, work.PROMPTS * work.GROUP)
    theirs = min(
        measure(arguments.peer_python, "step_trl.py", arguments.steps, size) for size in arguments.micro_batches
    )
    print(f"\nTRL's best step takes {theirs / ours:.2f} times as long as ours.")


if __name__ == "__main__":
    main()
