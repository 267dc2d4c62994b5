"""Ways to put requests to a model, which the two checks share."""

from collections.abc import Sequence

import numpy as np

from jaxreflect.engine.config import EngineConfig
from jaxreflect.engine.mesh import MeshConfig
from jaxreflect.methods import Actor, Graded, Problem, Rollout, Sample
from jaxreflect.rollout import hints
from jaxreflect.run import models
from jaxreflect.run.settings import ModelConfig
from jaxreflect.tasks.verifiers import load_verifier


def open_actor(name: str) -> Actor:
    source = models.open_source(name)
    placed = models.place(source, ModelConfig(), MeshConfig(fsdp=1), EngineConfig(micro_batch=32, wave=128))
    return Actor(models.with_weights(placed, source), load_verifier("puzzles"), Rollout(max_new_tokens=48))


def shuffled(items: Sequence[str]) -> list[str]:
    """Each problem gets another's. They are in a random order already."""
    return [*items[1:], items[0]]


def are_right(attempts: Sequence[Graded]) -> np.ndarray:
    return np.array([attempt.verdict.correct for attempt in attempts])


def attempts(actor: Actor, problems: Sequence[Problem], notes: Sequence[str] = (), **settings: float) -> list[Graded]:
    shown = [hints.with_note(*pair) for pair in zip(problems, notes, strict=True)] if notes else problems
    samples = actor.sample([actor.prompt(problem) for problem in shown], **settings)
    return actor.grade(problems, [sample for (sample,) in samples])


def replies(actor: Actor, samples: Sequence[Sample], requests: str | Sequence[str]) -> list[Sample]:
    """The next turn after each sample."""
    each = [requests] * len(samples) if isinstance(requests, str) else requests
    return [reply for (reply,) in actor.reply(samples, each)]


def retries(actor: Actor, earlier: Sequence[Graded], requests: str | Sequence[str]) -> np.ndarray:
    samples = replies(actor, [attempt.sample for attempt in earlier], requests)
    return are_right(actor.grade([attempt.problem for attempt in earlier], samples))


def ask(actor: Actor, requests: Sequence[str], tokens: int = 48) -> list[str]:
    """The reply to each request, in a chat of its own."""
    contexts = [actor.prompt(Problem("", request)) for request in requests]
    return [reply.text for (reply,) in actor.sample(contexts, max_new_tokens=tokens)]


def balanced_accuracy(says_yes: Sequence[bool], truths: Sequence[bool]) -> float:
    """The mean of the accuracies where the truth is yes and where it is no, so that a constant answer gets a half."""
    said, true = np.array(says_yes), np.array(truths)
    return float(said[true].mean() + (~said[~true]).mean()) / 2
