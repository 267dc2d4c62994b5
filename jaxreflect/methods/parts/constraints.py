"""Instructions with constraints, and the verifier's check of one constraint at a time."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxreflect.methods.parts.rubrics import Criterion
from jaxreflect.rollout import Actor, Problem, Sample, hints

COLUMN = "constraints"  # Where a reward function finds those that it is to check.


def with_only(problem: Problem, every: Sequence[Criterion], kept: Sequence[Criterion]) -> Problem:
    """The problem, whose question holds `every` constraint word for word, with only the `kept` ones."""
    question = problem.question
    for constraint in (constraint for constraint in every if constraint not in kept):
        before, _, after = question.rpartition(constraint.text)
        question = before.rstrip(" ") + after
    columns = {**problem.columns, COLUMN: [constraint.text for constraint in kept]}
    return dataclasses.replace(hints.reworded(problem, question.strip()), columns=columns)


def by_verifier(actor: Actor, checks: Sequence[tuple[Problem, Sample]]) -> np.ndarray:
    """`[N]`: 1 or 0 for each sample, given its problem with one constraint alone. It is NaN without a score."""
    graded = actor.grade([problem for problem, _ in checks], [sample for _, sample in checks])
    return np.array([np.nan if verdict.score is None else verdict.correct for *_, verdict in graded], float)
