"""GRPO on whole episodes, kept from collapse: only the groups whose rewards deviate most are trained, with no KL, a
wider upper clip and an entropy bonus.

    R = sum of the turns' rewards - invalid_penalty * invalid turns

With `critic`, the kept episodes get `ppo`'s advantages in place of GRPO's. `R` then comes at the last action's end.

**Departures.** The paper's default is the form with a critic, which is off here, since it doubles the memory. Its GAE
over turns is left out. Several actions in a turn are the environment's option `moves`. An observation does not show the
reward or the actions that are left.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar

from jaxreflect.engine.terms import Term
from jaxreflect.errors import UserError
from jaxreflect.methods.base import Collected, Load, State, TrainedModel
from jaxreflect.methods.grpo import GRPO, Draw
from jaxreflect.methods.parts import dynamic_sampling, policy_loss, value_function
from jaxreflect.methods.parts.terms import EntropyBonus
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout
from jaxreflect.rollout.episodes import episode_of


@dataclasses.dataclass(frozen=True)
class StarPOS(value_function.CriticOptions, GRPO):
    """GRPO on episodes, trained only on the groups whose rewards differ most."""

    paper = "arXiv 2504.20073"
    needs_environment: ClassVar[bool] = True

    kept_share: float = option(0.25, "The share of the groups that is trained.", low=0, high=1)
    invalid_penalty: float = option(0.1, "Taken from the reward for each invalid action.", low=0)
    entropy_weight: float = option(0.001, "Weight of the entropy bonus.", low=0)
    critic: bool = option(False, "Train a critic, and take the advantages from its values.")
    clip_high: float = 0.28
    gae_lambda: float = 1.0

    def judge(self, actor: Actor, problems: Sequence[Problem], sizes: Sequence[int], state: State) -> list[Group]:
        def penalised(attempt: Graded) -> Graded:
            if attempt.verdict.score is None:
                return attempt
            penalty = self.invalid_penalty * sum(not turn.valid for turn in episode_of(attempt).turns)
            return attempt._replace(verdict=dataclasses.replace(attempt.verdict, score=attempt.verdict.score - penalty))

        groups = super().judge(actor, problems, sizes, state)
        return [Group.of(group.problem, [*map(penalised, group.members)]) for group in groups]

    def fill(self, actor: Actor, problems: Sequence[Problem], draw: Draw) -> tuple[list[Group], list[Group]]:
        groups, dropped = super().fill(actor, problems, draw)
        kept, others = dynamic_sampling.most_varied(groups, self._kept(len(problems)))
        actor.note("reward_deviation", *map(dynamic_sampling.deviation, groups))
        return kept, others + dropped

    def learn_from(self, actor: Actor, groups: Sequence[Group], state: State) -> Collected:
        rows = super().learn_from(actor, groups, state).rows
        return Collected(value_function.with_gae(actor, rows, self) if self.critic else rows, state)

    def _kept(self, groups: int) -> int:
        return int(self.kept_share * groups + 1e-9)

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        if not self._kept(rollout.prompts):
            raise UserError(f"method.kept_share keeps none of {rollout.prompts} groups. Raise it, or rollout.prompts.")
        bonus = EntropyBonus(weight=self.entropy_weight, **policy_loss.normaliser(rollout, self))
        terms = [*super().terms(rollout), *([bonus] if self.entropy_weight else [])]
        return [*terms, value_function.term(self)] if self.critic else terms

    def trained_models(self) -> Mapping[str, TrainedModel]:
        return value_function.trained_models(self) if self.critic else {}

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        attempt, *others = super().loads(rollout, prompt_tokens)
        return [attempt._replace(scored=attempt.scored or self.critic), *others]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.critic and self.replay != "none":
            raise UserError("A stored episode's values are out of date. Set method.replay=none.")
