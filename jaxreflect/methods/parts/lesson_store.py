"""A store of lessons from earlier episodes, which are recalled by similarity and by how much they have helped."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxreflect.methods.entries import Entry, new_entry
from jaxreflect.methods.parts import helper, prompts, similarity, store
from jaxreflect.methods.parts.store import task_of
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem
from jaxreflect.tasks.retrieval import Index

Memory = list[dict[str, Any]]  # Each lesson's `task` and `text`, its `utility`, and the `count` of its uses plus one.
ORIGIN = ("step", "problem", "episode", "successes")  # What a lesson also has if evaluations use it.


@dataclasses.dataclass(frozen=True)
class MemoryOptions(similarity.SimilarityOptions):
    """How lessons from earlier episodes are stored and recalled."""

    min_similarity: float = option(0.4, "No lesson of a less similar task is shown.")
    relevance: float = option(0.6, "Similarity's share of a lesson's score.", low=0, high=1)
    curiosity: float = option(1.0, "Weight of the exploration bonus (UCB) for a lesson that was seldom tried.", low=0)
    utility_rate: float = option(0.05, "How far a lesson's utility moves towards each outcome.", low=0, high=1)
    lessons_kept: int = option(1024, "The most lessons in the store.", low=1)
    memory_prompt: str = option("A lesson from before:\n{memory}", "The note that shows a lesson to an episode.")
    lessons_shown: int = option(
        3, "The lessons that an evaluation is shown; 0 measures the weights alone.", low=0, formerly=0
    )


def recall(actor: Actor, problem: Problem, memory: Memory, options: MemoryOptions) -> int | None:
    """The place of the lesson with the best score among those of similar tasks, if there is one."""
    task, tasks = task_of(problem), [lesson["task"] for lesson in memory]

    def measure() -> list[float]:
        if options.similarity == "bm25":  # Stored runs need exactly these numbers, in which the task counts as a text.
            return bm25_similarity(task, tasks)
        return similarity.similarities([task], tasks, options)[0].tolist()

    similarities = actor.once(measure) if memory else []
    scores = lesson_scores(memory, similarities, options)
    allowed = np.flatnonzero(np.array(similarities) >= options.min_similarity)
    return int(allowed[scores[allowed].argmax()]) if len(allowed) else None


def lesson(actor: Actor, episode: Graded, text: str, options: MemoryOptions) -> dict[str, Any]:
    entry = dict(store.after(actor, episode, text))
    origin = {key: entry[key] for key in ORIGIN if options.lessons_shown}
    return {"task": entry["key"], "text": text, "utility": 0.5, "count": 1, **origin}


def after_use(lesson: dict[str, Any], is_right: bool, options: MemoryOptions) -> dict[str, Any]:
    utility = lesson["utility"] + options.utility_rate * (is_right - lesson["utility"])
    successes = {"successes": lesson["successes"] + is_right} if "successes" in lesson else {}
    return lesson | {"utility": utility, "count": lesson["count"] + 1} | successes


def play(
    actor: Actor, problems: Sequence[Problem], places: Sequence[int | None], memory: Memory, options: MemoryOptions
) -> tuple[list[Group], list[Group]]:
    """The halves that are shown no lesson, and the whole groups. The other halves update their lessons' records."""
    shown = [
        "" if place is None else prompts.request(options.memory_prompt, problem, options, memory=memory[place]["text"])
        for problem, place in zip(problems, places, strict=True)
    ]
    half, groups = actor.rollout.group_size // 2, []
    plain = actor.attempt(problems, actor.rollout.group_size - half)
    for place, unhinted, hinted in zip(places, plain, actor.attempt(problems, half, notes=shown), strict=True):
        groups.append(Group.of(unhinted.problem, unhinted.members + hinted.members))
        for verdict in hinted.verdicts:
            if place is not None and verdict.score is not None:
                memory[place] = after_use(memory[place], verdict.correct, options)
    return plain, groups


def as_entry(lesson: dict[str, Any]) -> Entry:
    """A lesson from a run with `lessons_shown=0` has no record of its origin, and its successes are an estimate."""
    uses = lesson["count"] - 1
    known = {"successes": round(lesson["utility"] * uses)} | {key: lesson[key] for key in ORIGIN if key in lesson}
    return new_entry(lesson["text"], key=lesson["task"], score=lesson["utility"], uses=uses, **known)


def notes(actor: Actor, problems: Sequence[Problem], memory: Sequence[Entry], options: MemoryOptions) -> list[str]:
    """For an evaluation, which has no use for the exploration bonus."""
    keys, utilities = [entry["key"] for entry in memory], np.array([*map(store.worth, memory)])
    similarities, found = actor.once(lambda: similarity.similarities([*map(task_of, problems)], keys, options)), []
    for problem, row in zip(problems, similarities, strict=True):
        order = np.argsort(-(options.relevance * row + (1 - options.relevance) * utilities), kind="stable")
        texts = dict.fromkeys(memory[place]["text"] for place in order[row[order] >= options.min_similarity].tolist())
        found.append(
            helper.note(
                actor, problem, options.memory_prompt, list(texts)[: options.lessons_shown], helper.HelperOptions()
            )
        )
    return found


def lesson_scores(memory: Memory, similarities: Sequence[float], options: MemoryOptions) -> np.ndarray:
    utilities, counts = (np.array([lesson[key] for lesson in memory], float) for key in ("utility", "count"))
    exploration = options.curiosity * np.sqrt(math.log(max(counts.sum(), 1)) / counts)
    return options.relevance * np.array(similarities) + (1 - options.relevance) * (utilities + exploration)


def bm25_similarity(task: str, others: Sequence[str]) -> list[float]:
    """Each other task's BM25 score, as a share of the task's own."""
    scores = Index([task, *others]).scores(task)
    return [min(scores.get(place, 0) / scores.get(0, 1), 1.0) for place in range(1, len(others) + 1)]
