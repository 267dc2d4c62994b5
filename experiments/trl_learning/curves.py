"""What the runs' rewards show: whether the trainers learn alike, a table and a picture."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxreflect.lab.estimates import estimate
from jaxreflect.lab.figures import COLOURS

OURS, TRL, CONTROL = "jaxreflect", "TRL", "jaxreflect, half the rate"
# Fixed beforehand, from five other GRPO runs of ours on this lab. Over their first 60 steps, a run's mean reward
# has a standard deviation of 0.026 in the noisiest third, and of 0.015 over all steps. Each tolerance is three
# standard errors of the difference between two means of five such runs.
TOLERANCES = {"first third": 0.05, "second third": 0.05, "last third": 0.05, "all steps": 0.03}
LEAST_GAIN = 0.3  # Of every run, from its first third to its last. Those five gained 0.45 on average.

Runs = Sequence[Mapping[str, Any]]


def write(file: Path, runs: Runs) -> None:
    file.write_text("".join(json.dumps(run, separators=(",", ":")) + "\n" for run in runs))


def read(file: Path) -> Runs:
    return [json.loads(line) for line in file.read_text().splitlines()]


def by_seed(runs: Runs, arm: str, key: str = "reward") -> dict[int, Any]:
    return {run["seed"]: run[key] for run in runs if run["arm"] == arm}


def means(runs: Runs, arm: str) -> dict[int, np.ndarray]:
    """By seed, the mean reward in each span of `TOLERANCES`."""
    thirds = {seed: np.reshape(rewards, (3, -1)).mean(1) for seed, rewards in by_seed(runs, arm).items()}
    return {seed: np.append(values, values.mean()) for seed, values in thirds.items()}


def differences(runs: Runs, arm: str) -> np.ndarray:
    """The arm's means minus TRL's, with a row for each of the arm's seeds."""
    theirs = means(runs, TRL)
    return np.array([values - theirs[seed] for seed, values in means(runs, arm).items()])


def faults(runs: Runs, arm: str) -> list[str]:
    """Every way in which the arm and TRL do not learn alike."""
    found = [
        f"{span}: the mean rewards differ by {gap:+.3f}, and may differ by {tolerance}"
        for (span, tolerance), gap in zip(TOLERANCES.items(), differences(runs, arm).mean(0), strict=True)
        if not abs(gap) <= tolerance
    ]
    for name in (arm, TRL):
        for seed, (first, _, last, _) in means(runs, name).items():
            if not last - first >= LEAST_GAIN:
                found.append(f"{name}, seed {seed}: the reward rose by {last - first:.3f}, and must by {LEAST_GAIN}")
    for seed, prompts in by_seed(runs, arm, "prompts").items():
        if prompts != by_seed(runs, TRL, "prompts")[seed]:
            found.append(f"seed {seed}: the trainers saw different prompts")
    return found


def _row(name: str, values: Sequence[Sequence[float]], sign: str = "") -> str:
    """`values` has a row for each seed."""
    estimates = [estimate(column.tolist()) for column in np.transpose(values)]
    cells = [f"{mean:{sign}.3f}" + ("" if margin is None else f" ± {margin:.3f}") for mean, margin, _ in estimates]
    return f"| {name} | {len(values)} | {' | '.join(cells)} |"


def table(runs: Runs) -> str:
    lines = [f"| Mean reward | Seeds | {' | '.join(map(str.capitalize, TOLERANCES))} |", "|---" * 6 + "|"]
    lines += [_row(arm, list(means(runs, arm).values())) for arm in (OURS, TRL)]
    lines += [_row(f"{arm}, minus TRL", differences(runs, arm), "+") for arm in (OURS, CONTROL)]
    lines += [f"| Tolerance | | {' | '.join(f'{value:.3f}' for value in TOLERANCES.values())} |", ""]
    for arm in (OURS, TRL):
        norms = np.array(list(by_seed(runs, arm, "grad_norm").values()))
        versions = ", ".join(sorted(set(by_seed(runs, arm, "version").values())))
        lines.append(
            f"{arm} {versions}: the mean gradient norm was {norms.mean():.2f}, "
            f"and {np.sum(norms == 0)} of {norms.size} steps had no gradient."
        )
    for arm in (OURS, CONTROL):
        found = faults(runs, arm)
        lines += ["", f"{arm}: {'does not learn' if found else 'learns'} as TRL does", *(f"  {it}" for it in found)]
    return "\n".join(lines)


def draw(runs: Runs, file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.8), dpi=130, layout="constrained")
    panel = figure.subplots()
    for arm, colour, dashes in ((OURS, COLOURS[0], "-"), (TRL, COLOURS[3], "--")):
        rewards = np.array(list(by_seed(runs, arm).values()))
        mean, margin, _ = np.array([estimate(step.tolist()) for step in rewards.T]).T
        steps = np.arange(1, len(mean) + 1)
        panel.plot(steps, mean, dashes, color=colour, linewidth=1.6, label=f"{arm}, {len(rewards)} seeds")
        panel.fill_between(steps, mean - margin, mean + margin, color=colour, alpha=0.15, linewidth=0)
    panel.set(xlabel="Step", ylabel="Mean reward of the step's completions", xlim=(0, len(mean)), ylim=(0, 1))
    panel.spines[["top", "right"]].set_visible(False)
    panel.grid(alpha=0.25)
    panel.legend(loc="lower right", frameon=False)
    figure.savefig(file)
