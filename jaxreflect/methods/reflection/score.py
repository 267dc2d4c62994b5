"""The model answers, and is then always asked to check and answer again. It is never told whether it was right. Both
turns are trained by REINFORCE, with a KL from the initial model, in two stages:

    stage I    turn 1: only the strong KL `first_turn_kl`     turn 2: r2
    stage II   turn 1: r1                                     turn 2: r2 + bonus * (r2 - r1)

The stages alternate `cycles` times, and the last stage II lasts until the run ends.

**Versions.** The paper's first version alternates, and its figure shows two cycles. The ICLR version no longer says so,
and `cycles=1` follows that. Neither gives the stages' lengths, so those are ours.

**Paying for failing first.** The paper's objective is the sum of both turns' rewards. Given whole to the first turn, as
`pays_back=True` does, it makes a wrong first answer that is then mended worth far more than a right one. So by default
each turn gets only its own reward.

**Departures.** One run holds all stages, and the initial model stays the reference. The prompt is ours.

**Our reading.** We had no code. The baseline is each turn's group mean. The KL is a loss, whose estimator `k2` has the
gradient of a penalty on each token's reward.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxreflect.engine.terms import Term
from jaxreflect.losses import improvement_reward
from jaxreflect.losses.advantages import Scale
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.losses.policy import LossEstimator
from jaxreflect.methods.base import Collected, Load, Snapshot
from jaxreflect.methods.parts import policy_loss
from jaxreflect.methods.parts.retries import retry
from jaxreflect.methods.parts.retry_metrics import retry_metrics
from jaxreflect.methods.parts.terms import Objective, ReferenceKL
from jaxreflect.methods.reflection_method import ReflectionMethod
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Problem, Rollout, grouping

_RECHECK = "That answer may have a mistake. Check it, correct anything that is wrong, and give your whole answer again."


@dataclasses.dataclass(frozen=True)
class SCoRe(ReflectionMethod):
    """Always answers twice, without a verdict between, and pays the second turn for what it mends."""

    paper = "arXiv 2409.12917"
    prompts = dict.fromkeys(["recheck_prompt"], ())

    recheck_prompt: str = option(_RECHECK, "Asks for the second answer.")
    first_stage_steps: int = option(50, "The length of stage I; 0 leaves it out.", low=0)
    second_stage_steps: int | None = option(
        None, "The length of stage II in all cycles but the last. Default: that of stage I.", low=1, formerly=None
    )
    cycles: int = option(2, "How many times stage I and then stage II are run.", low=1, formerly=1)
    first_turn_kl: float = option(0.1, "In stage I, a further KL weight on the first turn.", low=0)
    bonus: float = option(10.0, "In stage II, the weight of the change from the first reward to the second.", low=0)
    pays_back: bool = option(False, "The first turn also gets the second's reward.")
    advantage_scale: Scale = "none"
    objective: Objective = "reinforce"
    aggregation: Aggregation = "sequence_sum"
    kl_weight: float = 0.01
    kl_estimator: LossEstimator = "k2"

    def run_stages(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        first, in_stage_one = actor.attempt(problems), self.in_first_stage(actor.step)
        attempts = grouping.members(first)
        retries = self.second_attempts(actor, attempts)
        second = grouping.regroup(problems, retries, [group.samples for group in first])

        r1, r2 = (np.array([group.rewards for group in turn]) for turn in (first, second))  # [P, G]
        second_pay = improvement_reward(r1, r2, bonus=0 if in_stage_one else self.bonus)
        first_pay = r1 * (not in_stage_one) + (second_pay if self.pays_back else 0)
        first_kl = self._kl(self.kl_weight + in_stage_one * self.first_turn_kl)
        turns = zip(grouping.flat(self.credit(first, rewards=[*first_pay])), attempts, strict=True)
        # The log keeps the first turn's own score, so that `reward` means what it does elsewhere.
        rows = [row.replace(reward=attempt.verdict.score, weights=first_kl) for row, attempt in turns]
        second_rows = grouping.flat(self.credit(second, "retry", [*second_pay]))
        rows += [row.replace(weights=self._kl(self.kl_weight)) for row in second_rows]
        return Collected(rows, metrics=retry_metrics(len(retries), attempts, retries))

    def in_first_stage(self, step: int) -> bool:
        period = self.first_stage_steps + (self.second_stage_steps or self.first_stage_steps)
        return step < self.cycles * period and step % period < self.first_stage_steps

    def second_attempts(self, actor: Actor, attempts: Sequence[Graded]) -> Sequence[Graded]:
        requests = [self.request(self.recheck_prompt, attempt) for attempt in attempts]
        return grouping.members(retry(actor, attempts, requests))

    def _kl(self, weight: float) -> dict[str, float]:
        """A row's `weights`. The KL has its weight there, since that differs between the turns."""
        return {"reference_kl": weight} if self.snapshots() else {}

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        kl = ReferenceKL(estimator=self.kl_estimator, **self.normaliser(rollout))
        return [policy_loss.policy_term(rollout, self), *([kl] if self.snapshots() else [])]

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {"reference": Snapshot()} if self.kl_weight or (self.first_turn_kl and self.first_stage_steps) else {}

    def stage_loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        context = prompt_tokens + rollout.max_new_tokens + self.size(self.recheck_prompt, prompt_tokens)
        second = Load("retry", rollout.prompts * rollout.group_size, 1, context, rollout.max_new_tokens)
        return [*super().stage_loads(rollout, prompt_tokens), second]
