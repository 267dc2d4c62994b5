"""Reflect, Retry, Reward (arXiv 2505.24726).

After a failure the model reflects on what went wrong, then tries again with the reflection in context.
A group is several reflections on one failure. Each is paid by the result of its retry, through GRPO, and no
other token is trained: the model learns to reflect, not to answer this problem.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxreflect.losses import retry_reward
from jaxreflect.methods import hints
from jaxreflect.methods.actor import Actor, Group, Rollout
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
    reflection_tokens: int = option(128, "The longest reflection.", low=1)
    reflect_prompt: str = option(_REFLECT, "Asks for the reflection; may contain {feedback} and {problem}.")
    retry_prompt: str = option(_RETRY, "Asks for the second answer; may contain {problem}.")
    partial_credit: bool = option(False, "Pay the retry's score, and not just 1 if it is right or 0 if not.")
    advantage_ddof: int = 0
    advantage_eps: float = 1e-6
    kl_weight: float = 0.001

    def __post_init__(self) -> None:
        hints.check_fields("method.reflect_prompt", self.reflect_prompt, optional=["feedback", "problem"])
        hints.check_fields("method.retry_prompt", self.retry_prompt, optional=["problem"])

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        turn = actor.tokenizer.next_turn
        attempts = actor.attempt(problems, self.first_attempts)
        rows = [row.replace(mask=False, advantages=0.0) for group in self.credit(attempts) for row in group]

        # One failure for each problem. A success ends the episode with nothing to train.
        failures, contexts = [], []
        for key, group in enumerate(attempts):
            for answer, verdict in zip(group.samples, group.verdicts, strict=True):
                if verdict.score is not None and not verdict.correct:
                    failures.append((key, group.problem))
                    request = self._request(self.reflect_prompt, group.problem, verdict.feedback)
                    contexts.append(turn(answer.context, answer.tokens, request))
                    break

        size = actor.rollout.group_size
        reflections = actor.sample(contexts, size, max_new_tokens=self.reflection_tokens)
        retry_contexts = [
            turn(reflection.context, reflection.tokens, self._request(self.retry_prompt, problem))
            for (_, problem), group in zip(failures, reflections, strict=True)
            for reflection in group
        ]
        answers = [answer for (answer,) in actor.sample(retry_contexts)]
        by_failure = [answers[start : start + size] for start in range(0, len(answers), size)]
        retries = actor.verify([problem for _, problem in failures], by_failure)

        paid = []
        for (_, problem), samples, retry in zip(failures, reflections, retries, strict=True):
            accepted = np.where(np.isnan(retry.rewards), np.nan, [verdict.correct for verdict in retry.verdicts])
            rewards = retry_reward(np.zeros(size), retry.rewards if self.partial_credit else accepted)
            paid.append(Group(problem, samples, [Verdict(None if np.isnan(r) else float(r)) for r in rewards]))
        credited = zip(failures, self.credit(paid, "reflection"), self.credit(retries, "retry"), strict=True)
        for (key, _), trained, untrained in credited:
            rows += [row.replace(group=key) for row in trained]
            rows += [row.replace(group=key, mask=False, advantages=0.0) for row in untrained]

        mended = [verdict.correct for retry in retries for verdict in retry.verdicts if verdict.score is not None]
        return Collected(rows, metrics={"retry/accuracy": float(np.mean(mended))} if mended else {})

    def _request(self, prompt: str, problem: Problem, feedback: str = "") -> str:
        if len(feedback) > _FEEDBACK_CHARACTERS:
            feedback = feedback[:_FEEDBACK_CHARACTERS] + " [...]"
        return hints.fill(prompt, problem=problem.question, feedback=feedback)

    def normaliser(self, rollout: Rollout) -> dict[str, Any]:
        return super().normaliser(rollout) | {"max_length": self.reflection_tokens}

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        def size(prompt: str) -> int:
            return hints.size(prompt, problem=prompt_tokens, feedback=_FEEDBACK_CHARACTERS)

        prompts, group, answer = rollout.prompts, rollout.group_size, rollout.max_new_tokens
        reflecting = prompt_tokens + answer + size(self.reflect_prompt)
        retrying = reflecting + self.reflection_tokens + size(self.retry_prompt)
        return [
            Load("attempt", prompts, self.first_attempts, prompt_tokens, answer, trained=False),
            Load("reflection", prompts, group, reflecting, self.reflection_tokens),
            Load("retry", prompts * group, 1, retrying, answer, trained=False),
        ]

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        context = actor.prompt(problem)
        for request in (self.reflect_prompt, self.retry_prompt):
            context = actor.tokenizer.next_turn(context, (), self._request(request, problem))
        replies = 2 * actor.rollout.max_new_tokens + self.reflection_tokens
        replies += _FEEDBACK_CHARACTERS * self.reflect_prompt.count("{feedback}")
        actor.require_room(f"{problem.id}, with its reflection and retry", context, replies)
