"""Accuracy on held-out problems. A first attempt sees a problem's prompt, and at most a memory from training."""

import dataclasses
import itertools
import logging
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxreflect.engine.packing import chunks
from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import UserError
from jaxreflect.methods.base import Method, all_trained
from jaxreflect.methods.reflection.reflect_retry_reward import ReflectRetryReward
from jaxreflect.rollout.actor import Actor
from jaxreflect.rollout.episodes import End, Episode, safety_metrics
from jaxreflect.rollout.samples import Graded, Group, Sample
from jaxreflect.run.evaluation import revising, statistics
from jaxreflect.run.evaluation.answering import ALONE, Answering
from jaxreflect.run.settings import EvalConfig
from jaxreflect.tasks.problem import Problem, Verdict, Verifier

logger = logging.getLogger(__name__)

PROBLEMS_AT_ONCE = 256


@dataclasses.dataclass(frozen=True)
class EvalSet:
    problems: Sequence[Problem]
    verifier: Verifier
    is_answered: bool = True  # False if only the method's `held_out_metrics` apply.
    answering: Answering = ALONE

    def for_method(self, method: Method, actor: Actor, has_verifier: bool) -> "EvalSet":
        """Beside a method's own held-out metrics, answers are sampled only if they can be graded."""
        if not method.has_held_out_metrics:
            return self
        grading = dataclasses.replace(actor, verifier=self.verifier)
        for problem in self.problems:
            method.check(grading, problem)
        # A reference reply also stands as the answer, but no other reply would match it word for word.
        has_answers = all(
            problem.verifier or problem.answer not in (None, problem.solution) for problem in self.problems
        )
        is_gradable = method.needs_verifier or has_verifier or has_answers
        return dataclasses.replace(self, is_answered=is_gradable and not all_trained(method)[POLICY].scalar_head)

    def check(self, actor: Actor, reviser: Method | None = None) -> None:
        if not self.is_answered:
            return
        for problem in self.problems:
            self._check_gradable(problem)
            actor.check_prompt(problem, actor.rollout.max_new_tokens)
            if reviser:
                reviser.check_room(actor, problem)
        first: dict[str, Problem] = {}
        copies = [(p, twin) for p in self.problems if (twin := first.setdefault(_content(p), p)) is not p]
        if copies:
            logger.warning(
                "%d evaluation rows hold %d distinct problems: %s repeats %s. The interval counts copies as samples "
                "of one problem, and greedy replies to them are equal. For pass@k, keep one copy and set eval.samples.",
                *(len(self.problems), len(first), *(problem.id for problem in copies[0])),
            )

    def _check_gradable(self, problem: Problem) -> None:
        try:
            self.verifier.check(problem)
        except UserError as error:
            if problem.reference or all(message["role"] != "assistant" for message in problem.messages):
                raise
            raise UserError(
                f"{error} It is a chat that does not end with the assistant's reply. To train on such chats without "
                "evaluating on them, set data.eval to another file, or eval.problems=0."
            ) from None

    def actor(self, actor: Actor, config: EvalConfig) -> Actor:
        """An actor with the evaluation's decoding settings and this set's verifier."""
        cut_off = "grade" if actor.rollout.grades_cut_off else "wrong"
        rollout = dataclasses.replace(actor.rollout, min_new_tokens=0, cut_off=cut_off, **config.decoding())  # type: ignore[arg-type]
        return dataclasses.replace(actor, verifier=self.verifier, rollout=rollout)

    def attempt(self, actor: Actor, config: EvalConfig) -> Iterator[list[Group]]:
        """Samples and grades replies, for a few hundred problems at a time."""
        for problems in chunks(self.problems, PROBLEMS_AT_ONCE):
            yield self.answering(self.actor(actor, config), problems, config.samples)

    def cost(self, drawn: Sequence[Sample], config: EvalConfig) -> dict[str, float]:
        """For a method that may sample more than the answer: all the tokens that it has `drawn`, for each answer."""
        tokens = sum(len(sample.tokens) for sample in drawn) / (len(self.problems) * config.samples)
        return {"tokens": tokens} if self.answering.method else {}


def _content(problem: Problem) -> str:
    """A key that is equal for duplicates of a problem, which may differ in other columns, such as an index."""
    row = problem.opening_of or problem  # Two levels may open with the same words.
    return repr([row.messages, problem.messages, row.started, row.tools, row.answer])


def _means(measures: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """The mean of each key, over the mappings that have it."""
    values: dict[str, list[float]] = {}
    for key, value in itertools.chain.from_iterable(mapping.items() for mapping in measures):
        values.setdefault(key, []).append(value)
    return {key: float(np.mean(numbers)) for key, numbers in values.items()}


def _named_rewards(verdict: Verdict) -> dict[str, float]:
    return {f"reward/{name}": value for name, value in verdict.rewards.items()}


def measure(groups: Sequence[Group]) -> dict[str, float]:
    """The evaluation metrics. An unscored reply counts as wrong, so a failing verifier cannot raise the accuracy."""
    samples = [sample for group in groups for sample in group.samples]
    verdicts = [verdict for group in groups for verdict in group.verdicts]
    correct = np.array([[verdict.correct for verdict in group.verdicts] for group in groups])
    low, high = statistics.accuracy_interval(correct, [_content(group.problem) for group in groups])
    measures = {
        "accuracy": correct.mean(),
        "accuracy_low": low,
        "accuracy_high": high,
        "reward": np.mean([verdict.score or 0.0 for verdict in verdicts]),
        **_means(map(_named_rewards, verdicts)),
        "unscored": np.mean([verdict.score is None for verdict in verdicts]),
        "length": np.mean([len(sample.tokens) for sample in samples]),
        "longest": max(len(sample.tokens) for sample in samples),
        "cut_off": np.mean([not sample.stopped for sample in samples]),
    }
    count = correct.shape[1]
    for k in sorted({count, *(2**power for power in range(count.bit_length()))}):
        measures[f"pass@{k}"] = statistics.pass_at_k(correct, k)
    if episodes := [sample for sample in samples if isinstance(sample, Episode)]:
        measures["turns"] = np.mean([len(episode.turns) for episode in episodes])
        measures |= safety_metrics(episodes)
        for end in typing.get_args(End):
            measures[f"ended_by_{end}"] = np.mean([episode.end == end for episode in episodes])
    else:
        measures["majority"] = statistics.majority_accuracy(revising.ballots_of(groups), correct)
    return {key: float(value) for key, value in measures.items()}


def best_of_n(method: Method, actor: Actor, groups: Sequence[Group]) -> dict[str, float]:
    """How often the answer that the model rates highest is right. A tie earns its expected value."""
    if len(groups[0].samples) == 1 or not method.rates_itself:
        return {}
    samples = [sample for group in groups for sample in group.samples]
    scores = np.asarray(method.self_scores(actor, samples)).reshape(len(groups), -1)
    correct = np.array([[verdict.correct for verdict in group.verdicts] for group in groups])
    return {"best_of_n": float(correct.mean(1, where=scores == scores.max(1, keepdims=True)).mean())}


def reviser(method: Method, config: EvalConfig) -> Method | None:
    """The method that makes an evaluation's second attempts, or None if there are none."""
    if method.answers_twice:
        return method
    return ReflectRetryReward(reflect=False, retry_prompt=config.retry_prompt) if config.retry_prompt else None


def _record(name: str, reply: Graded, second: Graded | None) -> dict[str, Any]:
    problem, sample, verdict = reply
    return {
        "set": name,
        "problem": problem.id,
        "prompt": problem.question,
        "answer": problem.answer,
        "response": sample.text,
        "stopped": sample.stopped,
        "reward": verdict.score,
        **_named_rewards(verdict),
        "correct": verdict.correct,
        "error": verdict.error,
        **({"second_response": second.sample.text, "second_correct": second.verdict.correct} if second else {}),
    }


def evaluate(
    actor: Actor, sets: Mapping[str, EvalSet], config: EvalConfig, method: Method
) -> tuple[dict[str, float], list[dict[str, Any]]]:
    """The metrics, of each set and as a mean over sets, and a record of each reply."""
    # All first attempts come first, so that their random numbers are the same for every method.
    measures, records, retry_method = {name: dict[str, float]() for name in sets}, [], reviser(method, config)
    results = {}
    for name, eval_set in ((name, it) for name, it in sets.items() if it.is_answered):
        begun = len(actor.drawn)
        results[name] = groups = list(itertools.chain(*eval_set.attempt(actor, config)))
        measures[name] = measure(groups) | eval_set.cost(actor.drawn[begun:], config)
    for name, groups in results.items():
        replies = [member for group in groups for member in group.members]
        measures[name], second = measures[name] | best_of_n(method, actor, groups), []
        retrying = sets[name].actor(actor, config)
        if retry_method:
            if sets[name].answering.method:
                logger.warning("Second attempts are shown no memory. For a fair comparison, set eval.memory=False")
            mode = revising.TOLD if retry_method.uses_verdicts else revising.ALONE
            revision = revising.revise(retry_method, retrying, replies, mode, config.attempts)
            measures[name] |= {f"{mode}/{key}": value for key, value in revision.measure().items()}
            second = revision.second
        if actor.world:
            given = retrying, replies, config.attempts, sets[name].answering
            rounds = revision.rounds if retry_method else revising.independent_retries(*given)
            measures[name] |= revising.success_within(rounds)
        records += [_record(name, *pair) for pair in itertools.zip_longest(replies, second)]
    for name, eval_set in sets.items() if method.has_held_out_metrics else ():
        grading = dataclasses.replace(actor, verifier=eval_set.verifier)
        measures[name] |= method.held_out_metrics(grading, eval_set.problems)
    first, *others = measures.values()
    if not others:
        return {f"eval/{key}": value for key, value in first.items()}, records
    metrics = {f"eval/{name}/{key}": value for name, values in measures.items() for key, value in values.items()}
    means, meaningless = _means(measures.values()), ("accuracy_low", "accuracy_high", "longest")
    return metrics | {f"eval/{key}": mean for key, mean in means.items() if key not in meaningless}, records
