"""Checks each update against the next batch's reward, and then repeats or undoes some of it. With the latest `window`
mean rewards, the new one among them, each step first makes a further update on the previous batch:

    xi  = (new mean - window mean) / window deviation
    C_i = clip(xi * G * A_i / (sum_j |A_j| + 1e-6), -10, 10)
    l_t = -min(rho_t, 1 + clip_high) * C_i,   times undo_scale if xi < 0

`rho` is against the policy that sampled that batch. GRPO's update on the new batch follows.

**Paper and code.** The project's page has a window of past steps only. We follow the code, which also takes the minimum
before it multiplies by `C`.
"""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxreflect.engine.terms import Term, TokenValues
from jaxreflect.errors import refuse
from jaxreflect.methods.base import Collected, Load, State
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts import policy_loss, stored_rows
from jaxreflect.methods.parts.replay import REPLAY
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Rollout, Row, grouping


@dataclasses.dataclass(frozen=True, kw_only=True)
class Retrospect(Term):
    name: str = "retrospect"
    clip_high: float = 0.2

    def loss(self, values: TokenValues) -> jax.Array:
        ratio = jnp.exp(jnp.minimum(values.logprobs - values.old_logprobs, np.log1p(self.clip_high)))
        return -ratio * values.advantages

    def is_idle(self, row: Row) -> bool:
        return not np.any(row.advantages)


@dataclasses.dataclass(frozen=True)
class PIPO(GRPO):
    """Reinforces the last update if the reward has risen since, and partly undoes it if not."""

    paper = "arXiv 2604.00860"

    window: int = option(8, "The mean rewards that progress is measured against (K).", low=2)
    undo_scale: float = option(0.1, "Multiplies the further loss where the reward has fallen.", low=0)

    def learn_from(self, actor: Actor, groups: Sequence[Group], state: State) -> Collected:
        credited = self.credit(groups)
        rows, earlier = grouping.flat(credited), []
        if rewards := [row.reward for row in rows if row.reward is not None]:
            means = state["means"] = [*state.get("means", []), float(np.mean(rewards))][-self.window :]
            if len(means) == self.window:
                progress = (means[-1] - np.mean(means)) / np.std(means) if np.std(means) > 1e-8 else 0.0  # xi
                actor.note("progress", progress)
                earlier = [self._looked_back(entry, progress, place) for place, entry in enumerate(state["previous"])]
        state["previous"] = []
        for group in credited:
            scale = len(group) / (sum(abs(row.advantages) for row in group) + 1e-6)
            scaled = (row.replace(advantages=scale * row.advantages) for row in group)
            state["previous"] += [stored_rows.stored(row, actor.step) for row in scaled]
        return Collected([*rows, *earlier], state)

    def _looked_back(self, entry: stored_rows.Stored, progress: float, place: int) -> Row:
        weights = {Retrospect.name: self.undo_scale if progress < 0 else 1.0}
        advantage = float(np.clip(progress * entry["advantages"], -10, 10))  # C
        row = stored_rows.for_term(entry, Retrospect.name, advantages=advantage, weights=weights)
        return row.replace(precedes=True, group=f"previous {place}")

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        looking_back = Retrospect(clip_high=self.clip_high, roles=(REPLAY,), **policy_loss.normaliser(rollout, self))
        return [*super().terms(rollout), looking_back]

    def __post_init__(self) -> None:
        super().__post_init__()
        message = "pipo judges an update by a whole fresh batch. Set method.replay=none and method.refills=0."
        refuse({message: self.replay != "none" or self.refills})

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        attempt, *others = super().loads(rollout, prompt_tokens)
        return [attempt, *others, attempt._replace(name=REPLAY, sampled=False, scored=False)]
