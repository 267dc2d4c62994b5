"""The row: what a method hands to the learner."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxreflect.model.tokenizer import Tokens

PerToken = Any  # One value for all of a row's tokens, or a sequence `[T]` of them.


@dataclasses.dataclass(frozen=True, eq=False)
class Row:
    """Tokens, the context to score them in, and the credit that they get.

    Attributes:
      context: what the learner puts before the tokens. It need not be what they were sampled after.
      tokens: the ids to train on, exactly as sampled.
      advantages: for the terms that use them.
      mask: true on the tokens that belong to the loss. Normalisers count these. A row whose mask is all
        false is only logged.
      masks: by term name, that term's own tokens in place of `mask`.
      weights: factors on single terms, by term name; 1 where absent. A weight of 0 still counts in the
        normaliser.
      contexts: further contexts, by name, in which a teacher scores the same tokens.
      extras: further numbers, by name, for the terms that list them in `extras`; 0 where absent.
      sampler_logprobs: `[T]` from the sampler, if the tokens were sampled after `context`.
      old_logprobs: `[T]` to take the ratio against, for a row that an earlier policy sampled. By default they are
        those of the weights before this step's first update.
      temperature: divides the logits of the learner and of every teacher.
      group: rows with equal keys were compared with each other.
      role: what the row is (attempt, reflection, retry...). Terms may be limited to some roles.
      reward: None if there is none.
      notes: JSON values for the rollout log and the metrics.
      correct: whether its reward counts as right; None if it has no score. For None, a replay buffer takes
        `notes["correct"]` instead.
      replayed: whether an earlier step sampled its tokens.
      tie: rows with equal keys are computed together, so that a term can compare them. They share their `group`.
      precedes: such rows are trained in an update of their own, before the step's others.
    """

    context: Tokens
    tokens: Tokens
    advantages: PerToken = 0.0
    mask: PerToken = True
    weights: Mapping[str, PerToken] = dataclasses.field(default_factory=dict)
    contexts: Mapping[str, Tokens] = dataclasses.field(default_factory=dict)
    extras: Mapping[str, PerToken] = dataclasses.field(default_factory=dict)
    sampler_logprobs: np.ndarray | None = None
    temperature: PerToken = 1.0
    group: Hashable = None
    role: str = "attempt"
    reward: float | None = None
    notes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    masks: Mapping[str, PerToken] = dataclasses.field(default_factory=dict)
    old_logprobs: np.ndarray | None = None
    correct: bool | None = None
    replayed: bool = False
    tie: Hashable = None
    precedes: bool = False

    def __post_init__(self) -> None:
        # Contexts are compared and hashed, so lists and arrays become tuples.
        object.__setattr__(self, "context", tuple(self.context))
        object.__setattr__(self, "tokens", tuple(self.tokens))
        object.__setattr__(self, "contexts", {name: tuple(ids) for name, ids in self.contexts.items()})
        if not all(map(len, (self.context, *self.contexts.values()))):
            raise ValueError("a row's contexts need at least one token each")
        named = {"advantages": self.advantages, "mask": self.mask, "sampler_logprobs": self.sampler_logprobs}
        named |= {"old_logprobs": self.old_logprobs, "temperature": self.temperature}
        for field in ("weights", "extras", "masks"):
            named |= {f"{field}[{name!r}]": value for name, value in getattr(self, field).items()}
        for name, value in named.items():
            if np.shape(value) not in ((), (len(self.tokens),)):
                raise ValueError(f"{name} has shape {np.shape(value)}, but the row has {len(self.tokens)} tokens")

    def spread(self, value: PerToken) -> np.ndarray:
        """`value` as floats `[T]`."""
        return np.broadcast_to(np.asarray(value, np.float64), len(self.tokens))

    @property
    def covered(self) -> np.ndarray:
        """`[T]`: the tokens that any term may train."""
        return np.any([self.spread(mask) != 0 for mask in (self.mask, *self.masks.values())], 0)

    def untrained(self) -> "Row":
        """The row, only to be logged."""
        return self.replace(mask=False, masks={})

    def replace(self, **changes: Any) -> "Row":
        """A copy with these fields changed."""
        return dataclasses.replace(self, **changes)


def minibatches(rows: Sequence[Row], count: int) -> list[Sequence[Row]]:
    """`count` copies of `rows`. The groups are dealt out between them, and each trains only its own.

    Rows that precede the others get `count` further copies, which come first.
    """
    if len({row.precedes for row in rows}) > 1:
        halves = ([row if row.precedes == first else row.untrained() for row in rows] for first in (True, False))
        return [part for half in halves for part in _dealt(half, count)]
    return _dealt(rows, count)


def _dealt(rows: Sequence[Row], count: int) -> list[Sequence[Row]]:
    if count == 1:
        return [rows]
    groups = dict.fromkeys(_group_of(index, row) for index, row in enumerate(rows) if row.covered.any())
    parts = {group: place % count for place, group in enumerate(groups)}
    return [
        [row if parts.get(_group_of(index, row)) == part else row.untrained() for index, row in enumerate(rows)]
        for part in range(count)
    ]


def _group_of(index: int, row: Row) -> Hashable:
    if row.group is None:
        return (index,) if row.tie is None else (None, None, row.tie)
    return None, row.group


def tied(rows: Sequence[Row]) -> dict[int, tuple[int, ...]]:
    """For the index of each tied row that a term may train, the indices of all such rows of its tie."""
    ties: dict[Hashable, list[int]] = {}
    for index, row in enumerate(rows):
        if row.tie is not None and row.covered.any():
            ties.setdefault(row.tie, []).append(index)
    return {index: tuple(members) for members in ties.values() for index in members}


def without_cut_off(rows: Sequence[Row]) -> list[Row]:
    """With the replies that were cut off only logged. So are the rows tied to one, which have lost their partner."""
    is_cut = [not row.notes.get("stopped", True) for row in rows]
    broken = {row.tie for row, cut in zip(rows, is_cut, strict=True) if cut} - {None}
    return [row.untrained() if cut or row.tie in broken else row for row, cut in zip(rows, is_cut, strict=True)]


def flat_share(rows: Sequence[Row], by_role: bool = True) -> float | None:
    """The share of the trained groups whose rewards are all equal. Without `by_role`, a group spans the roles."""
    groups: dict[Hashable, set[float]] = {}
    for row in rows:
        if row.reward is not None and np.any(row.mask):
            groups.setdefault((row.group, by_role and row.role), set()).add(row.reward)
    return float(np.mean([len(rewards) == 1 for rewards in groups.values()])) if groups else None
