"""Clones an expert, and then keeps RL near that clone. The first `cloning_steps` steps imitate each problem's reference
or, in an environment, the expert's episode. The weights are then frozen as `p_BC`, and the remaining steps maximise

    E[r] - kl_weight * KL(p || p_BC)

For one step of choice, the optimum is proportional to `p_BC * exp(r / kl_weight)`. Dividing by the group's deviation
would move it, so that is off. More demonstrations allow a larger weight: sweep the two together.

**Our reading.** The paper is theory, for finite and linear problems, and we saw no formulas. The direction of the KL,
GRPO as the optimiser and the defaults are ours. In an environment, set `kl_enters=loss`.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from jaxreflect.engine.terms import Term
from jaxreflect.losses.advantages import Scale
from jaxreflect.methods.base import Collected, Load, Method, Snapshot
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts import demonstrations, phases, written
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem, Rollout


@dataclasses.dataclass(frozen=True)
class DemoRegularised(GRPO):
    """Imitates demonstrations first, and then runs GRPO with a KL penalty to that clone."""

    paper = "arXiv 2310.17303"

    cloning_steps: int = option(20, "The first steps, which imitate. Each takes rollout.prompts demonstrations.", low=1)
    kl_weight: float = 0.05
    kl_enters: Literal["loss", "reward"] = "reward"
    advantage_scale: Scale = "none"

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        if phases.current(actor, {"cloning": self.cloning_steps, "reinforcing": 1}) == "reinforcing":
            return super().collect(actor, problems, state)
        if actor.world:
            rows = demonstrations.rows(demonstrations.play(actor, problems), written.WRITTEN)
        else:
            rows = demonstrations.references(actor, problems, "demo_regularised")
        return Collected([*map(written.imitated, rows)], state)

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return [*super().terms(rollout), written.term()]

    def snapshots(self) -> Mapping[str, Snapshot]:
        kept = super().snapshots()
        return {**kept, "reference": Snapshot(taken_at=self.cloning_steps)} if "reference" in kept else kept

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        if actor.world:
            demonstrations.check_problem(actor, problem)
        else:
            demonstrations.references(actor, [problem], "demo_regularised")

    lagging = Method.lagging  # type: ignore[assignment]

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        cloning = written.load(rollout.prompts, prompt_tokens, rollout.max_new_tokens)
        return [*super().loads(rollout, prompt_tokens), cloning]
