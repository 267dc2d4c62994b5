"""A store of lessons, from which one is chosen by similarity, by its record, and by how seldom it was tried."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxreflect.tasks.retrieval import Index

Lesson = dict[str, Any]  # Its `task` and `text`, its `utility`, and the `count` of its uses plus one.


def bm25_similarity(task: str, others: Sequence[str]) -> list[float]:
    """Each other task's BM25 score, as a share of the task's own."""
    scores = Index([task, *others]).scores(task)
    return [min(scores.get(place, 0) / scores.get(0, 1), 1.0) for place in range(1, len(others) + 1)]


def lesson_scores(
    lessons: Sequence[Lesson], similarities: Sequence[float], *, relevance: float, curiosity: float
) -> np.ndarray:
    """`relevance * similarity + (1 - relevance) * (utility + curiosity * sqrt(ln(sum of counts) / count))`."""
    utilities, counts = (np.array([own[key] for own in lessons], float) for key in ("utility", "count"))
    bonus = curiosity * np.sqrt(math.log(max(counts.sum(), 1)) / counts)
    return relevance * np.array(similarities) + (1 - relevance) * (utilities + bonus)
