"""Trains on a small active set of problems, which grows as the model masters it. Every `round_steps` steps, each
problem of a pool gets a value. With `V` the active set's mean value, and `V_last` its mean when it was chosen:

    the set grows by `growth` if | |V| - |V_last| | <= patience * |V|

It is then filled anew with the problems whose value has risen most since the last round. The loss is GRPO's.

**Departures.** The paper's values are a critic's, and cost no samples. Here a value is the mean reward of a small
group, which is not trained.

**Our reading.** The ranking by rise; the code's default is the lowest value first. The first set has the highest
values.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxreflect.errors import refuse
from jaxreflect.methods.base import Collected, Load, Method
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts import picking
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem, Rollout
from jaxreflect.tasks.data.mixtures import pick


@dataclasses.dataclass(frozen=True)
class SPaCE(GRPO):
    """Trains on a growing set of the problems whose value has risen most."""

    paper = "arXiv 2106.05110"

    pool_problems: int = option(1024, "The training problems that are valued, and so may be trained on.", low=1)
    probe_samples: int = option(4, "The samples that give a problem its value.", low=1)
    round_steps: int = option(16, "The steps between rounds of that.", low=1)
    patience: float = option(0.1, "The set grows once its value changes by no more than this share (eta).", low=0)
    set_growth: int | None = option(
        None, "The set's first size, and what it grows by (kappa). Default: a step's.", low=1
    )

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        state = state or {}
        if not picking.are_current(actor, state.get("valued", {})):
            state |= {"valued": picking.named(actor, self.pool_problems), "values": None}
        pool = list(state["valued"])
        if state["values"] is None or actor.step % self.round_steps == 0:
            groups = picking.probe(actor, pool, self.probe_samples)
            values = np.array([np.nan_to_num(group.rewards).mean() for group in groups])
            growth = self.set_growth or actor.rollout.prompts
            state |= {"active": self.next_set(values, state["values"], state.get("active", []), growth, actor.rng())}
            state["values"] = values
        actor.note("active_problems", len(state["active"]))
        active = [actor.problems[pool[index]] for index in state["active"]]
        return super().collect(actor, pick(active, len(problems), actor.rng()), state)

    def next_set(
        self, values: np.ndarray, last: np.ndarray | None, active: list[int], growth: int, rng: np.random.Generator
    ) -> list[int]:
        if last is None:
            return picking.by_softmax(values, growth, 0, rng)
        now, before = abs(values[active].mean()), abs(last[active].mean())
        has_settled = abs(now - before) <= self.patience * now
        return picking.by_softmax(values - last, len(active) + growth * has_settled, 0, rng)

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse({"A problem's value is the verifier's score. Set method.reward=verifier.": self.reward != "verifier"})

    lagging = Method.lagging  # type: ignore[assignment]

    @property
    def picks_problems(self) -> bool:
        return True

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        return [*super().loads(rollout, prompt_tokens), picking.load(rollout, prompt_tokens, self.probe_samples)]
