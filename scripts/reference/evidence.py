"""Each method's verdicts against GRPO, computed from the committed results of the sweeps."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxreflect import lab
from jaxreflect.lab.comparison import Summary

RESULTS = Path(__file__).parents[2] / "experiments" / "results"
BASELINE = "grpo"

# Sweeps are read at equal sampled tokens. The arms of these ran to budgets of their own, and are read at their end.
_AT_THEIR_END = {"budgets", "memory", "memory-trained", "reward-model", "self-play", "smollm", "without-labels"}
# Where the manual discusses each sweep, whatever its split.
_SECTIONS = {
    "agents": "results.md#agents",
    "budgets": "results/comparisons.md#replay-and-budget",
    "credit": "results.md#credit-curricula-and-brevity",
    "credit-keys": "results.md#credit-curricula-and-brevity",
    "distillation": "results/comparisons.md#the-distillation-methods",
    "families": "results.md#the-other-families",
    "families-replay": "results.md#replay",
    "learners": "results.md#critics-pairs-judges-and-self-play",
    "learners-vault": "results.md#guarding",
    "memory": "results/memory.md#at-equal-attempts",
    "memory-trained": "results/memory.md#at-equal-attempts",
    "replication": "results.md#trace",
    "reward-model": "results.md#critics-pairs-judges-and-self-play",
    "self-play": "results/comparisons.md#self-play",
    "smollm": "results/comparisons.md#smollm2-135m",
    "without-labels": "results/comparisons.md#learning-without-labels",
}
_VERDICTS = {"higher": "better", "no clear difference": "tied", "lower": "worse"}


class Finding(NamedTuple):
    method: str
    task: str
    seeds: int
    verdict: str | None  # None without a baseline, or with too few seeds to tell.
    section: str
    is_against_no_memory: bool = False  # In place of GRPO.


class Firing(NamedTuple):
    signs: set[bool]  # Whether each was seen against its controls.
    page: str
    is_scripted: bool  # Whether a function plays one of the roles.


def findings() -> list[Finding]:
    found = (finding for file in sorted(RESULTS.glob("*.json")) for finding in _of_sweep(file))
    return sorted(found, key=lambda finding: finding.task.strip("`").lower())


def firings() -> dict[str, Firing]:
    found = dict[str, Firing]()
    for file, page in {"firing.jsonl": "results/mechanisms.md", "memory-firing.jsonl": "results/memory.md"}.items():
        for result in map(json.loads, (RESULTS / file).read_text().splitlines()):
            firing = found.setdefault(result["method"], Firing(set(), page, bool(result.get("scripted"))))
            firing.signs.add(result["has_fired"])
    return found


def _of_sweep(file: Path) -> Iterator[Finding]:
    """A method's first arm is the method itself, and its later ones are ablations."""
    metric = "eval/within@3" if file.stem == "memory" else None  # Reflexion has nothing to show a first attempt.
    rows = lab.compare(file, metric=metric, at="end" if file.stem in _AT_THEIR_END else "tokens").rows
    is_against_no_memory = not _uses_memory(rows[0])
    seen, has_baseline = {BASELINE}, _method(rows[0]) == BASELINE or is_against_no_memory
    section = _SECTIONS.get(file.stem.removesuffix("-hard"), "results.md")
    for row in filter(_uses_memory, rows):
        if (method := _method(row)) not in seen:
            seen.add(method)
            verdict = _VERDICTS.get(row.verdict) if has_baseline else None
            yield Finding(method, _task(row), len(row.arm.records), verdict, section, is_against_no_memory)


def _uses_memory(row: Summary) -> bool:
    return row.arm.records[0].config.get("eval.memory", True)


def _method(row: Summary) -> str:
    return row.arm.records[0].config["method.name"]


def _task(row: Summary) -> str:
    """The environment, or the lab's task. With a public model, that model says more than the name of a data file."""
    config = row.arm.records[0].config
    if "/" in config["model.name"]:
        return config["model.name"].rpartition("/")[2].removesuffix("-Instruct")
    return f"`{config.get('env.name') or config['data.train'].partition(':size=')[0]}`"
