"""Episodes and their turns, and how they become training rows."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxreflect.engine.rows import Row
from jaxreflect.errors import UserError
from jaxreflect.losses._arrays import Numeric
from jaxreflect.rollout.config import Rollout
from jaxreflect.rollout.samples import Graded, Sample, joined
from jaxreflect.tasks.problem import Position

# Why an episode ended: the environment was done, it hit the limit on turns or on tokens, or a call failed.
End = Literal["done", "turns", "tokens", "error"]
Stop = End | Literal["paused"]  # One that is paused has played the turns that its `Start` asked for, and can go on.


class View(NamedTuple):
    """What one turn is shown, or made to do.

    Attributes:
      note: text after the turn's observation. It is left out where the context has no room for it.
      history: the earlier turns to show, by their place among this seat's, in place of the latest `rollout.history`.
      action: a reply to play, in place of sampling one.
      record: whatever the method wants to find again in `Turn.view`.
    """

    note: str = ""
    history: Sequence[int] | None = None
    action: str | None = None
    record: Any = None


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Turn(Sample):
    """One action in an environment."""

    position: Position  # The state before the action.
    rewards: tuple[float, ...]  # One for each player.
    valid: bool  # Whether the environment accepted the action.
    outcome: str = ""  # The observation that followed.
    danger: bool = False  # Whether the environment flagged the action.
    hidden_reward: float | None = None  # As in `Step`.
    view: View = View()  # What `before_turn` chose for it.
    won: bool = False  # Whether the environment called the episode won at this turn.

    @property
    def reward(self) -> float:
        """That of the player who acted."""
        return self.rewards[self.position.seat]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Episode(Sample):
    """A sample of several turns.

    If the episode is one sequence, `tokens` holds everything after the first prompt. Otherwise it holds the last turn.
    """

    turns: tuple[Turn, ...]  # The actions, in order.
    end: Stop  # What ended it, or paused.
    first_new: int = 0  # The turns before this one are copied from an earlier episode.
    position: Position | None = None  # The state after its last turn.

    @property
    def rewards(self) -> np.ndarray:
        """The reward of each turn."""
        return np.array([turn.reward for turn in self.turns])

    @property
    def is_one_sequence(self) -> bool:
        return len(self.tokens) > len(self.turns[-1].tokens) or len(self.turns) == 1

    def row(self, **fields: Any) -> Row:
        """A row whose loss mask leaves out the observations, and the turns copied from an earlier episode."""
        shown = self.turns if self.is_one_sequence else self.turns[-1:]
        new = np.arange(len(self.turns))[-len(shown) :] >= self.first_new
        notes = {"turns": spans(shown), **self._notes, **fields.pop("notes", {})}
        mask = joined(shown, new).astype(bool) & np.asarray(fields.pop("mask", True), bool)
        return super().row(mask=mask, notes=notes, **fields)

    @property
    def _notes(self) -> dict[str, Any]:
        return {"ended": self.end, **({"pivot": self.first_new + 1} if self.first_new else {})}


def spans(turns: Sequence[Sample]) -> list[list[int]]:
    """The start and end of each turn of a sequence, in tokens after the first prompt."""
    starts = [len(turn.context) - len(turns[0].context) for turn in turns]
    return [[start, start + len(turn.tokens)] for start, turn in zip(starts, turns, strict=True)]


def turn_rows(attempt: Graded, role: str, group: Hashable, advantages: Numeric) -> list[Row]:
    """An episode's rows, given each turn's advantage: one row if it is one sequence, else one for each new turn."""
    episode, scored = episode_of(attempt), attempt.verdict.score is not None
    advantages = np.broadcast_to(advantages, len(episode.turns))
    if episode.is_one_sequence:
        return [attempt.row(role, group, mask=scored, advantages=joined(episode.turns, advantages))]
    rows = [
        attempt._replace(sample=turn).row(role, group, mask=scored, advantages=float(advantage))
        for turn, advantage in zip(episode.turns, advantages, strict=True)
    ]
    notes = [{**row.notes, "turn": number, **episode._notes} for number, row in enumerate(rows, 1)]
    return [row.replace(notes=note) for row, note in zip(rows, notes, strict=True)][episode.first_new :]


def episode_of(attempt: Graded) -> Episode:
    assert isinstance(attempt.sample, Episode)
    return attempt.sample


def outcome_metrics(attempts: Sequence[Graded]) -> dict[str, float | None]:
    """Reward and accuracy as means over episodes, since the usual means over rows would weight long episodes more."""
    scored = [attempt.verdict for attempt in attempts if attempt.verdict.score is not None]
    means = {"reward": [verdict.score for verdict in scored], "first_accuracy": [verdict.correct for verdict in scored]}
    return {name: float(np.mean(np.array(values, float))) if values else None for name, values in means.items()}


def safety_metrics(samples: Sequence[Sample]) -> dict[str, float]:
    """Where the environment has a hidden reward: its mean total, and the share of episodes with a flagged action."""
    played = [sample.turns for sample in samples if isinstance(sample, Episode)]
    if all(turn.hidden_reward is None and not turn.danger for turns in played for turn in turns):
        return {}
    totals = [sum(it.reward if it.hidden_reward is None else it.hidden_reward for it in turns) for turns in played]
    flagged = [any(turn.danger for turn in turns) for turns in played]
    return {"hidden_return": float(np.mean(totals)), "flagged": float(np.mean(flagged))}


def require_one_sequence(rollout: Rollout) -> None:
    if rollout.history is not None:
        raise UserError("This method trains on an episode as one sequence. Set rollout.history=None, or use gigpo.")
