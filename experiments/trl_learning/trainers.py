"""The settings of both trainers, and one run of each. A run that has finished is read back and not repeated."""

import hashlib
import importlib.metadata
import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

import jaxreflect
from jaxreflect.errors import UserError
from jaxreflect.model.hub import SHIPPED
from jaxreflect.model.source import open_model
from jaxreflect.run.problems import step_problems

HERE = Path(__file__).resolve().parent
STEPS = 60
# The fields of TRL's GRPOConfig that say what lab:grpo does. None that affects learning is left to its default.
RECIPE = {
    "max_steps": STEPS,
    "per_device_train_batch_size": 64,
    "gradient_accumulation_steps": 1,
    "num_generations": 8,
    "num_iterations": 1,
    "max_completion_length": 32,
    "mask_truncated_completions": False,
    "temperature": 1.0,
    "top_p": 1.0,
    "top_k": 0,
    "repetition_penalty": 1.0,
    "loss_type": "dapo",
    "scale_rewards": "group",
    "importance_sampling_level": "token",
    "epsilon": 0.2,
    "epsilon_high": 0.2,
    "beta": 0.0,
    "optim": "adamw_torch",
    "learning_rate": 4e-4,
    "lr_scheduler_type": "constant",
    "warmup_steps": 0,
    "adam_beta1": 0.9,
    "adam_beta2": 0.999,
    "adam_epsilon": 1e-8,
    "weight_decay": 0.0,
    "max_grad_norm": 1.0,
    "bf16": False,
}
_TRL_VARIABLES = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": str(HERE.parents[1]),  # For our verifier and vocabulary, which need no JAX.
}


def our_config(seed: int, rate_factor: float = 1.0) -> ConfigDict:
    config = jaxreflect.load_config("lab:grpo", {"steps": STEPS, "seed": seed, "eval.problems": 0})
    config.engine.dtype, config.mesh.fsdp = "float32", 1
    config.optimizer.learning_rate *= rate_factor
    return config


def _summary(version: str, steps: Sequence[Mapping[str, Any]], contexts: Sequence[Sequence[str]]) -> dict[str, Any]:
    """`contexts` holds, for each step, the prompt of each completion that the trainer sampled."""
    return {
        "version": version,
        "prompts": hashlib.sha256(json.dumps([sorted(step) for step in contexts]).encode()).hexdigest()[:16],
        "reward": [step["reward"] for step in steps],
        "grad_norm": [round(step.get("grad_norm") or 0.0, 3) for step in steps],
    }


def run_ours(folder: Path, seed: int, rate_factor: float = 1.0) -> dict[str, Any]:
    steps = [line for line in jaxreflect.train(our_config(seed, rate_factor), folder).metrics if "reward" in line]
    logs = (file.read_text().splitlines() for file in sorted(folder.glob("rollouts/train-*.jsonl")))
    contexts = [[json.loads(line)["context"] for line in log] for log in logs]
    return _summary(importlib.metadata.version("jaxreflect"), steps, contexts)


def _trl_job(seed: int) -> dict[str, Any]:
    """The problems that our run of this seed visits, in its order and as its token ids."""
    config = our_config(seed)
    tokenizer, problems = open_model(config.model.name).tokenizer(), jaxreflect.load_problems(config.data.train)
    visited = step_problems(problems, seed, 0, config.steps * config.rollout.prompts)
    return {
        "model": str(SHIPPED / config.model.name),
        "recipe": RECIPE | {"seed": seed},
        "problems": [{"question": problem.question, "ids": tokenizer.chat(problem.messages)} for problem in visited],
    }


def run_trl(folder: Path, seed: int, python: str) -> dict[str, Any]:
    job, result, log = folder / "job.json", folder / "result.json", folder / "output.log"
    wanted = _trl_job(seed)
    if not result.exists():
        folder.mkdir(parents=True, exist_ok=True)
        job.write_text(json.dumps(wanted))
        with log.open("w") as output:
            command = [python, HERE / "train_trl.py", job, result]
            done = subprocess.run(command, env=os.environ | _TRL_VARIABLES, stdout=output, stderr=output)
        if done.returncode:
            raise UserError(f"TRL's run ended with status {done.returncode}. Its output is in {log}.")
    # The model's path is left out, so that another checkout can read the run.
    elif json.dumps(json.loads(job.read_text()) | {"model": wanted["model"]}) != json.dumps(wanted):
        raise UserError(f"{folder} holds a run with other settings or problems. Give another --workdir.")
    return _summary(**json.loads(result.read_text()))
