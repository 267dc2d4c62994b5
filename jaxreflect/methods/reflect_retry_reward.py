"""Reflect, Retry, Reward (arXiv 2505.24726).

After a failure the model reflects on what went wrong, then tries again with the reflection in context.
A group is several reflections on one failure. Each is paid by the result of its retry, through GRPO, and no
other token is trained: the model learns to reflect, not to answer this problem.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxreflect.engine.packing import chunks
from jaxreflect.losses import retry_reward
from jaxreflect.methods import hints
from jaxreflect.methods.actor import Actor, Graded, Group, Rollout, Sample
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.grpo import GRPO
from jaxreflect.options import option
from jaxreflect.tasks.problem import Problem, Verdict

_REFLECT = "That answer was wrong. Say briefly what went wrong and how to do better. Do not answer again yet."
_RETRY = "Now try again.\n\n{problem}"
_FEEDBACK_CHARACTERS = 500  # Bounded, so that room for it can be checked before training.


@dataclasses.dataclass(frozen=True)
class ReflectRetryReward(GRPO):
    """Pays a reflection on a failure by whether the retry that follows it succeeds."""

    paper = "arXiv 2505.24726"

    first_attempts: int = option(1, "Answers sampled to find a failure on each problem.", low=1)
    reflect: bool = option(True, "False is the control: a group is retries that follow at once, and they are trained.")
    reflection_tokens: int = option(128, "The longest reflection.", low=1)
    reflect_prompt: str = option(_REFLECT, "Asks for the reflection; may contain {feedback} and {problem}.")
    retry_prompt: str = option(_RETRY, "Asks for the second answer; may contain {feedback} and {problem}.")
    partial_credit: bool = option(False, "Pay the retry's score, and not just 1 if it is right or 0 if not.")
    advantage_ddof: int = 0
    advantage_eps: float = 1e-6
    kl_weight: float = 0.001

    def __post_init__(self) -> None:
        super().__post_init__()
        hints.check_fields("method.reflect_prompt", self.reflect_prompt, optional=["feedback", "problem"])
        hints.check_fields("method.retry_prompt", self.retry_prompt, optional=["feedback", "problem"])

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        attempts = actor.attempt(problems, self.first_attempts)
        rows = [row.replace(mask=False, advantages=0.0) for group in self.credit(attempts) for row in group]
        # One failure for each problem. A success ends the episode with nothing to train.
        found = {key: next(filter(_failed, group.members), None) for key, group in enumerate(attempts)}
        failures = {key: failure for key, failure in found.items() if failure}
        reflections, retries = self._try_again(actor, list(failures.values()), actor.rollout.group_size)

        trained = zip(reflections or [list(retry.samples) for retry in retries], retries, strict=True)
        paid = [Group(retry.problem, samples, self._pay(retry)) for samples, retry in trained]
        for key, group in zip(failures, self.credit(paid, "reflection" if self.reflect else "retry"), strict=True):
            rows += [row.replace(group=key) for row in group]
        for key, group in zip(failures, self.credit(retries, "retry"), strict=True) if self.reflect else ():
            rows += [row.replace(group=key, mask=False, advantages=0.0) for row in group]

        mended = [verdict.correct for retry in retries for verdict in retry.verdicts if verdict.score is not None]
        return Collected(rows, metrics={"retry/accuracy": float(np.mean(mended))} if mended else {})

    def second_attempts(self, actor: Actor, attempts: Sequence[Graded]) -> Sequence[Graded]:
        retries = iter(self._try_again(actor, list(filter(_failed, attempts)), 1)[1])
        return [next(retries).members[0] if _failed(attempt) else attempt for attempt in attempts]

    def _try_again(self, actor: Actor, failures: Sequence[Graded], n: int) -> tuple[list[list[Sample]], list[Group]]:
        """`n` reflections on each failure, if any are asked for, and `n` graded retries."""

        def requests(prompt: str, repeats: int = 1) -> list[str]:
            return [
                self._request(prompt, own.problem, own.verdict.feedback) for own in failures for _ in range(repeats)
            ]

        answers, problems = [own.sample for own in failures], [own.problem for own in failures]
        if not self.reflect:
            return [], actor.verify(problems, actor.reply(answers, requests(self.retry_prompt), n))
        reflections = actor.reply(answers, requests(self.reflect_prompt), n, max_new_tokens=self.reflection_tokens)
        retries = actor.reply([own for group in reflections for own in group], requests(self.retry_prompt, n))
        return reflections, actor.verify(problems, chunks([own for (own,) in retries], n))

    def _pay(self, retries: Group) -> list[Verdict]:
        accepted = np.where(np.isnan(retries.rewards), np.nan, [verdict.correct for verdict in retries.verdicts])
        rewards = retry_reward(np.zeros(len(accepted)), retries.rewards if self.partial_credit else accepted)
        return [Verdict(None if np.isnan(reward) else float(reward)) for reward in rewards]

    def _request(self, prompt: str, problem: Problem, feedback: str = "") -> str:
        return hints.fill(prompt, problem=problem.question, feedback=hints.shortened(feedback, _FEEDBACK_CHARACTERS))

    def normaliser(self, rollout: Rollout) -> dict[str, Any]:
        return super().normaliser(rollout) | ({"max_length": self.reflection_tokens} if self.reflect else {})

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        def size(prompt: str) -> int:
            return hints.size(prompt, problem=prompt_tokens, feedback=_FEEDBACK_CHARACTERS)

        prompts, group, answer = rollout.prompts, rollout.group_size, rollout.max_new_tokens
        attempt = Load("attempt", prompts, self.first_attempts, prompt_tokens, answer, trained=False)
        if not self.reflect:
            return [attempt, Load("retry", prompts, group, prompt_tokens + answer + size(self.retry_prompt), answer)]
        reflecting = prompt_tokens + answer + size(self.reflect_prompt)
        retrying = reflecting + self.reflection_tokens + size(self.retry_prompt)
        return [
            attempt,
            Load("reflection", prompts, group, reflecting, self.reflection_tokens),
            Load("retry", prompts * group, 1, retrying, answer, trained=False),
        ]

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        context, replies = (
            actor.prompt(problem),
            2 * actor.rollout.max_new_tokens + self.reflect * self.reflection_tokens,
        )
        for request in [self.reflect_prompt] * self.reflect + [self.retry_prompt]:
            context = actor.tokenizer.next_turn(context, (), self._request(request, problem))
            replies += _FEEDBACK_CHARACTERS * request.count("{feedback}")
        actor.require_room(f"{problem.id}, with its reflection and retry", context, replies)


def _failed(attempt: Graded) -> bool:
    return attempt.verdict.score is not None and not attempt.verdict.correct
