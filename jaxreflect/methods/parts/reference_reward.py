"""The R3 reward: how likely a response's reasoning makes the reference."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from jaxreflect.engine.terms import POLICY
from jaxreflect.losses import reference_reward
from jaxreflect.methods.base import Load, Snapshot
from jaxreflect.methods.parts.scoring import Pair, logprobs_by_pair
from jaxreflect.methods.parts.spans import marked_tokens
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, Rollout, Sample, Tokens, Verdict, hints
from jaxreflect.tasks.problem import Mark

_WEIGHTS = {"current": POLICY, "frozen": "reference", "periodic": "rater"}


@dataclasses.dataclass(frozen=True)
class ReferenceOptions:
    """The reward without a verifier, reward=reference: the likelihood of the reference after the reasoning."""

    reasoning_end: str = option("</think>", "For reward=reference: the text that ends a reply's reasoning.")
    reference_form: str = option("\n\n{answer}", "For reward=reference: what is scored after that text.")
    rater: Literal["current", "frozen", "periodic"] = option(
        "current", "For reward=reference: the current weights score it, the initial ones, or a periodic copy."
    )
    rater_refresh: int = option(10, "For rater=periodic: the steps between copies.", low=1)
    fading: float | None = option(None, "For reward=reference: see `losses.reference_reward`.", low=1e-9)
    length_weight: float = option(
        0.0, "For reward=reference: the charge on an outcome's relative difference in length from it.", low=0
    )
    min_spread: float = option(
        0.0, "For reward=reference: a group is left out if no token of it deviates by this much.", low=0
    )


def by_reference(
    actor: Actor, problems: Sequence[Problem], sizes: Sequence[int], options: ReferenceOptions
) -> list[Group]:
    drawn = actor.sample([actor.prompt(problem) for problem in problems], sizes)
    asked: dict[Sample, Pair] = {}
    for problem, samples in zip(problems, drawn, strict=True):
        asked |= pairs(actor, problem, samples, options)
        actor.note("reference/no_reasoning", *(sample not in asked for sample in samples))
    logprobs = logprobs_by_pair(actor, asked.values(), _WEIGHTS[options.rater])

    def graded(problem: Problem, samples: Sequence[Sample]) -> Group:
        scores: dict[Sample, float] = {}
        reasoned = [sample for sample in samples if sample in asked]
        table = np.array([logprobs[asked[sample]] for sample in reasoned], float)  # [G, T]
        actor.note("reference/logprob", *(row.sum() for row in table))
        if len(reasoned) > 1 and table.std(0, ddof=1).max() >= options.min_spread:
            for sample, reward in zip(reasoned, reference_reward(table, fading=options.fading), strict=True):
                reasoning, target = asked[sample]
                outcome = len(sample.context + actor.without_stop_token(sample.tokens)) - len(reasoning)
                scores[sample] = float(reward - options.length_weight * abs(outcome / len(target) - 1))
        return Group(problem, samples, [Verdict(scores.get(sample), success=math.inf) for sample in samples])

    return [*map(graded, problems, drawn)]


def pairs(actor: Actor, problem: Problem, samples: Sequence[Sample], options: ReferenceOptions) -> dict[Sample, Pair]:
    """For each sample that has reasoning: its prompt with that reasoning, and the reference to score after it."""
    target = _target(actor, problem, options)
    traces = {sample: _reasoning(actor, sample, options.reasoning_end) for sample in samples}
    return {sample: (sample.context + trace, target) for sample, trace in traces.items() if trace is not None}


def _target(actor: Actor, problem: Problem, options: ReferenceOptions) -> Tokens:
    text = problem.answer or hints.reference_of(problem, "method.reward=reference")
    return actor.tokenizer.words(hints.fill(options.reference_form, answer=text))


def _reasoning(actor: Actor, sample: Sample, end: str) -> Tokens | None:
    if (at := sample.text.find(end)) < 0 or not actor.is_graded(sample):
        return None
    tokens = actor.without_stop_token(sample.tokens)
    return tokens[: marked_tokens(actor.tokenizer, tokens, Mark(at, at + len(end), "")).end]


def snapshots(options: ReferenceOptions) -> dict[str, Snapshot]:
    every = options.rater_refresh if options.rater == "periodic" else 0
    return {} if options.rater == "current" else {_WEIGHTS[options.rater]: Snapshot(every)}


def check_problem(actor: Actor, problem: Problem, options: ReferenceOptions) -> None:
    more = actor.rollout.max_new_tokens + len(_target(actor, problem, options))
    actor.require_room(f"{problem.id}, with its answer", actor.prompt(problem), more)


def load(rollout: Rollout, prompt_tokens: int) -> Load:
    """It allows the reference as many tokens as a reply."""
    count, length = rollout.prompts * rollout.group_size, rollout.max_new_tokens
    return Load("reference", count, 1, prompt_tokens + length, length, sampled=False, trained=False, scored=True)
