"""Each of a group's chains has three stages, and each stage is credited by itself. The first answers. The second sees
only the question and the first's evidence, and answers or abstains. The third sees both, and decides.

    a_1 = 1 if right, else 0
    a_2 = 1 if right, 0 if it abstains, else -1
    a_3 = 1 if right, -1 if wrong after an earlier stage was right, else 0
    A_s = 0.5 (a_s - mean a_s),   L = L_1 + L_2 + L_3, each with its own token mean and KL

For the first `warm_up_steps`, only the third stage is paid.

**Departures.** The paper is about video, and its stages retrieve frames. Here the evidence is what `evidence_pattern`
finds in the first reply, and the rewards for format, retrieval and length are left to the verifier.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.engine.terms import Term
from jaxreflect.losses.advantages import Scale
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import derived, policy_loss
from jaxreflect.methods.parts.retry_metrics import retry_metrics
from jaxreflect.methods.reflection_method import ReflectionMethod
from jaxreflect.options import option, pattern
from jaxreflect.rollout import Actor, Graded, Problem, Rollout, grouping

_CHECK = "{problem}\n\nEvidence: {evidence}\n\nAnswer from the evidence. If it is not enough, say: I cannot tell."
_DECIDE = "An independent check says:\n{rival}\n\nWeigh that against your answer, and give a final answer."
_ROLES = ("attempt", "check", "retry")


@dataclasses.dataclass(frozen=True)
class StageDecoupledGRPO(ReflectionMethod):
    """Answers, checks blindly and decides, with a separate reward and baseline for each stage."""

    paper = "arXiv 2606.27922"
    prompts: ClassVar = {"blind_prompt": ("evidence?",), "debate_prompt": ("rival",)}

    blind_prompt: str = option(_CHECK, "The second stage's question.")
    debate_prompt: str = option(_DECIDE, "The third stage's request, in which {rival} is the second's reply.")
    evidence_pattern: str = pattern("(?s)(?<=<evidence>).*?(?=</evidence>)", "Finds the evidence in the first reply.")
    abstention_pattern: str = pattern("(?i)cannot tell", "A second stage that says this has abstained.")
    warm_up_steps: int = option(0, "The first steps, in which only the decision is paid.", low=0)
    decision_kl_share: float = option(0.1, "The third stage's share of kl_weight.", low=0)
    keep_thinking: bool = option(False, "Whether {rival} includes the second stage's thinking.")
    advantage_scale: Scale = "none"
    kl_weight: float = 0.05

    def run_stages(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        groups = actor.attempt(problems)
        first, sizes = grouping.members(groups), [group.samples for group in groups]
        second, third = self._check_and_decide(actor, first)
        abstained = np.array([bool(re.search(self.abstention_pattern, actor.said(it.sample))) for it in second])
        right = np.array([[it.verdict.correct for it in stage] for stage in (first, second, third)])
        rewards = 0.5 * answer_scores(right, abstained)
        rewards[:2] *= actor.step >= self.warm_up_steps
        rows = []
        for role, stage, paid in zip(_ROLES, (first, second, third), rewards, strict=True):
            scored = np.where([it.verdict.score is None for it in stage], np.nan, paid)
            by_group = [*map(np.array, grouping.split(scored, sizes))]
            rows += grouping.flat(self.credit(grouping.regroup(problems, stage, sizes), role, by_group))
        return Collected(rows, metrics=retry_metrics(len(first), first, third) | {"abstained": float(abstained.mean())})

    def _check_and_decide(self, actor: Actor, first: Sequence[Graded]) -> tuple[list[Graded], list[Graded]]:
        evidence = (
            "\n".join(it[0] for it in re.finditer(self.evidence_pattern, answer.sample.text)) for answer in first
        )
        questions = [
            self.request(self.blind_prompt, it, evidence=found) for it, found in zip(first, evidence, strict=True)
        ]
        second = grouping.members(derived.attempt_derived(actor, [it.problem for it in first], questions, 1))
        quote = actor.plain_text if self.keep_thinking else actor.said
        requests = [self.request(self.debate_prompt, it, rival=quote(it.sample)) for it in second]
        return second, grouping.members(derived.attempt_derived(actor, first, requests, 1))

    def second_attempts(self, actor: Actor, attempts: Sequence[Graded]) -> Sequence[Graded]:
        return self._check_and_decide(actor, attempts)[1]

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        def for_stage(term: Term, role: str) -> Term:
            weight = self.kl_weight * self.decision_kl_share if term.teacher and role == "retry" else term.weight
            return dataclasses.replace(term, name=f"{role}_{term.name}", roles=(role,), weight=weight)

        return [for_stage(term, role) for role in _ROLES for term in policy_loss.terms(rollout, self)]

    def stage_loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        count, reply = rollout.prompts * rollout.group_size, rollout.max_new_tokens
        request = self.size(self.debate_prompt, prompt_tokens, rival=reply)
        attempt, retry = derived.loads(rollout, prompt_tokens, request)
        blind = prompt_tokens + self.size(self.blind_prompt, prompt_tokens, evidence=reply)
        return [attempt, Load("check", count, 1, blind, reply), retry._replace(contexts=count, samples=1)]


def answer_scores(right: np.ndarray, abstained: np.ndarray) -> np.ndarray:
    """`[3, N]`, from whether each stage is right `[3, N]` and whether the second abstained `[N]`."""
    check = np.where(abstained, 0, 2 * right[1] - 1)
    return np.array([right[0], check, np.where(right[2], 1, -1 * (right[0] | (check > 0)))], float)
