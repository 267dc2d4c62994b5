"""Sample a group of answers `y_i` to each problem, reward them, and move the policy `p` towards those that beat their
group. No critic is trained. `R_i` is the verifier's score, and for the token `t` of answer `i`:

    A_i   = (R_i - mean R) / (std R + 1e-4)         over the group's n scored answers; std divides by n - 1
    rho_t = p(y_t) / p_old(y_t)                     p_old is the policy before the step's first update
    k3_t  = r_t - log r_t - 1,  r_t = p_ref / p     p_ref is the initial model
    l_t   = -min(rho_t A_i, clip(rho_t, 1 - clip_low, 1 + clip_high) A_i) + kl_weight * k3_t
    L     = mean of l_t over all of the batch's sampled tokens

By default a group has `rollout.group_size` = 8 answers at temperature 1, both clips are 0.2, and `kl_weight` is 0. With
one update a step, which is also the default, `rho_t` is 1 and the clip never acts.

An answer that is cut off at `rollout.max_new_tokens` is trained, ungraded, with the reward 0. One without a score stays
out of its group's mean and of the loss. Equal rewards give the advantage 0, and such tokens still count in `L`'s mean.

**Departures.** The loss has TRL's defaults. The paper has `aggregation=sequence_mean`, which first takes the mean
within each answer, and `kl_weight=0.04`.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxreflect.engine.terms import Term
from jaxreflect.losses._arrays import Numeric
from jaxreflect.losses.advantages import Scale
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.methods.base import Collected, Load, Method, Rollouts, Snapshot, State
from jaxreflect.methods.parts import (
    advantages,
    budget,
    choices,
    dynamic_sampling,
    imitation,
    penalties,
    policy_loss,
    replay,
    rewards,
    tool_costs,
)
from jaxreflect.rollout import Actor, Environment, Group, Problem, Rollout, Row, grouping

Draw = Callable[[Sequence[Problem]], list[Group]]


@dataclasses.dataclass(frozen=True)
class GRPO(tool_costs.ToolCostOptions, choices.ChoiceOptions, Method):
    """Reinforces the answers that score above the rest of their group."""

    paper = "arXiv 2402.03300"

    advantage_scale: Scale = "group"
    clip_low: float = 0.2
    clip_high: float = 0.2
    aggregation: Aggregation = "token_mean"
    kl_weight: float = 0.0

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        """Plain GRPO is `judge` and then `learn_from`. Every other call is a choice that is off by default."""
        state, visited = {} if state is None else state, list[Problem]()

        def draw(batch: Sequence[Problem]) -> list[Group]:
            visited.extend(batch)
            groups = self.judge(actor, batch, budget.group_sizes(actor, batch, state, self), state)
            budget.record_accuracy(groups, state, self)
            return replay.with_successes(actor, groups, state, self)

        groups, dropped = self.fill(actor, problems, draw)
        learnt = Collected([], state)
        if groups:
            charged = tool_costs.with_costs(actor, penalties.with_costs(actor, groups, self), state, self)
            learnt = self.learn_from(actor, charged, state)

        dynamic_sampling.note_flat_groups(actor, [*groups, *dropped])
        rows = [*learnt.rows, *grouping.logged(dropped, first=len(groups))]
        sampled = rewards.samples_per_step(actor.rollout, self)
        rows = replay.replayed_rows(actor, rows, sampled, learnt.state, self)
        rows += imitation.expert_rows(actor, groups, self)
        return Collected(rewards.with_verdicts_logged(actor, rows, visited, self), learnt.state, learnt.metrics)

    def judge(self, actor: Actor, problems: Sequence[Problem], sizes: Sequence[int], state: State) -> list[Group]:
        """Samples each problem's group and gives each answer its reward `R_i`, by default the verifier's score."""
        return rewards.rewarded_groups(actor, problems, sizes, state, self)

    def fill(self, actor: Actor, problems: Sequence[Problem], draw: Draw) -> tuple[list[Group], list[Group]]:
        """The groups to learn from, which by default are all, and those that are only logged."""
        return dynamic_sampling.fill(actor, problems, draw, lambda group: group.is_mixed, self)

    def learn_from(self, actor: Actor, groups: Sequence[Group], state: State) -> Collected:
        """Turns rewarded groups into rows to train on. A subclass that overrides this keeps all of GRPO's choices."""
        return Collected(grouping.flat(self.credit(groups)), state)

    def credit(
        self, groups: Sequence[Group], role: str = "attempt", rewards: Sequence[Numeric] | None = None
    ) -> list[list[Row]]:
        """Each group's rows, with the advantage `A_i` on all tokens of an answer. One without a reward is masked out.

        `rewards`, `[G]` for each group and NaN for none, take the place of the verifier's scores.
        """
        return advantages.group_rows(groups, role, rewards, self)

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        budget.check_rollout(rollout, self)
        rewards.check_rollout(rollout, self)
        terms = [policy_loss.policy_term(rollout, self)]  # -min(rho A, clip(rho) A)
        if self.kl_weight and self.kl_enters == "loss":
            terms.append(policy_loss.kl_term(rollout, self))  # kl_weight * k3
        return terms + imitation.terms(self)

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def __post_init__(self) -> None:
        super().__post_init__()
        choices.check_options(self)

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        rewards.check_problem(actor, problem, self)
        imitation.check_problem(actor, problem, self)
        tool_costs.check_problem(actor, problem, self)

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        choices.check_episodes(rollout, self)

    def first_state(self, actor: Actor, rollouts: Rollouts) -> Any:
        return replay.first_state(actor, rollouts, self)

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {**super().snapshots(), **policy_loss.snapshots(self), **rewards.snapshots(self)}

    def other_models(self) -> Sequence[str]:
        return [*super().other_models(), *rewards.other_models(self)]

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        return choices.loads(rollout, prompt_tokens, self)

    def lagging(self) -> "GRPO":
        return dataclasses.replace(self, sampler_cap=choices.lag_cap(self))

    @property
    def needs_verifier(self) -> bool:
        return self.reward == "verifier"

    @property
    def picks_problems(self) -> bool:
        return self.refills > 0

    @property
    def needs_updates(self) -> bool:
        return policy_loss.needs_updates(self) and self.replay != "buffer"
