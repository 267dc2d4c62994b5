"""Every experiment, by name. The Makefile reads this before anything is installed, so it imports no dependency."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxreflect.errors import UserError, unknown

HERE = Path(os.path.relpath(Path(__file__).parent))
RESULTS = HERE / "results"
DATA = Path(os.environ.get("DATA", "data"))
# TRL and Tunix each have an environment of their own.
PEERS = Path(os.environ.get("PEERS", ".venv-peers"))
TUNIX = Path(os.environ.get("TUNIX", ".venv-tunix"))

Command = Sequence[str | Path]  # A script under experiments/, and its arguments.


class Script(NamedTuple):
    """An experiment that is one script."""

    summary: str
    command: Command
    extras: Sequence[str] = ()  # Of the package.
    environments: Sequence[Path] = ()
    data: Sequence[Path] = ()


class Sweeps(NamedTuple):
    """An experiment that trains one or more sweeps, and then prints their tables."""

    summary: str
    folder: str  # Under runs/.
    sweeps: Mapping[str, Command]  # By subfolder, a file with `get_sweep`, and flags of `jaxreflect sweep`.
    tables: Command = ()  # It is given the sweeps' folders or result files. Default: each sweep's usual table.
    before: Command = ()
    after: Command = ()
    extras: Sequence[str] = ()


_GSM8K, _MATH500 = DATA / "gsm8k/train.jsonl", DATA / "math500/test.jsonl"
_MBPP, _HOTPOTQA = DATA / "mbpp/sanitized-mbpp.json", DATA / "hotpotqa/qa_train.json"
_TRL = ("--trl", PEERS / "bin/python")

EXPERIMENTS: dict[str, Script | Sweeps] = {
    "replication": Sweeps("TRACE beside its controls, on puzzles", "replication", {"": ["replications/on_puzzles.py"]}),
    "families": Sweeps(
        "The two best-known methods of each other family beside their controls, on puzzles",
        "families",
        {"walks": ["replications/families.py"], "replay": ["replications/replay.py"], "hard": ["replications/hard.py"]},
    ),
    "agents": Sweeps(
        "The methods for episodes beside GRPO, on held-out levels of keys",
        "agents",
        {"keys": ["replications/agents.py"], "same-rate": ["replications/agents_same_rate.py"]},
        after=["agents/random_policy.py", "puzzles_agents:grpo"],
    ),
    "learners": Sweeps(
        "PPO, online DPO and one paper each on preferences, judges, self-play and guarding beside GRPO",
        "learners",
        {"walks": ["replications/learners.py"], "vault": ["replications/vault.py"]},
    ),
    "credit": Sweeps(
        "One paper each on agents, self-correction, curricula, the policy gradient and brevity beside GRPO",
        "credit",
        {"walks": ["replications/credit.py"], "keys": ["replications/credit_agents.py"]},
    ),
    "reward-model": Sweeps("A reward model on puzzles, with five seeds", "reward-model", {"": ["learners/reward.py"]}),
    "firing": Script("Whether each paper that has a sign of its mechanism beats its control", ["learners/firing.py"]),
    "memory": Sweeps(
        "Reflexion, RetroAgent and two methods that learn in text, at equal attempts on held-out levels of keys",
        "memory",
        {"frozen": ["memory/frozen.py"], "trained": ["memory/trained.py"]},
        tables=["memory/table.py"],
    ),
    "memory-firing": Script("Whether each memory beats no memory and a shuffled one", ["memory/firing.py"]),
    "memory-costs": Script("Times a look-up among 100,000 entries, and a step with a large state", ["memory/costs.py"]),
    "memory-server": Script(
        "Two methods that learn in text, against a server that runs on loopback", ["memory/on_a_server.py"], ["openai"]
    ),
    "claims": Script("Prints the table of the papers' claims, from the stored results", ["replications/claims.py"]),
    "distillation": Sweeps(
        "The distillation methods beside GRPO, on the first lab's ordinary and hard splits",
        "distillation",
        {"lab": ["distillation/on_lab.py"], "hard": ["distillation/on_lab.py", "--config.data.train=lab:hard"]},
        tables=["mechanisms.py"],
        extras=["lab"],
    ),
    "without-labels": Sweeps(
        "Two methods that need no labels beside GRPO with them, on the first lab",
        "without-labels",
        {"": ["choices/without_labels.py"]},
        tables=["choices/show.py", "without-labels"],
    ),
    "budgets": Sweeps(
        "The methods that replay or allot samples, at equal sampled tokens, on the first lab",
        "budgets",
        {"": ["choices/budgets.py"]},
        tables=["choices/show.py", "budgets"],
    ),
    "self-play": Sweeps(
        "SPIRAL on TicTacToe against itself, with one seed",
        "self-play",
        {"": ["agents/self_play.py", "--workers=1"]},  # Its one run gets all the cores.
        after=["agents/random_policy.py", "lab:spiral"],
        extras=["games"],
    ),
    "lag": Sweeps("GRPO with replies from weights that are one step old, on the first lab", "lag", {"": ["lag.py"]}),
    "distillation-rates": Sweeps(
        "Chooses the learning rates of distillation", "distillation-rates", {"": ["distillation/lab_rates.py"]}
    ),
    "choices-rates": Sweeps(
        "Chooses the learning rates of without-labels and budgets", "choices-rates", {"": ["choices/rates.py"]}
    ),
    "smollm": Sweeps(
        "Six methods on SmolLM2-135M", "smollm/compare", {"": ["smollm/compare.py"]}, before=["smollm/examples.py"]
    ),
    "smollm-rates": Sweeps(
        "Chooses the learning rate of smollm", "smollm/rates", {"": ["smollm/rates.py"]}, before=["smollm/examples.py"]
    ),
    "smollm-briefly": Sweeps(
        "Three steps of the other distillation and reflection methods on SmolLM2-135M",
        "smollm/briefly",
        {"": ["smollm/briefly.py"]},
        before=["smollm/examples.py"],
    ),
    "smollm-mbpp": Script(
        "Three steps of ReflexiCoder on MBPP, in the code sandbox", ["smollm/on_mbpp.py", _MBPP], data=[_MBPP]
    ),
    "smollm-dpo": Script("DPO on SmolLM2-135M, from a file of preferences", ["smollm/preferences.py"]),
    "smollm-search": Script(
        "Three steps of IGPO, searching HotpotQA's passages", ["agents/on_hotpotqa.py", _HOTPOTQA], data=[_HOTPOTQA]
    ),
    "quickstart-table": Script("The quickstart with three methods and three seeds", ["quickstart_table.py"]),
    "notebooks": Script("Runs the notebooks from top to bottom", ["notebooks/run.py"], extras=["notebooks"]),
    "lab-models": Script("Remakes the shipped models lab and lab-teacher", ["lab_model/make.py"]),
    "lab-agent": Script("Remakes the shipped model lab-agent", ["lab_model/make_agent.py"], extras=["games"]),
    "lab-check": Script("Measures how the lab model uses hints, feedback and labels", ["lab_model/check.py"]),
    "trl-learning": Script(
        "TRL's GRPOTrainer beside ours on the lab, with five seeds",
        ["trl_learning/compare.py", *_TRL],
        extras=["lab"],
        environments=[PEERS],
    ),
    "puzzles-models": Script("Remakes the shipped models puzzles and puzzles-teacher", ["puzzles_model/make.py"]),
    "puzzles-check": Script(
        "Measures whether the model puzzles meets the papers' preconditions", ["puzzles_model/check.py"]
    ),
    "vision-model": Script("Remakes the shipped model lab-vision", ["vision_model/make.py"]),
    "vision-tasks": Script("Whether GRPO teaches lab-vision each visual task", ["vision_model/learning.py"]),
    "benchmark": Script(
        "Times a GRPO step beside TRL and Tunix, on a CPU",
        ["benchmarks/compare.py", *_TRL, "--tunix", TUNIX / "bin/python", "--gsm8k", _GSM8K],
        environments=[PEERS, TUNIX],
        data=[_GSM8K],
    ),
    "benchmark-quick": Script(
        "Times a GRPO step beside TRL alone, on a CPU",
        ["benchmarks/compare.py", "--quick", *_TRL, "--gsm8k", _GSM8K],
        environments=[PEERS],
        data=[_GSM8K],
    ),
    "benchmark-gpu": Script(
        "Times a GRPO step beside TRL, on a GPU",
        ["benchmarks/compare.py", *_TRL, "--works", "GPU"],
        extras=["gpu"],
        environments=[PEERS],
    ),
    "check-gpu": Script(
        "Checks learning, an exact resume and speed on one GPU",
        ["benchmarks/check_gpu.py", *(_TRL if (PEERS / ".installed").exists() else ())],  # TRL only if it is there.
        extras=["gpu"],
    ),
    "experts": Script(
        "Checks and times a mixture-of-experts layer on one GPU", ["benchmarks/experts.py"], extras=["gpu"]
    ),
    "check-models": Script(
        "Checks models that see and mixtures of experts on one GPU", ["benchmarks/check_models.py"], extras=["gpu"]
    ),
    "grading": Script("Times the verifier math", ["benchmarks/grading.py", DATA], data=[_GSM8K, _MATH500]),
    "slow-actions": Script("Times a turn in environments that sleep or compute", ["benchmarks/slow_actions.py"]),
    "data-scaling": Script("Measures the time and memory of reading a million rows", ["data_scaling.py"]),
    "data-start": Script(
        "Measures the time and memory that a run on two million rows takes to its first step",
        ["data_start.py"],
        extras=["datasets"],
    ),
}


def find(name: str) -> Script | Sweeps:
    if name not in EXPERIMENTS:
        raise unknown("experiment", name, EXPERIMENTS)
    return EXPERIMENTS[name]


def check_data(script: Script) -> None:
    for file in script.data:
        if not file.is_file():
            raise UserError(f"This experiment reads {file}, which does not exist. Put it there, or set DATA.")


def result_files(name: str, experiment: Sweeps) -> list[Path]:
    """One for each sweep. The first has the experiment's name, and the others add their subfolder."""
    stems = [name, *(f"{name}-{subfolder}" for subfolder in list(experiment.sweeps)[1:])]
    return [RESULTS / f"{stem}.json" for stem in stems]
