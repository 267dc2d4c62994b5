"""The policy makes one attempt with the score `s0`. A critic with its own weights writes a group of critiques, and the
policy tries once more with each. Both are trained in every step, so that the critic keeps up with the policy's
mistakes:

    a critique    z(ln((1 - s0 + saturation) / (1 - s + saturation)))    for its retry's score s, from 0 to 1
    a retry       z(s), with the critique in its context

The critic so earns more for the same gain near the top. With scores of only 0 and 1, that shape changes nothing. The
first attempt is not trained.

**Departures.** The critic is shown the verdict and the feedback, and not `s0` itself. The prompts are ours.

**Our reading.** Our source covers the rollout alone. The critic's reward is from an unconfirmed recollection.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.engine.terms import POLICY, Term
from jaxreflect.methods.base import Collected, Load, TrainedModel
from jaxreflect.methods.parts import advantages, policy_loss, prompts
from jaxreflect.methods.parts.retries import reflect, restart
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Group, Problem, Rollout, grouping

_REFLECT = "{verdict} {feedback}\n\nSay what went wrong, if anything, and what a new attempt should do."
_CRITIC = "critic"


def gain(before: float, after: np.ndarray, saturation: float) -> np.ndarray:
    return np.log((1 - np.clip(before, 0, 1) + saturation) / (1 - np.clip(after, 0, 1) + saturation))


@dataclasses.dataclass(frozen=True)
class ECHO(prompts.VerdictOptions, Staged):
    """Trains a critic beside the policy, and pays each critique for the gain of the retry that it leads to."""

    paper = "arXiv 2601.06794"
    prompts: ClassVar = {"reflect_prompt": (), "reflection_prompt": ("reflection",)}

    reflect_prompt: str = option(_REFLECT, "Asks the critic for a critique, as a turn after the attempt.")
    reflection_tokens: int = option(512, "The longest critique.", low=1)
    reflection_prompt: str = option("Advice:\n{reflection}", "The note that a retry is shown.")
    saturation: float = option(0.1, "The smaller it is, the more a gain near the top score counts.", low=1e-9)
    critic_rate: float = option(1.0, "The critic's learning rate, as a multiple of the policy's.", low=0)

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        first, size = actor.attempt(problems, 1), actor.rollout.group_size
        attempts = [attempt for attempt in grouping.members(first) if attempt.verdict.score is not None]
        requests = [self.request(self.reflect_prompt, attempt) for attempt in attempts]
        critiques = reflect(actor.acting_as(_CRITIC), attempts, requests, self.reflection_tokens, size)

        each = [attempt for attempt in attempts for _ in range(size)]
        notes = [
            self.request(self.reflection_prompt, a, reflection=actor.said(c))
            for a, c in zip(each, critiques, strict=True)
        ]
        retried = restart(actor, [attempt.problem for attempt in each], notes, after=critiques)
        retries, advice = [], []
        for index, attempt in enumerate(attempts):
            places = [place for place in range(index * size, (index + 1) * size) if retried[place].samples]
            retries.append(group := Group.of(attempt.problem, grouping.members(retried[place] for place in places)))
            gains = gain(attempt.verdict.score or 0.0, group.rewards, self.saturation)
            advice.append(grouping.with_scores(attempt.problem, [critiques[place] for place in places], gains))
            actor.note("retry/mended", *(m.verdict.correct for m in group.members if attempt.failed))
        credited = [*self.credit(retries, "retry"), *self.credit(advice, "reflection")]
        return Collected([*grouping.logged(first), *grouping.flat(credited)])

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return policy_loss.terms_by_model(rollout, {POLICY: ("retry",), _CRITIC: ("reflection",)}, self)

    def trained_models(self) -> Mapping[str, TrainedModel]:
        return {_CRITIC: TrainedModel(self.critic_rate)}

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        advantages.check_episodes(rollout, self)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        count, size, answer, critique = (
            rollout.prompts,
            rollout.group_size,
            rollout.max_new_tokens,
            self.reflection_tokens,
        )
        return [
            Load(
                "retry",
                count * size,
                1,
                prompt_tokens + self.size(self.reflection_prompt, prompt_tokens, reflection=critique),
                answer,
            ),
            Load(
                "reflection",
                count,
                size,
                prompt_tokens + answer + self.size(self.reflect_prompt, prompt_tokens),
                critique,
            ),
            Load("attempt", count, 1, prompt_tokens, answer, trained=False),
        ]
