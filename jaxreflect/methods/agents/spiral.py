"""One policy plays all seats of a game, each with its own observations. There are no groups. A seat's baseline is a
moving average of its own rewards, so that the advantage of moving first teaches nothing:

    A = R - b,   then b <- baseline_decay * b + (1 - baseline_decay) * R

Where an invalid action ends the game, as in the built-in ones, its seat gets `forfeit` and the others `forfeit_bonus`.
A game that a limit ends is a draw. A step plays `rollout.prompts * rollout.group_size` games, so `reward` is near 0; an
evaluation plays against a random opponent.

**Departures.** A run has one game. The paper has a row for each turn, and two passes over a batch, which are
`rollout.history=0` and `optimizer.updates_per_step=2`.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.multi_turn import MultiTurn
from jaxreflect.methods.parts import seats
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Problem, Rollout, Row, grouping
from jaxreflect.rollout.episodes import episode_of, turn_rows


@dataclasses.dataclass(frozen=True)
class SPIRAL(MultiTurn):
    """Self-play in a game, with a moving baseline for each seat."""

    paper = "arXiv 2506.24119"

    baseline_decay: float = option(0.95, "Decay of each seat's moving average, from game to game.", low=0, high=1)
    forfeit: float = option(-1.5, "The reward of a seat whose invalid action ends the game.")
    forfeit_bonus: float = option(0.5, "The other seats' reward then.")
    aggregation: Aggregation = "sequence_sum"

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        baselines, rows = state or {}, list[Row]()
        for index, game in enumerate(grouping.members(seats.play(actor, problems))):
            episode = episode_of(game)
            last = episode.turns[-1]
            for seat in seats.seats_in(game):
                reward = sum(turn.rewards[seat] for turn in episode.turns) * (episode.end == "done")
                if episode.end == "done" and not last.valid:
                    reward = self.forfeit if seat == last.position.seat else self.forfeit_bonus
                view, advantage = seats.view(actor, game, seat, reward), 0.0
                if view.verdict.score is not None:
                    advantage = reward - baselines.get(seat, 0.0)
                    baselines[seat] = baselines.get(seat, 0.0) + (1 - self.baseline_decay) * advantage
                rows += [row if advantage else row.untrained() for row in turn_rows(view, "attempt", index, advantage)]
        metrics = {f"baseline/seat_{seat}": baseline for seat, baseline in baselines.items()}
        return Collected(rows, baselines, {**metrics, "flat_groups": None, "first_accuracy": None})

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        seats.require_several(kind, "spiral", "tictactoe or kuhn_poker")

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        """For two seats."""
        return [load._replace(contexts=2 * load.contexts) for load in super().loads(rollout, prompt_tokens)]
