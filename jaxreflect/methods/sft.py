"""Supervised fine-tuning: the baseline, and the warm start for the other methods.

    L = -mean over t of log p(y*_t | x, y*_<t)

where y* is the reference reply with the token that ends the turn. Nothing is sampled.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxreflect.engine.rows import Row
from jaxreflect.engine.terms import Term
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.methods.actor import Actor
from jaxreflect.methods.base import Collected, Load, Method
from jaxreflect.methods.hints import reference_of
from jaxreflect.methods.rollout import Rollout
from jaxreflect.methods.terms import Likelihood
from jaxreflect.options import option
from jaxreflect.tasks.problem import Problem


@dataclasses.dataclass(frozen=True)
class SFT(Method):
    """Imitates each problem's reference solution, or its answer where it has none."""

    aggregation: Aggregation = option("token_mean", "token_mean, sequence_mean, sequence_sum or fixed_length.")

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        return Collected([self._row(actor, problem) for problem in problems])

    def _row(self, actor: Actor, problem: Problem) -> Row:
        reply = actor.tokenizer.reply(reference_of(problem, "sft"))
        return Row(actor.prompt(problem), reply, role="reference", notes={"problem": problem.id})

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return [Likelihood(aggregation=self.aggregation, max_length=rollout.max_new_tokens)]

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        return [Load("reference", rollout.prompts, 1, prompt_tokens, rollout.max_new_tokens, sampled=False)]

    def check(self, actor: Actor, problem: Problem) -> None:
        actor.check_reply(problem, self._row(actor, problem).tokens)
