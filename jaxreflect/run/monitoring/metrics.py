"""What is logged about a step's rollouts."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxreflect.engine.chips import chip_of
from jaxreflect.engine.programs import Programs
from jaxreflect.engine.rows import Row, flat_share
from jaxreflect.engine.scheduler import Counts
from jaxreflect.methods.parts.replay import REPLAY
from jaxreflect.model.tokenizer import Tokenizer
from jaxreflect.rollout.actor import Actor
from jaxreflect.run.problem_counts import PROBLEMS, problems_seen


def _mean(values: Sequence[Any]) -> float | None:
    return float(np.mean(values)) if len(values) else None


def _each_reward(attempts: Sequence[Row]) -> dict[str, float | None]:
    """The mean of each reward where it applied. An episode counts once, however many rows it has."""
    notes = [row.notes for row in attempts if row.notes.get("turn", 1) == 1]
    names = sorted({name for note in notes for name in note if name.startswith("reward/")})
    return {name: _mean([note[name] for note in notes if name in note]) for name in names}


def rollout_metrics(rows: Sequence[Row], actor: Actor) -> dict[str, float | None]:
    """`reward` is that of a problem's first completions, so that it means the same for every method."""
    attempts = [row for row in rows if row.role == "attempt" and not row.replayed]
    sampled = [row for row in attempts if "stopped" in row.notes]
    tokens = sum(len(row.tokens) for row in sampled) or math.nan
    entropy = sum(row.notes["entropy"] * len(row.tokens) for row in sampled) / tokens  # An endpoint gives none.
    ended = [verdict.score for verdict in actor.verdicts if verdict.score is not None]  # Before any charge.
    return {
        "reward": _mean([row.reward for row in attempts if row.reward is not None]),
        **_each_reward(attempts),
        "first_accuracy": _mean([row.notes["correct"] for row in attempts if row.notes.get("correct") is not None]),
        "trained_reward": _mean([row.reward for row in rows if row.reward is not None and np.any(row.mask)]),
        "largest_reward": max((abs(float(row.reward)) for row in rows if row.reward is not None), default=None),
        "length": _mean([len(row.tokens) for row in attempts]),
        "cut_off": _mean([not row.notes["stopped"] for row in sampled]),
        "flat_groups": flat_share(rows),
        "entropy": None if math.isnan(entropy) else entropy,
        "below_cut_off": 0 if actor.rollout.grades_cut_off else sum(r < actor.rollout.cut_off_score for r in ended),
        "unscored": sum(verdict.score is None for verdict in actor.verdicts),
        "verifier_errors": sum(verdict.error is not None for verdict in actor.verdicts),
        "tokens/sampled": sum(len(sample.tokens) for sample in actor.drawn),
        PROBLEMS: problems_seen(rows, actor),
        "rows/collected": len(rows),
    }


def sampler_metrics(counts: Counts, actor: Actor) -> dict[str, float]:
    metrics: dict[str, float] = {"sampler/prefilled": counts.prefilled, "sampler/set_aside": counts.set_aside}
    if counts.slot_iterations:
        metrics["sampler/occupancy"] = counts.kept / counts.slot_iterations
    if actor.lookahead:
        metrics["sampler/stale_tokens"] = actor.lookahead.stale or 0
    return metrics


def utilisation(programs: Programs, flops: float, seconds: Mapping[str, float]) -> dict[str, float]:
    """The update's necessary FLOPs over those that the devices could do in its time, where their peak is known."""
    chip = chip_of(programs.mesh.devices.flat[0])
    peak = chip and chip.flops * programs.mesh.size * seconds["update"]
    return {"time/model_flops_utilisation": flops / peak} if peak else {}


def speed_metrics(seconds: Mapping[str, float], metrics: Mapping[str, Any]) -> dict[str, float]:
    """All that depends on the clock stands under `time/`, so that the rest can be compared between runs."""
    rates = {
        "tokens_per_second": metrics["tokens/sampled"] / seconds["step"],
        "sampled_tokens_per_second": metrics["tokens/sampled"] / seconds["collect"],
        "trained_tokens_per_second": metrics["tokens/trained"] / seconds["update"],
    }
    return {f"time/{name}": value for name, value in {**seconds, **rates}.items()}


def row_record(row: Row, tokenizer: Tokenizer) -> dict[str, Any]:
    """A row as a person can read it."""

    def plain(value: Any) -> Any:
        return np.round(np.asarray(value, float), 6).tolist()

    return {
        "role": REPLAY if row.replayed else row.role,  # So that no reader of the log takes it for a fresh sample.
        **({"stage": row.role} if row.replayed and row.role != REPLAY else {}),
        "group": row.group,
        "reward": row.reward,
        "text": tokenizer.decode(row.tokens),
        **row.notes,
        "gaps": {name: plain(gap) for name, gap in row.notes.get("gaps", {}).items()},
        "context": tokenizer.decode(row.context, special=True),
        "contexts": {name: tokenizer.decode(context, special=True) for name, context in row.contexts.items()},
        "tokens": row.tokens,
        "advantages": plain(row.advantages),
        "mask": plain(row.covered if row.masks else row.mask),
        "logprobs": None if row.sampler_logprobs is None else np.round(row.spread(row.sampler_logprobs), 4).tolist(),
        "weights": {name: plain(value) for name, value in row.weights.items()},
    }
