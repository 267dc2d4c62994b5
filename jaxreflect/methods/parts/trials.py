"""A trial: attempts at one problem until one succeeds, with a reflection after each failure."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxreflect.methods.base import Load
from jaxreflect.methods.parts import prompts, retry_metrics, roles
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Rollout, Sample, Start, grouping, hints
from jaxreflect.rollout.episodes import episode_of

PROMPTS = {"reflect_prompt": (), "reflection_prompt": ("reflection",)}  # With the fields that each must contain.
_REFLECT = """{feedback}

That attempt failed. Say briefly what went wrong, and make a plan for the next one, which starts from the beginning."""


@dataclasses.dataclass(frozen=True)
class TrialOptions(prompts.VerdictOptions):
    """How many attempts a trial has, and the reflections between them."""

    attempts: int = option(3, "The most attempts in a trial.", low=1)
    reflect_prompt: str = option(_REFLECT, "The prompt that asks for a reflection on a failed attempt.")
    reflection_tokens: int = option(256, "The most tokens in a reflection.", low=1)
    reflection_prompt: str = option("Your plans so far:\n{reflection}", "The note that shows reflections to a retry.")


@dataclasses.dataclass(frozen=True)
class RestartOptions(TrialOptions):
    """Trials in which each attempt starts from the beginning."""

    remembered: int = option(3, "How many of the latest reflections an attempt is shown.", low=1)


class Try(NamedTuple):
    attempt: Graded
    reflection: Sample | None = None  # That which led to it.


Trial = list[Try]
# Where a retry begins, from the trial so far and the reflection on its last attempt.
Retry = Callable[[Actor, Trial, Sample], Start]


def is_over(attempt: Graded) -> bool:
    return bool(attempt.verdict.correct or attempt.verdict.error)


def play(actor: Actor, first: Sequence[Graded], attempts: int, retry: Retry, options: TrialOptions) -> list[Trial]:
    """Reflects and retries until an attempt is right, ends in an error, or is the last of `attempts`.

    With no verifier at all, as in `generate`, every trial goes on. Finished trials keep their places in each call, so
    that the shapes stay the same.
    """
    trials, tokens = [[Try(attempt)] for attempt in first], options.reflection_tokens
    for number in range(1, attempts):
        last = [trial[-1].attempt for trial in trials]
        going = [int(len(trial) == number and not is_over(trial[-1].attempt)) for trial in trials]
        if not any(going):
            break
        requests = [prompts.request(options.reflect_prompt, attempt, options) for attempt in last]
        samples = [attempt.sample for attempt in last]
        written = actor.reply(samples, requests, going, max_new_tokens=tokens, min_new_tokens=0)
        roles.warn_of_thinking(actor, grouping.flat(written), "reflection", tokens)
        for name, share in retry_metrics.blank_share([*map(actor.said, grouping.flat(written))]).items():
            actor.note(name, share)
        reflections = [replies[0] if replies else sample for replies, sample in zip(written, samples, strict=True)]
        starts = [
            retry(actor, trial, reflection) if goes else Start(trial[0].attempt.problem)
            for trial, reflection, goes in zip(trials, reflections, going, strict=True)
        ]
        if actor.world:
            retries = actor.play(starts, going)
        else:
            problems, notes = [start.problem for start in starts], [start.note for start in starts]
            retries = actor.attempt(problems, going, notes=notes, after=reflections)
        for trial, reflection, group in zip(trials, reflections, retries, strict=True):
            trial.extend(Try(attempt, reflection) for attempt in group.members)
    return trials


def restart(options: RestartOptions) -> Retry:
    """Begins each retry from the opening, with the latest reflections in a note."""

    def start(actor: Actor, trial: Trial, latest: Sample) -> Start:
        texts = [actor.said(earlier.reflection) for earlier in trial[1:]] + [actor.said(latest)]
        shown = "\n".join(texts[-options.remembered :])
        note = prompts.request(options.reflection_prompt, trial[0].attempt, options, reflection=shown)
        return Start(trial[0].attempt.problem, note, follows=latest.number)

    return start


def transcript(actor: Actor, trial: Trial, options: prompts.VerdictOptions) -> str:
    """A line for each turn of a trial's episodes: the action, a space, and the observation that followed."""
    lines = []
    for attempt, _ in trial:
        turns = episode_of(attempt).turns
        # The last observation is the verdict's feedback. It is the only one that the token limit has not bounded.
        last = hints.shortened(attempt.verdict.feedback, options.feedback_characters)
        observations = [*(turn.position.observation for turn in turns[1:]), last]
        lines += [f"{actor.said(turn)} {seen}" for turn, seen in zip(turns, observations, strict=True)]
    return "\n".join(" ".join(line.strip().splitlines()) for line in lines)


def by_group(trials: Sequence[Trial], groups: Sequence[Group]) -> list[tuple[int, Trial]]:
    """Each trial, after the index of the group that holds its first attempt."""
    return list(zip((index for index, group in enumerate(groups) for _ in group.samples), trials, strict=True))


def outcomes(trials: Sequence[Trial], attempts: int) -> list[Sequence[Graded]]:
    """What each trial would end as with at most 1, 2, ... `attempts` attempts."""
    return [[trial[:count][-1].attempt for trial in trials] for count in range(1, attempts + 1)]


def further_attempts(
    actor: Actor, first: Sequence[Graded], count: int, retry: Retry, options: TrialOptions
) -> list[Sequence[Graded]]:
    """At inference: what each trial ends as with at most 1, 2, ... `count` attempts after its first."""
    return outcomes(play(actor, first, count + 1, retry, options), count + 1)[1:]


def metrics(trials: Sequence[Trial], attempts: int) -> dict[str, float]:
    solved = [[attempt.verdict.correct for attempt in ends] for ends in outcomes(trials, attempts)]
    within = {f"retry/within@{count}": float(np.mean(flags)) for count, flags in enumerate(solved, 1)}
    return within | {"retry/fired": float(np.mean([len(trial) > 1 for trial in trials]))}


def loads(rollout: Rollout, prompt_tokens: int, shown: int, options: TrialOptions) -> tuple[Load, Load]:
    """Those of a step's reflections and retries, where a retry is shown this many reflections."""
    count, length = rollout.prompts * rollout.group_size * max(options.attempts - 1, 1), rollout.max_new_tokens
    reflections = shown * (options.reflection_tokens + 1)
    noted = prompt_tokens + prompts.size(options.reflection_prompt, prompt_tokens, options, reflection=reflections)
    asked = noted + length + prompts.size(options.reflect_prompt, prompt_tokens, options)
    return Load("reflection", count, 1, asked, options.reflection_tokens), Load("retry", count, 1, noted, length)
