"""The checks of check_gpu.py that train the lab's model in bfloat16. Each prints its result as the last line."""

import argparse
import hashlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jaxreflect

REHEARSAL = {"steps": 4, "rollout.prompts": 2, "eval.problems": 16}


def train(run: Path, keys: dict[str, Any], cache: Path | None = None) -> list[dict[str, Any]]:
    """Trains in a new process, and returns the metrics. The key `config` names another than `lab:grpo`."""
    flags = [f"--config.{key}={value}" for key, value in keys.items() if key != "config"]
    flags += [f"--config={keys.get('config', 'lab:grpo')}", f"--workdir={run}"]
    command = [sys.executable, "-m", "jaxreflect", "train", *flags]
    variables = os.environ | ({"JAX_COMPILATION_CACHE_DIR": str(cache)} if cache else {})
    if status := subprocess.run(command, env=variables, stdout=sys.stderr).returncode:
        sys.exit(status if status > 0 else f"Training was ended by signal {-status}.")
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def learning(folder: Path, keys: dict[str, Any]) -> dict[str, Any]:
    first, *steps = train(folder / "run", keys | {"eval.every": 0})
    gap = statistics.mean(step["sampler_gap"] for step in steps if step.get("sampler_gap") is not None)
    return {"before": first["eval/accuracy"], "after": steps[-1]["eval/accuracy"], "steps": len(steps), "gap": gap}


def resume(folder: Path, keys: dict[str, Any]) -> dict[str, Any]:
    keys = {"steps": 10} | keys | {"eval.problems": 0}
    whole = train(folder / "whole", keys)
    train(folder / "resumed", keys | {"steps": keys["steps"] // 2})
    # With an empty cache, as on another machine: a GPU's compiler may then choose other kernels.
    resumed = train(folder / "resumed", keys, folder / "cache")
    differences = (
        f"{key} at step {line['step']}"
        for line, other in zip(whole, resumed, strict=True)
        for key in sorted(line.keys() | other.keys())
        if not key.startswith("time/") and line.get(key) != other.get(key)
    )
    return {
        "steps": keys["steps"],
        "updated": any(line.get("grad_norm") for line in resumed[keys["steps"] // 2 :]),
        "first_difference": next(differences, None),
        "same_weights": weight_hashes(folder / "whole") == weight_hashes(folder / "resumed"),
    }


def weight_hashes(run: Path) -> list[str]:
    jaxreflect.export(run, exported := run.with_suffix(".exported"))
    files = sorted(exported.glob("*.safetensors"))
    assert files, f"{exported} holds no weights."
    return [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]


def main() -> None:
    checks = {"learning": learning, "resume": resume}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--device", choices=["cuda", "cpu"], required=True)
    arguments = parser.parse_args()
    keys = {"engine.dtype": "bfloat16", "mesh.fsdp": 1}
    keys |= REHEARSAL if arguments.device == "cpu" else {"mesh.platform": "gpu"}
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(checks[arguments.check](Path(folder), keys)))


if __name__ == "__main__":
    main()
