"""After a failed attempt the model reflects, shown the feedback and its memory, and tries again with only that
reflection. A retry that succeeds is also taught without it, and its reflection becomes the memory.

    attempt      A = z(r1)        given x
    reflection   A = z(r2)        given x, the attempt, the feedback and the memory
    retry        A = z(r2)        given x and the reflection
    distilled    A = max(r2, 0)   the retry's tokens, given x alone

`z` standardises within a problem and a role. A lone retry and its reflection have nothing to be compared with, and get
their reward, or 0 with `lone_advantage=zero`. First attempts and evaluation never see the memory.

**Paper and code.** The defaults follow the code, from which the paper's figures come. `distils=paper` gives the
distilled rows the loss `-1[r2 > 0] log p`, with a normaliser of their own. `memory=paper` keeps a reflection only if
its retry scores above `grading.success`, which a reward of 0 or 1 never does.

**Departures.** A run has one memory, which the step's last success overwrites; the code has
one for each worker. The reflection is a note after the question, and no system message. All rows make one update, as in
the code: the paper lists three in turn, which one learner's step does not offer. In an environment only a win is
distilled, whatever a loss has earned. The prompts are ours.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from jaxreflect.engine.terms import Term
from jaxreflect.errors import UserError
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.losses.reflection import Source
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import advantages, prompts
from jaxreflect.methods.parts.retries import reflect, restart, unless_right
from jaxreflect.methods.parts.retry_metrics import blank_share, retry_metrics
from jaxreflect.methods.parts.terms import Likelihood
from jaxreflect.methods.reflection_method import ReflectionMethod
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Graded, Group, Problem, Rollout, Row, grouping

_REFLECT = """{verdict} {feedback}

Write short advice for a new attempt that will not see this one: what to do, and what to avoid."""


@dataclasses.dataclass(frozen=True)
class ERL(prompts.VerdictOptions, ReflectionMethod):
    """Reflects on failures and retries, then distils the retries that succeed into the plain prompt."""

    paper = "arXiv 2602.13949"
    prompts: ClassVar = {"reflect_prompt": (), "memory_prompt": ("memory",), "reflection_prompt": ("reflection",)}

    reflects_on: Literal["wrong", "all"] = option("wrong", "Which attempts go on. The paper found all to be unstable.")
    reflect_prompt: str = option(_REFLECT, "Asks for the reflection.")
    reflection_tokens: int = option(512, "The longest reflection.", low=1)
    memory: Literal["code", "paper", "off"] = option(
        "code", "Keep a reflection whose retry reaches grading.success (code), exceeds it (paper), or none (off)."
    )
    memory_prompt: str = option("Advice that helped before:\n{memory}", "Follows reflect_prompt, given a memory.")
    reflection_prompt: str = option("Advice:\n{reflection}", "The note that a retry is shown.")
    distils: Source = option("code", "Distilled rows join the policy loss (code), or have a likelihood (paper).")
    lone_advantage: Literal["reward", "zero"] = option(
        "reward", "The advantage of the only scored sample of its problem and role.", formerly="zero"
    )
    clip_high: float = 0.28
    aggregation: Aggregation = "sequence_sum"
    kl_weight: float = 0.001

    def run_stages(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        attempts, memory = actor.attempt(problems), state or ""
        chosen = [[*filter(self._goes_on, group.members)] for group in attempts]
        reflections, retries = self._try_again(actor, grouping.flat(chosen), memory)

        rows, retried = self._rows(attempts, "attempt"), grouping.regroup(problems, retries, chosen)
        rows += self._rows(grouping.regroup(problems, reflections, chosen), "reflection")
        rows += self._rows(retried, "retry")
        rows += [self._distilled(actor, retry, index) for index, group in enumerate(retried) for retry in group.members]

        advice = [actor.said(reflection.sample) for reflection in reflections]
        kept = [text for text, retry in zip(advice, retries, strict=True) if text and self._is_remembered(retry)]
        metrics = retry_metrics(len(grouping.members(attempts)), grouping.flat(chosen), retries)
        metrics |= {"memory/written": float(bool(kept)), **blank_share(advice)}
        return Collected(rows, kept[-1] if kept else memory, metrics)

    def _rows(self, groups: Sequence[Group], role: str) -> list[Row]:
        credited = self.credit(groups, role)
        if self.lone_advantage == "reward":
            credited = [advantages.with_lone_reward(rows, self) for rows in credited]
        return grouping.flat(credited)

    def _goes_on(self, attempt: Graded) -> bool:
        return attempt.failed or (self.reflects_on == "all" and attempt.verdict.correct)

    def _try_again(self, actor: Actor, attempts: Sequence[Graded], memory: str) -> tuple[list[Graded], list[Graded]]:
        """A reflection on each attempt and a retry, both with the retry's verdict."""
        prompt = f"{self.reflect_prompt}\n\n{self.memory_prompt}" if memory else self.reflect_prompt
        requests = [self.request(prompt, attempt, memory=memory) for attempt in attempts]
        reflections = reflect(actor, attempts, requests, self.reflection_tokens)
        advised = zip(attempts, map(actor.said, reflections), strict=True)
        notes = [self.request(self.reflection_prompt, attempt, reflection=advice) for attempt, advice in advised]
        retries = grouping.members(restart(actor, [attempt.problem for attempt in attempts], notes, after=reflections))
        return [retry._replace(sample=sample) for sample, retry in zip(reflections, retries, strict=True)], retries

    def _distilled(self, actor: Actor, retry: Graded, group: int) -> Row:
        reward = (retry.verdict.score or 0.0) - float(self.overlong([retry.sample])[0])
        gain = 0.0 if actor.world and retry.failed else max(reward, 0.0)
        credit = {"advantages": gain} if self.distils == "code" else {"weights": {"distilled": float(gain > 0)}}
        scored = retry.verdict.score is not None
        return retry.row("distilled", group, context=actor.prompt(retry.problem), mask=scored, **credit)

    def _is_remembered(self, retry: Graded) -> bool:
        verdict = retry.verdict
        return verdict.correct and {"code": True, "paper": verdict.score != verdict.success, "off": False}[self.memory]

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        grpo = super().terms(rollout)
        if self.distils == "code":
            return grpo
        sampled = [dataclasses.replace(term, roles=("attempt", "reflection", "retry")) for term in grpo]
        return [*sampled, Likelihood(name="distilled", roles=("distilled",), **self.normaliser(rollout))]

    def second_attempts(self, actor: Actor, attempts: Sequence[Graded]) -> Sequence[Graded]:
        return unless_right(attempts, lambda chosen: self._try_again(actor, chosen, "")[1])

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        self.check_episodes(rollout)
        if self.memory == "paper":
            raise UserError("method.memory=paper needs grading.success, which an environment does not use.")

    def stage_loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        [attempt], count = super().stage_loads(rollout, prompt_tokens), rollout.prompts * rollout.group_size
        answer, thought = rollout.max_new_tokens, self.reflection_tokens
        request = self.size(f"{self.reflect_prompt}\n\n{self.memory_prompt}", prompt_tokens, memory=thought)
        note = self.size(self.reflection_prompt, prompt_tokens, reflection=thought)
        return [
            attempt,
            Load("reflection", count, 1, prompt_tokens + answer + request, thought),
            Load("retry", count, 1, prompt_tokens + note, answer),
            attempt._replace(name="distilled", sampled=False),
        ]
