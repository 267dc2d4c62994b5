"""Explores first, and imitates its own successes later. At the step `s`, with `up(S) = (1 - cos(pi s / S)) / 2` until
`S`:

    R  = outcome + (1 - up(tool_steps)) * min(1, 0.1 * calls)
    A' = stored R - the median of the latest group means
    L  = PG(A) + up(replay_steps) * PG(A') on the replayed rows

Rows with a positive advantage are stored. Once there are `replay_rows`, those that are recent and have `A' > 0` are
replayed, and the store is emptied. Of their unclipped tokens whose `(A' - mean A')(log p - mean log p)` lies within
`covariance_range`, a random set of at most 2% of all tokens gets no loss. Only the groups that deviate most are
trained.

**Departures.** A call is a valid turn that does not end the episode. The covariances are those before the step's first
update. Repetitive replies are not filtered; `rollout.cut_off=mask` leaves out those that were cut off.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.engine.terms import Term
from jaxreflect.errors import refuse
from jaxreflect.losses.advantages import Scale
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.losses.schedules import hold_then_cosine
from jaxreflect.methods.base import Collected, Load, State
from jaxreflect.methods.grpo import GRPO, Draw
from jaxreflect.methods.parts import credit, dynamic_sampling, policy_loss, stored_rows
from jaxreflect.methods.parts.replay import REPLAY
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout, Row, grouping
from jaxreflect.rollout.episodes import episode_of


@dataclasses.dataclass(frozen=True)
class SPEAR(GRPO):
    """Pays for tool calls early on, and replays its better episodes with a rising weight."""

    paper = "arXiv 2509.22601"
    needs_environment: ClassVar[bool] = True

    tool_steps: int = option(200, "The steps over which the reward for calls fades.", low=0)
    replay_steps: int = option(200, "The steps over which the weight of replay rises to 1.", low=0)
    replay_rows: int = option(3072, "The stored rows at which they are replayed.", low=1)
    oldest_replay: int = option(5, "Rows from more steps ago than this are dropped.", low=0)
    means_kept: int = option(10240, "The latest group means, whose median is the baseline of replay.", low=1)
    covariance_range: tuple[float, ...] = option(
        (2.0, 60.0), "The covariances at which a replayed token may be left out."
    )
    kept_share: float = option(0.75, "The share of the groups that is trained.", low=0.01, high=1)
    advantage_scale: Scale = "none"
    aggregation: Aggregation = "fixed_length"
    clip_high: float = 0.28

    def judge(self, actor: Actor, problems: Sequence[Problem], sizes: Sequence[int], state: State) -> list[Group]:
        def reward(attempt: Graded) -> float:
            episode = episode_of(attempt)
            calls = sum(turn.valid for turn in episode.turns[: len(episode.turns) - (episode.end == "done")])
            return (attempt.verdict.score or 0) + hold_then_cosine(actor.step, 0, self.tool_steps) * min(1, 0.1 * calls)

        return credit.reshaped(super().judge(actor, problems, sizes, state), reward)

    def fill(self, actor: Actor, problems: Sequence[Problem], draw: Draw) -> tuple[list[Group], list[Group]]:
        groups, dropped = super().fill(actor, problems, draw)
        kept, others = dynamic_sampling.most_varied(groups, math.ceil(self.kept_share * len(problems) - 1e-9))
        return kept, others + dropped

    def learn_from(self, actor: Actor, groups: Sequence[Group], state: State) -> Collected:
        rows = grouping.flat(self.credit(groups))
        means = [float(np.nanmean(group.rewards)) for group in groups if not math.isnan(group.accuracy)]
        state["means"] = [*state.get("means", []), *means][-self.means_kept :]
        stored = state.get("better", []) + [stored_rows.stored(row, actor.step) for row in rows if row.advantages > 0]
        is_full = len(stored) >= self.replay_rows
        state["better"] = [] if is_full else stored
        return Collected(rows + self.replayed_rows(actor, stored * is_full, state["means"]), state)

    def replayed_rows(self, actor: Actor, stored: Sequence[stored_rows.Stored], means: Sequence[float]) -> list[Row]:
        baseline = float(np.median(means)) if means else 0.0
        recent = (it for it in stored if actor.step - stored_rows.sampled_at(it) <= self.oldest_replay)
        better = (it for it in recent if it["reward"] > baseline)
        rows = [stored_rows.for_term(it, REPLAY, advantages=it["reward"] - baseline) for it in better]
        actor.count("replay/rows", len(rows))
        if not rows:
            return []
        scores = actor.score([row.context for row in rows], [row.tokens for row in rows])
        logprobs, mask = np.concatenate(scores), np.concatenate([row.covered for row in rows])
        old = np.concatenate([row.spread(row.old_logprobs) for row in rows])
        advantages = np.concatenate([row.spread(row.advantages) for row in rows])
        covariance = (advantages - advantages[mask].mean()) * (logprobs - logprobs[mask].mean())
        (low, high), is_unclipped = self.covariance_range, logprobs - old <= np.log1p(self.clip_high)
        weights, eligible = np.ones(len(mask)), mask & is_unclipped & (low < covariance) & (covariance < high)
        weights[actor.rng().permutation(np.flatnonzero(eligible))[: int(0.02 * mask.sum())]] = 0
        by_row = zip(rows, grouping.split(weights, scores), strict=True)
        return [
            row.replace(weights={REPLAY: np.array(its)}, group=f"replayed {i}") for i, (row, its) in enumerate(by_row)
        ]

    def replay_weight(self, step: int) -> Any:
        return 1 - hold_then_cosine(step, 0, self.replay_steps)

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        fields: Any = {"name": REPLAY, "roles": (REPLAY,), "weight": self.replay_weight}
        return [*super().terms(rollout), dataclasses.replace(policy_loss.policy_term(rollout, self), **fields)]

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse({"spear has a replay of its own. Set method.replay=none.": self.replay != "none"})
        refuse({"method.covariance_range needs two numbers, as in 2,60.": len(self.covariance_range) != 2})

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        attempt, *others = super().loads(rollout, prompt_tokens)
        count = self.replay_rows + attempt.contexts * attempt.samples
        return [attempt, *others, attempt._replace(name=REPLAY, contexts=count, samples=1, sampled=False, scored=True)]
