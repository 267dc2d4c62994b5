"""The policy answers, a frozen critic writes a hint on that answer, and the policy answers again with it. The second
answer `y_w` is then preferred to the first, and both are scored without the hint:

    W * DPO + distillation_weight * KL(sg p(. | x, hint) || p(. | x)) on y_w + anchor_weight * L(beta * h(y_w))
    W = 1 + severity_weight * (r_w - r_l)

A pair is kept only if the verifier scores the hinted answer higher. Of a group, the worst answer is the one criticised.

**Departures.** The paper is about images, and this is its text form. The prompts are ours.

**Our reading.** Our source names the three terms and does not define them. The forms of the last two, the weights, and
the gain in score as the measure of an error's severity are ours.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.engine.terms import POLICY, Teacher, Term
from jaxreflect.methods.base import Collected, Load, Snapshot
from jaxreflect.methods.on_pairs import OnPairs
from jaxreflect.methods.parts import pairs, prompts, roles
from jaxreflect.methods.parts.pair_terms import Anchor
from jaxreflect.methods.parts.teacher_terms import Distillation
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Problem, Rollout, Row, grouping

_REFLECT = "{verdict} {feedback}\n\nWrite a short hint that would help with a new answer. Do not give the answer."
_HINTED = "hinted"


@dataclasses.dataclass(frozen=True)
class ReflectivePO(prompts.VerdictOptions, OnPairs):
    """Prefers the answer that follows a critic's hint to the one that the critic read."""

    paper = "arXiv 2512.13240"
    prompts: ClassVar = {"reflect_prompt": (), "reflection_prompt": ("reflection",)}

    critic_model: str | None = option(None, "Writes the hints. Any vocabulary will do. Default: the initial model.")
    reflect_prompt: str = option(_REFLECT, "Asks the critic for a hint, as a turn after the answer.")
    reflection_tokens: int = option(256, "The longest hint.", low=1)
    reflection_prompt: str = option("Hint: {reflection}", "The note that the second answer is shown.")
    severity_weight: float = option(0.0, "How much more a pair weighs for each point that the hint gained.", low=0)
    distillation_weight: float = option(0.1, "The weight of the KL from the hinted policy.", low=0)
    anchor_weight: float = option(0.1, "The weight of the term that keeps the preferred answer likely.", low=0)

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        groups = actor.attempt(problems)
        worst = [g.members[int(np.nanargmin(g.rewards))] for g in groups if g.accuracy < 1]
        notes = [prompts.request(self.reflection_prompt, a, self, reflection=h) for a, h in self._hints(actor, worst)]
        retried = actor.attempt([a.problem for a in worst], 1, notes=notes, after=[a.sample for a in worst])

        retries = grouping.members(retried)
        gains = [new.rewards[0] - old.verdict.score for old, new in zip(worst, retried, strict=True)]
        found = [
            pairs.of_samples(actor, old.problem, new.sample, old.sample) if gain > 0 else None
            for old, new, gain in zip(worst, retries, gains, strict=True)
        ]

        def weighted(row: Row) -> Row:
            index, is_chosen = int(row.group), row.extras[pairs.SIDE] > 0  # type: ignore[call-overload]
            return row.replace(
                weights={"preference": 1 + self.severity_weight * gains[index]},
                masks=dict.fromkeys(("distillation", "anchor"), is_chosen),
                contexts={_HINTED: retries[index].sample.context} if is_chosen else {},
            )

        paired = pairs.rows(actor, [*found, *[None] * (len(problems) - len(found))])
        return Collected([*grouping.logged(groups), *grouping.logged(retried, "retry"), *map(weighted, paired)])

    def _hints(self, actor: Actor, attempts: Sequence[Graded]) -> list[tuple[Graded, str]]:
        critic = roles.frozen(actor, self.critic_model)
        asked = [
            (it.problem, actor.plain_text(it.sample), prompts.request(self.reflect_prompt, it, self)) for it in attempts
        ]
        replies = critic.ask([critic.prompt(roles.after_reply(*chat)) for chat in asked], self.reflection_tokens)
        roles.warn_of_thinking(critic, filter(None, replies), "reflection", self.reflection_tokens)
        return [*zip(attempts, map(critic.said, replies), strict=True)]

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        hinted = Distillation(
            teacher=Teacher(POLICY, _HINTED), weight=self.distillation_weight, aggregation="sequence_mean"
        )
        return [self.preference(), hinted, Anchor(beta=self.beta, weight=self.anchor_weight)]

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {"reference": Snapshot()}

    def other_models(self) -> Sequence[str]:
        return [self.critic_model] if self.critic_model else []

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        count, answer, hint = rollout.prompts, rollout.max_new_tokens, self.reflection_tokens
        request = prompt_tokens + answer + prompts.size(self.reflect_prompt, prompt_tokens, self)
        hinted = prompt_tokens + prompts.size(self.reflection_prompt, prompt_tokens, self, reflection=hint)
        return [
            Load("attempt", count, rollout.group_size, prompt_tokens, answer, trained=False),
            Load("reflection", count, 1, request, hint, trained=False, model=self.critic_model),
            Load("retry", count, 1, hinted, answer, trained=False),
            pairs.load(count, prompt_tokens, answer)._replace(teacher_tokens=hinted),
        ]
