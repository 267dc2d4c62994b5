"""The papers' claims, each as one paired difference in a stored sweep. It prints the tables of docs/results.md.

python -m experiments claims
"""

import argparse
import functools
import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxreflect.lab import readings, tuning_notes
from jaxreflect.lab.estimates import Estimate, estimate, paired
from jaxreflect.lab.loading import load_arms
from jaxreflect.lab.records import Arm
from jaxreflect.lab.tables import Table

RESULTS = Path(__file__).parents[1] / "results"
UNTRAINED = "untrained"  # As a control, the arm itself before its first step.
FIRST, WITHIN = "eval/accuracy", "eval/within@3"
TOLD, ALONE = "eval/told/second_accuracy", "eval/alone/second_accuracy"
_VERDICTS = {"higher": "seen", "lower": "contradicted", "no clear difference": "not seen"}


class Claim(NamedTuple):
    """That `arm` is higher than `control` in `metric`."""

    text: str
    arm: str
    control: str
    needs: Sequence[str]  # Preconditions, by their names in the check's results.
    metric: str = FIRST
    control_metric: str | None = None
    less_start: bool = False  # Takes off the same difference before training.


_ERRORS, _RRR = "TRACE, reverse KL on error spans", "reflect_retry_reward"
CLAIMS = {  # By sweep.
    "replication": [
        Claim("TRACE beats GRPO.", "TRACE", "GRPO", ["label"]),
        Claim("For a weak model, reverse KL on error spans beats TRACE's default.", _ERRORS, "TRACE", ["label"]),
        Claim("That variant beats GRPO.", _ERRORS, "GRPO", ["label"]),
        Claim("On key spans, forward KL beats reverse KL.", "TRACE", "TRACE, reverse KL", ["label"]),
        Claim("TRACE's chosen spans beat random ones.", "TRACE", "Random spans", ["label"]),
        Claim("They beat teaching all tokens.", "TRACE", "All tokens", ["label"]),
        Claim("Annealing TRACE's KL helps.", "TRACE", "TRACE, no annealing", ["label"]),
        Claim("Clipping that KL helps.", "TRACE", "TRACE, no clip", ["label"]),
    ],
    "families": [
        Claim("DAPO beats GRPO.", "dapo", "grpo", ["first"]),
        Claim("GSPO beats GRPO.", "gspo", "grpo", ["first"]),
        Claim("OPSD beats GRPO.", "opsd", "grpo", ["solution"]),
        Claim("SDPO beats GRPO.", "sdpo", "grpo", ["solution", "feedback"]),
        Claim("ERL beats GRPO.", "erl", "grpo", ["reflection", "feedback"]),
        Claim("ERL beats GRPO with the same feedback.", "erl", "grpo_feedback", ["reflection", "feedback"]),
        Claim("Reflect-Retry-Reward improves second attempts.", _RRR, UNTRAINED, ["reflection"], TOLD),
        Claim("It improves first attempts too.", _RRR, UNTRAINED, ["reflection"]),
        Claim("Its second attempts beat those of a trained plain retry.", _RRR, "plain retry", ["reflection"], TOLD),
        Claim("SCoRe raises the gain from a second answer.", "score", "score", ["verdict"], ALONE, FIRST, True),
        Claim("Its second answer beats GRPO's one answer.", "score", "grpo", ["verdict"], ALONE, FIRST),
        Claim("SVR-R1's first answers beat GRPO's.", "svr_r1", "grpo", ["verdict"]),
        Claim("SRT learns without labels.", "srt", UNTRAINED, ["majority"]),
        Claim("Co-Reward beats SRT.", "co_reward", "srt", ["majority"]),
        Claim("Co-Reward beats GRPO with labels.", "co_reward", "grpo", ["majority"]),
    ],
    "families-hard": [
        Claim("Where nearly every reward is 0, OPSD beats GRPO.", "opsd", "grpo", ["hard", "solution"]),
        Claim("There, SDPO beats GRPO.", "sdpo", "grpo", ["hard", "feedback"]),
    ],
    "families-replay": [
        Claim("STaR improves the model.", "star", UNTRAINED, ["answer"]),
        Claim("RLEP beats the same recipe without replay.", "rlep", "grpo", ["first"]),
    ],
    "agents": [
        Claim("GiGPO beats GRPO.", "gigpo", "grpo", ["level"]),
        Claim("It beats GRPO at the same learning rate.", "gigpo", "grpo, at GiGPO's rate", ["level"]),
        Claim("StarPO-S beats GRPO.", "starpo_s", "grpo", ["level"]),
        Claim("Within three attempts, LaMer beats GiGPO.", "lamer", "gigpo", ["lesson"], WITHIN),
        Claim("It beats GRPO with the same feedback.", "lamer", "grpo_feedback", ["lesson"], WITHIN),
        Claim("Within three attempts, PivoARL beats LaMer.", "pivoarl", "lamer", ["lesson"], WITHIN),
    ],
    "learners": [
        Claim("PPO learns.", "ppo", UNTRAINED, ["first"]),
        Claim("PPO beats GRPO.", "ppo", "grpo", ["first"]),
        Claim("Online DPO learns.", "online_dpo", UNTRAINED, ["first"]),
        Claim("Online DPO beats GRPO.", "online_dpo", "grpo", ["first"]),
        Claim("RLRF learns without labels.", "rlrf", UNTRAINED, ["verdict"]),
        Claim("RLRF beats GRPO with labels.", "rlrf", "grpo", ["verdict"]),
        Claim("SIRLC learns without labels.", "sirlc", UNTRAINED, ["verdict"]),
        Claim("SIRLC beats GRPO with labels.", "sirlc", "grpo", ["verdict"]),
        Claim("SeRL learns from its own problems.", "serl", UNTRAINED, ["majority"]),
        Claim("SeRL beats GRPO with labels.", "serl", "grpo", ["majority"]),
    ],
    "learners-vault": [Claim("On disguised requests, Self-RedTeam beats GRPO.", "self_redteam", "grpo", [])],
    "credit": [
        Claim("BARL beats GRPO.", "barl", "grpo", ["first"]),
        Claim("Hindsight relabelling adds to GRPO.", "her", "grpo", ["first"]),
        Claim("PIPO beats GRPO.", "pipo", "grpo", ["first"]),
        Claim("RAPO is more accurate than GRPO.", "rapo", "grpo", ["first"]),
    ],
    "credit-keys": [Claim("SPEAR beats GRPO.", "spear", "grpo", ["level"])],
}
_ADDED = {"agents": ["agents-same-rate"]}  # Sweeps with further controls.


@functools.cache
def _arms(sweep: str) -> dict[str, Arm]:
    """The files are loaded one by one, since loading them together would rename their arms."""
    names = (sweep, *_ADDED.get(sweep, ()))
    return {arm.name: arm for name in names for arm in load_arms([RESULTS / f"{name}.json"])}


def difference(sweep: str, claim: Claim, budget: str) -> Estimate:
    arms = _arms(sweep)

    def lead(at: str) -> dict[int, float]:
        values = readings.values(arms[claim.arm], claim.metric, at)
        control, at = (claim.arm, "start") if claim.control == UNTRAINED else (claim.control, at)
        others = readings.values(arms[control], claim.control_metric or claim.metric, at)
        return {seed: value - others[seed] for seed, value in values.items()}

    leads = lead(readings.place([*arms.values()], FIRST, budget))
    found = paired(leads, lead("start") if claim.less_start else dict.fromkeys(leads, 0.0))
    assert found is not None
    return found


def is_at_grids_end(sweep: str, claim: Claim) -> bool:
    arms = (arm for name, arm in _arms(sweep).items() if name in (claim.arm, claim.control))
    return any(any(tuning_notes.at_grids_end(arm)) for arm in arms)


def verdict(at_tokens: Estimate, at_problems: Estimate) -> str:
    first, second = _VERDICTS[at_tokens.verdict], _VERDICTS[at_problems.verdict]
    return (first if first == second else f"{first} at equal tokens, {second} at equal problems").capitalize()


def table() -> str:
    lines = (RESULTS / "puzzles-check.jsonl").read_text().splitlines()
    is_met = {row["name"]: row["is_met"] for row in map(json.loads, lines)}

    def row(sweep: str, claim: Claim) -> list[str]:
        found = [difference(sweep, claim, budget) for budget in readings.BUDGETS]
        unmet = [name for name in claim.needs if not is_met[name]]
        needs = f"{'Not met' if unmet else 'Met'}: {', '.join(unmet or claim.needs)}" * bool(claim.needs)
        shown = [readings.shown(estimate, True, sign="+") for estimate in found]
        outcome = verdict(*found) + " †" * is_at_grids_end(sweep, claim)
        return [claim.text, needs, *shown, "Not testable here" if unmet else outcome]

    header = ["Claim", "Precondition", "At equal tokens", "At equal problems", "Verdict"]
    return Table(header, [row(sweep, claim) for sweep, claims in CLAIMS.items() for claim in claims]).markdown()


def accuracies(sweep: str) -> str:
    """Each arm's first attempts at both budgets, and its last attempts before and after training."""
    arms = [*_arms(sweep).values()]
    budgets = [readings.place(arms, FIRST, budget) for budget in readings.BUDGETS]

    def row(arm: Arm) -> list[str]:
        last = next((metric for metric in (WITHIN, TOLD, ALONE) if metric in arm.records[0].metrics), "")
        places = [*((FIRST, at) for at in budgets), (last, "start"), (last, budgets[1])]
        found = (estimate([*readings.values(arm, *place).values()]) for place in places)
        rate = arm.records[0].config["optimizer.learning_rate"]
        return [arm.name, f"{rate:g}", *(readings.shown(value, True) for value in found)]

    header = ["Arm", "Rate", "At equal tokens", "At equal problems", "With retries, untrained", "Trained"]
    rows = [*map(row, arms)]
    width = 6 if any(row[-1] for row in rows) else 4
    return Table(header[:width], [row[:width] for row in rows]).markdown()


def scalar_heads() -> str:
    """How well a critic and a reward model predict. A training metric is a mean over five steps."""

    def row(text: str, arm: Arm, metric: str, span: int) -> list[str]:
        curves = [[point["value"] for point in record.curve(metric)] for record in arm.records]
        ends = ([statistics.fmean(curve[part]) for curve in curves] for part in (slice(span), slice(-span, None)))
        return [text, *(readings.shown(estimate(values), True) for values in ends)]

    rows = [
        row("The variance that PPO's critic explains", _arms("learners")["ppo"], "critic/explained_variance", 5),
        row("A reward model's held-out pair accuracy", _arms("reward-model")["reward_model"], "eval/pair_accuracy", 1),
    ]
    return Table(["In percent", "At the start", "At the end"], rows).markdown()


def brevity() -> str:
    """Accuracy against the length of a reply, before training and at both budgets."""
    arms = _arms("credit")
    places = [readings.place([*arms.values()], FIRST, budget) for budget in readings.BUDGETS]
    rows = [("Untrained", arms["grpo"], "start")]
    for budget, at in zip(readings.BUDGETS, places, strict=True):
        rows += [(f"{name}, at equal {budget}", arms[name], at) for name in ("grpo", "rapo")]

    def cell(arm: Arm, metric: str, at: str) -> str:
        found = estimate([*readings.values(arm, metric, at).values()])
        assert found is not None
        return readings.shown(found, True) if metric == FIRST else f"{found.mean:.1f} ± {found.margin:.1f}"

    cells = [[text, cell(arm, FIRST, at), cell(arm, "eval/length", at)] for text, arm, at in rows]
    return Table(["Arm", "Accuracy", "Tokens in a reply"], cells).markdown()


def tables() -> list[str]:
    return [table(), *map(accuracies, CLAIMS), scalar_heads(), brevity()]


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    print(*tables(), sep="\n\n")
