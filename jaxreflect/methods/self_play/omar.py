"""One policy speaks for every seat of a dialogue, and a critic gives credit at two levels. Each seat's turn is a row.

    turns     GAE over a seat's turns, with the value before each turn's last token, and its reward at the end
    tokens    GAE within a turn, with that turn's advantage as the reward at its end

The tokens' advantages are standardised over the batch, and the loss is PPO's.

**Departures.** Seats speak in the order that the environment sets, where the paper has all speak at once.

**Our reading.** We had the abstract alone, so both levels are ours. The critic's target at every token of a turn is
that turn's advantage plus its value, so that it goes on predicting the reward. A turn's advantage is counted from its
end, so the better the critic, the less of the turn's own effect it holds. `turn_reward=return` adds the value back.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from jaxreflect import losses
from jaxreflect.engine.terms import Term
from jaxreflect.methods.base import Collected, Load, Method, TrainedModel
from jaxreflect.methods.parts import seats, value_function
from jaxreflect.methods.parts.terms import PolicyGradient
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Problem, Rollout, grouping
from jaxreflect.rollout.episodes import episode_of


@dataclasses.dataclass(frozen=True)
class OMAR(value_function.CriticOptions, Method):
    """One policy plays every seat, with a critic's advantages over turns and then over tokens."""

    paper = "arXiv 2602.03109"
    needs_environment: ClassVar[bool] = True

    turn_lambda: float = option(0.95, "GAE's lambda from one of a seat's turns to its next.", low=0, high=1)
    turn_reward: Literal["advantage", "return"] = option("advantage", "What a turn's last token earns.")
    clip_low: float = option(0.2, "The ratio is clipped below at 1 - clip_low.", low=0, high=1)
    clip_high: float = option(0.2, "The ratio is clipped above at 1 + clip_high.", low=0)
    gae_lambda: float = 1.0

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        games = [game for game in grouping.members(seats.play(actor, problems)) if game.verdict.score is not None]
        views = [
            (index, seats.view(actor, game, seat)) for index, game in enumerate(games) for seat in seats.seats_in(game)
        ]
        by_seat = [
            [view._replace(sample=turn).row("attempt", i, mask=True) for turn in episode_of(view).turns]
            for i, view in views
        ]
        if not (rows := grouping.flat(by_seat)):
            return Collected([])
        values = actor.values([row.context for row in rows], [row.tokens for row in rows], value_function.CRITIC)

        paid = [view.verdict.score or 0.0 for _, view in views]
        found = grouping.flat(map(self.two_levels, paid, grouping.split(values, by_seat)))
        value_function.note_fit(actor, [np.full(len(row.tokens), row.reward) for row in rows], values)
        credited = value_function.credited(rows, [it[0] for it in found], [it[1] for it in found], values)
        return Collected(
            credited, metrics={"reward": float(np.mean(paid)), "flat_groups": None, "first_accuracy": None}
        )

    def two_levels(self, reward: float, values: Sequence[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        """The advantages and the critic's targets `[T]` of each turn of one seat, from its values `[T]`."""

        def at_the_end(amount: float, length: int) -> np.ndarray:
            return amount * (np.arange(length) == length - 1)

        last = np.array([each[-1] for each in values])
        of_turns = losses.gae(at_the_end(reward, len(last)), last, discount=self.discount, decay=self.turn_lambda)
        earned = of_turns if self.turn_reward == "advantage" else of_turns + last
        return [
            (losses.gae(at_the_end(amount, len(each)), each, decay=self.gae_lambda), np.full(len(each), target))
            for amount, target, each in zip(earned, of_turns + last, values, strict=True)
        ]

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return [PolicyGradient(clip_low=self.clip_low, clip_high=self.clip_high), value_function.term(self)]

    def trained_models(self) -> Mapping[str, TrainedModel]:
        return value_function.trained_models(self)

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        seats.require_several(kind, "omar", "split")

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        return [seats.turns_load(rollout, prompt_tokens)._replace(scored=True)]
