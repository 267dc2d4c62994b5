"""What the papers assume of a model, measured on held-out problems at temperature 1."""

import collections
import contextlib
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from asking import are_right, attempts, balanced_accuracy, replies, retries, shuffled

import jaxreflect
from jaxreflect.methods import Actor, Graded, Problem
from jaxreflect.methods.parts.spans import marked_tokens
from jaxreflect.rollout import grouping, hints
from jaxreflect.rollout.world import World
from jaxreflect.run.evaluation.statistics import majority_accuracy
from jaxreflect.run.settings import resolve
from jaxreflect.tasks.lab import prompts
from jaxreflect.tasks.puzzles import walks

VOTES = 8


class Precondition(NamedTuple):
    measure: str
    found: str
    needed: str
    is_met: bool


def better(measure: str, true: np.ndarray, control: np.ndarray, name: str = "a shuffled one") -> Precondition:
    """It is met if the 95% interval of the difference, paired by problem, lies above 0."""
    gains = true.astype(float) - control
    margin = 1.96 * gains.std(ddof=1) / np.sqrt(len(gains))
    found = f"{true.mean():.1%}, against {control.mean():.1%} ({100 * gains.mean():+.1f} ± {100 * margin:.1f})"
    return Precondition(measure, found, f"Better than {name}", bool(gains.mean() > margin))


def _with_note(actor: Actor, problems: Sequence[Problem], measure: str, notes: Sequence[str]) -> Precondition:
    return better(measure, *(are_right(attempts(actor, problems, each)) for each in (notes, shuffled(notes))))


def _sampling(actor: Actor, problems: Sequence[Problem]) -> dict[str, Precondition]:
    groups = actor.attempt(problems, VOTES)
    right = np.array([are_right(group.members) for group in groups])
    one, majority = right.mean(), majority_accuracy([[v.answer for v in group.verdicts] for group in groups], right)
    voted = f"{majority:.1%} ({100 * (majority - one):+.1f})"
    return {
        "first": Precondition("First attempts", f"{one:.1%}", "15% to 50%", bool(0.15 <= one <= 0.5)),
        "majority": Precondition("A majority of eight", voted, "8 points above one", bool(majority - one >= 0.08)),
    }


def _verdict(actor: Actor, first: Sequence[Graded]) -> Precondition:
    said = [reply.text == "yes" for reply in replies(actor, [attempt.sample for attempt in first], prompts.VERIFY)]
    found = balanced_accuracy(said, are_right(first))
    return Precondition("Its verdict on its own answer, balanced", f"{found:.1%}", "75%", found >= 0.75)


def _wrong_step(actor: Actor, failures: Sequence[Graded]) -> Precondition:
    """Chance is the best constant guess, which is higher than one in four."""
    marked = [failure for failure in failures if failure.verdict.feedback.startswith("Step ")]
    named = replies(actor, [failure.sample for failure in marked], f"{prompts.WRONG} {prompts.LOCATE}")
    steps = [failure.verdict.feedback.partition(" is")[0] for failure in marked]
    found = np.mean([reply.text.partition(" is")[0] == step for reply, step in zip(named, steps, strict=True)])
    chance = max(collections.Counter(steps).values()) / len(steps)
    shown = f"{found:.1%}, against {chance:.1%} for the best fixed guess"
    return Precondition("It finds the wrong step", shown, "20 points above that guess", bool(found >= chance + 0.2))


def _reflection(actor: Actor, failures: Sequence[Graded]) -> Precondition:
    """The model writes it knowing only that it failed. The retry is fresh, so that only the reflection can help."""
    written = replies(actor, [failure.sample for failure in failures], f"{prompts.WRONG} {prompts.REFLECT}")
    notes = [prompts.HINT.format(hint=reflection.text) for reflection in written]
    return _with_note(actor, [failure.problem for failure in failures], "With its own reflection", notes)


def _feedback(actor: Actor, failures: Sequence[Graded]) -> Precondition:
    requests = [f"{failure.verdict.feedback} {prompts.RETRY}" for failure in failures]
    told, untold = retries(actor, failures, requests), retries(actor, failures, f"{prompts.WRONG} {prompts.RETRY}")
    return better("A retry with feedback", told, untold, "a retry without")


def _label(actor: Actor, successes: Sequence[Graded]) -> dict[str, Precondition]:
    """TRACE's teacher sees the key span's label alone, and has to find that span likelier than the student does."""
    marks, written = [it.verdict.marks[0] for it in successes], [it.sample.tokens for it in successes]
    spans = [marked_tokens(actor.tokenizer, *pair) for pair in zip(written, marks, strict=True)]

    def probabilities(problems: Sequence[Problem]) -> np.ndarray:
        scores = actor.score([actor.prompt(problem) for problem in problems], written)
        return np.exp([logprobs[span.start : span.end].sum() for logprobs, span in zip(scores, spans, strict=True)])

    def with_labels(labels: Sequence[str]) -> np.ndarray:
        notes = [prompts.LABELS.format(labels=label) for label in labels]
        return probabilities([*map(hints.with_note, plain, notes)])

    plain = [success.problem for success in successes]
    true = with_labels([mark.label for mark in marks])
    fixed = max((with_labels([label] * len(marks)) for label in (walks.NEAR, walks.FAR)), key=np.mean)
    return {
        "label": better("The key step's probability with its label", true, probabilities(plain), "without"),
        "kind": better("The same", true, fixed, "the best fixed label"),
    }


def in_keys(actor: Actor, levels: Sequence[Problem]) -> dict[str, Precondition]:
    """A level is played again after a failure, with the reflection on that episode or with another level's."""
    settings = resolve(jaxreflect.load_config("puzzles_agents:grpo")).settings
    with contextlib.closing(World(settings.env, levels)) as world:
        player = dataclasses.replace(actor, rollout=settings.rollout, world=world)
        first = grouping.members(player.attempt(world.opened(levels), 1))
        failures = [episode for episode in first if not episode.verdict.correct]
        requests = [f"{failure.verdict.feedback} {prompts.REFLECT}" for failure in failures]
        written = player.reply([failure.sample for failure in failures], requests, max_new_tokens=20)
        notes = [prompts.HINT.format(hint=player.said(reflection)) for (reflection,) in written]
        failed = [failure.problem for failure in failures]
        again = (grouping.members(player.attempt(failed, 1, notes=each)) for each in (notes, shuffled(notes)))
        lesson = better("A level again, with its own reflection", *map(are_right, again))
    won = are_right(first).mean()
    return {
        "level": Precondition(
            "First attempts at a level of `keys`", f"{won:.1%}", "5% to 50%", bool(0.05 <= won <= 0.5)
        ),
        "lesson": lesson,
    }


def measure(
    actor: Actor, teacher: Actor, problems: Sequence[Problem], hard: Sequence[Problem]
) -> dict[str, Precondition]:
    first = attempts(actor, problems)
    successes, failures = ([it for it in first if it.verdict.correct == wanted] for wanted in (True, False))
    hint = [prompts.HINT.format(hint=problem.columns["hint"]) for problem in problems]
    answer = [prompts.ANSWER.format(answer=problem.answer) for problem in problems]
    solution = [prompts.SOLUTION.format(solution=problem.solution) for problem in problems]
    on_hard = are_right(grouping.members(actor.attempt(hard, VOTES))).mean()
    return {
        **_sampling(actor, problems),
        "verdict": _verdict(actor, first),
        "step": _wrong_step(actor, failures),
        "hint": _with_note(actor, problems, "With a true hint", hint),
        "answer": _with_note(actor, problems, "With the final answer", answer),
        "reflection": _reflection(actor, failures),
        "feedback": _feedback(actor, failures),
        **_label(actor, successes),
        "solution": _with_note(actor, problems, "With the reference solution", solution),
        "teacher": better("The teacher", are_right(attempts(teacher, problems)), are_right(first), "the student"),
        "hard": Precondition("First attempts on the hard tier", f"{on_hard:.1%}", "Under 1%", bool(on_hard < 0.01)),
    }
