"""A trained judge's verdicts on each step of a reply or an episode, and the credit that the steps get."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxreflect.methods.parts import advantages, judges, ratings, roles, spans
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Row, hints
from jaxreflect.tasks.verifiers.judge import dialogue, fenced

_ASK = ratings.SHOWING + "That response is not finished. Does its last step help? End with yes or no."


@dataclasses.dataclass(frozen=True)
class StepOptions(judges.VerdictScaleOptions, advantages.AdvantageOptions):
    """What a judge of single steps is shown."""

    judge_prompt: str = option(_ASK, "Shows a {response} up to a step. A score from its middle up is a yes.")
    judge_fences: bool = option(True, "Put the response between tags that it cannot forge.")
    judged_steps: int = option(8, "The most steps of one reply or episode.", low=1)


class Step(NamedTuple):
    attempt: Graded
    group: int
    member: int  # The attempt's place in its group.
    number: int
    start: int  # In tokens.
    end: int


def steps_of(actor: Actor, groups: Sequence[Group], options: StepOptions) -> list[Step]:
    """Those of the scored attempts, in the groups that have both right and wrong ones."""
    steps = []
    for index, group in enumerate(groups):
        for place, attempt in enumerate(group.members):
            if 0 < group.accuracy < 1 and attempt.verdict.score is not None:
                ends = spans.step_ends(actor.tokenizer, attempt.sample, options.judged_steps)
                steps += [Step(attempt, index, place, k, [0, *ends][k], end) for k, end in enumerate(ends)]
    return steps


def ask(judge: Actor, steps: Sequence[Step], options: StepOptions) -> judges.Votes:
    def request(step: Step) -> str:
        text = judge.tokenizer.decode(step.attempt.sample.tokens[: step.end])
        shown = fenced(text) if options.judge_fences else text
        return hints.fill(options.judge_prompt, problem=dialogue(step.attempt.problem), response=shown)

    return judges.trained_votes(judge, [roles.chat_of(request(step)) for step in steps], options.judge_votes, options)


def rows(groups: Sequence[Group], steps: Sequence[Step], rewards: Sequence[float], options: StepOptions) -> list[Row]:
    """Every attempt's row. A step's reward is standardised over its group's steps of the same number."""
    table = np.full((len(groups), options.judged_steps, max(len(group.samples) for group in groups)), np.nan)
    for step, reward in zip(steps, rewards, strict=True):
        table[step.group, step.number, step.member] = reward
    standardised, credit = advantages.standardised(table, options), dict[tuple[int, int], np.ndarray]()
    for attempt, index, place, number, start, end in steps:
        per_token = credit.setdefault((index, place), np.zeros(len(attempt.sample.tokens)))
        per_token[start:end] = standardised[index, number, place]
    return [
        attempt.row("attempt", index, mask=(index, place) in credit, advantages=credit.get((index, place), 0.0))
        for index, group in enumerate(groups)
        for place, attempt in enumerate(group.members)
    ]
