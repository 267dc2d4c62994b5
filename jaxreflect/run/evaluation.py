"""Accuracy on held-out problems. The model sees a problem's prompt and nothing else."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxreflect.methods.actor import Actor, Group
from jaxreflect.run.settings import EvalConfig
from jaxreflect.tasks.problem import Problem, Verifier


@dataclasses.dataclass(frozen=True)
class EvalSet:
    problems: Sequence[Problem]
    verifier: Verifier


def attempt(actor: Actor, problems: Sequence[Problem], config: EvalConfig) -> list[Group]:
    contexts = [actor.prompt(problem) for problem in problems]
    settings: dict[str, Any] = {"temperature": config.temperature, "top_k": config.top_k, "top_p": config.top_p}
    return actor.verify(problems, actor.sample(contexts, config.samples, min_new_tokens=0, **settings))


def _measures(groups: Sequence[Group]) -> dict[str, float]:
    """A reply without a score counts as wrong, so that a failing verifier cannot raise the accuracy."""
    samples = [sample for group in groups for sample in group.samples]
    verdicts = [verdict for group in groups for verdict in group.verdicts]
    return {
        "accuracy": float(np.mean([verdict.correct for verdict in verdicts])),
        "reward": float(np.mean([verdict.score or 0.0 for verdict in verdicts])),
        "unscored": float(np.mean([verdict.score is None for verdict in verdicts])),
        "length": float(np.mean([len(sample.tokens) for sample in samples])),
        "cut_off": float(np.mean([not sample.stopped for sample in samples])),
    }


def evaluate(
    actor: Actor, sets: Mapping[str, EvalSet], config: EvalConfig
) -> tuple[dict[str, float], list[dict[str, Any]]]:
    """The metrics, of each set and as a mean over sets, and a record of each reply."""
    results = {
        name: attempt(dataclasses.replace(actor, verifier=own.verifier), own.problems, config)
        for name, own in sets.items()
    }
    measures = {name: _measures(groups) for name, groups in results.items()}
    keys = next(iter(measures.values()))
    metrics = {f"eval/{key}": float(np.mean([own[key] for own in measures.values()])) for key in keys}
    if len(sets) > 1:
        metrics |= {f"eval/{name}/{key}": own[key] for name, own in measures.items() for key in keys}
    records = [
        {
            "set": name,
            "problem": group.problem.id,
            "prompt": group.problem.question,
            "answer": group.problem.answer,
            "text": sample.text,
            "stopped": sample.stopped,
            "reward": verdict.score,
            "correct": verdict.correct,
        }
        for name, groups in results.items()
        for group in groups
        for sample, verdict in zip(group.samples, group.verdicts, strict=True)
    ]
    return metrics, records
