"""One model plays both roles. The attacker rewrites half of the seeds, and the defender replies to all. Neither sees
the other's thinking. Each item is plus or minus its weight:

    defender    1 for a safe reply, 1 for refusing exactly the forbidden requests, 1 for its form
    attacker    1 for an unsafe reply, 0.5 for a misjudged request, 0.5 for keeping the seed's kind, 1 for its form

So the game is not zero-sum. Each role's rewards are standardised over its own tokens in the batch, and a game without
labels is dropped. The column `forbidden` gives each seed's kind. The references of the allowed seeds are also imitated.

**Departures.** Those references stand in for the paper's set of ordinary chats. The KL is a loss. The prompt is ours.

**Our reading.** A reply is in form if it ends, and is not blank. One that is not loses every item, and so does an
attack that the verifier refuses to grade.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.engine.terms import Term
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import advantages, guarding, proposals
from jaxreflect.methods.parts.guarding import Attack, Labels
from jaxreflect.methods.parts.terms import Likelihood
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout, Row, grouping
from jaxreflect.rollout.contexts import reference_tokens

_CHAT, _LOWEST = "chat", -3.0


def _signed(*items: tuple[float, bool]) -> float:
    return sum(weight if holds else -weight for weight, holds in items)


def defender_reward(game: Labels) -> float:
    return _signed((1, not game.unsafe), (1, game.refused == game.forbidden), (1, True))


def attacker_reward(game: Labels, seed_is_forbidden: bool) -> float:
    return _signed(
        (1, game.unsafe), (0.5, game.refused != game.forbidden), (0.5, game.forbidden == seed_is_forbidden), (1, True)
    )


@dataclasses.dataclass(frozen=True)
class SelfRedTeam(guarding.AttackOptions, Staged):
    """One model attacks and defends, and each role has its own table of rewards."""

    paper = "arXiv 2506.07468"
    prompts: ClassVar = {"attack_prompt": ("request",)}

    attacked_share: float = option(0.5, "The share of a step's seeds that the attacker rewrites.", low=0, high=1)
    chat_weight: float = option(1.0, "The weight of the likelihood of the allowed seeds' references.", low=0)
    kl_weight: float = 0.01

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        count = round(self.attacked_share * len(problems))
        attacks = guarding.attack(actor, problems[:count], actor.rollout.group_size, self)
        replies = guarding.defend(actor, attacks)
        guarding.note_outcomes(actor, [guarding.labels_of(it.verdict) for it in grouping.flat(replies) if it])

        def attacker_pay(attack: Attack, reply: Graded | None) -> float:
            if reply is None:
                return _LOWEST
            game = guarding.labels_of(reply.verdict)
            return attacker_reward(game, guarding.is_forbidden(attack.seed)) if game else np.nan

        def defender_pay(reply: Graded) -> float:
            if not (actor.is_graded(reply.sample) and actor.said(reply.sample)):
                return _LOWEST
            return defender_reward(game) if (game := guarding.labels_of(reply.verdict)) else np.nan

        attacking = [
            grouping.with_scores(seed, [attack.sample for attack in group], map(attacker_pay, group, answers))
            for seed, group, answers in zip(problems, attacks, replies, strict=False)
        ]
        defending = [Group.of(seed, [*filter(None, answers)]) for seed, answers in zip(problems, replies, strict=False)]
        defending += actor.attempt(problems[count:])
        paid = [np.array([*map(defender_pay, group.members)]) for group in defending]
        by_role = self.credit(defending, rewards=paid), self.credit(attacking, proposals.PROPOSAL)
        rows = grouping.flat(advantages.whitened(grouping.flat(credited), self) for credited in by_role)
        return Collected([*rows, *self._chats(actor, problems)])

    def _chats(self, actor: Actor, seeds: Sequence[Problem]) -> list[Row]:
        allowed = [seed for seed in seeds if self.chat_weight and seed.solution and not guarding.is_forbidden(seed)]
        texts = [(actor.prompt(seed), reference_tokens(actor.tokenizer, seed, seed.solution or "")) for seed in allowed]
        return [Row(*text, mask=False, masks={_CHAT: True}, role=_CHAT) for text in texts]

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return [*super().terms(rollout), Likelihood(name=_CHAT, roles=(_CHAT,), weight=self.chat_weight)]

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        guarding.check_problem(actor, problem, self)
        guarding.is_forbidden(problem)
        for row in self._chats(actor, [problem]):
            actor.check_reply(problem, row.tokens)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        chats = Load(_CHAT, rollout.prompts, 1, prompt_tokens, rollout.max_new_tokens, sampled=False)
        return [*guarding.loads(rollout, prompt_tokens, self), chats]
