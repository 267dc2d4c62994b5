"""The base of the reflection papers. It puts three of GRPO's choices around a paper's stages, all off by default."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from jaxreflect.engine.rows import flat_share
from jaxreflect.engine.terms import token_weights
from jaxreflect.errors import refuse
from jaxreflect.losses import overlong_penalty
from jaxreflect.losses._arrays import Numeric
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import advantages, buffer, dynamic_sampling, penalties
from jaxreflect.methods.parts.terms import EntropicPolicy, EntropyBonus, ReferenceKL
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, Rollout, Row, Sample

_STAGES = "stages"  # With a buffer, the state's key for the paper's own state.


@dataclasses.dataclass(frozen=True)
class CombinationOptions(buffer.BufferOptions, dynamic_sampling.RefillOptions, penalties.OverlongOptions):
    """Dynamic sampling, a replay buffer and the overlong penalty, around a paper's stages."""

    replay: Literal["none", "buffer"] = option("none", "Store the rows of all stages, and train on draws from them.")


@dataclasses.dataclass(frozen=True)
class ReflectionMethod(CombinationOptions, Staged):
    """A paper writes `run_stages` in place of `collect`, and `stage_loads` in place of `loads`."""

    @abc.abstractmethod
    def run_stages(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        """The paper's algorithm on one batch. Each row's `group` is the index of its problem."""

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        if self.replay == "none":
            return self._fill(actor, problems, state)
        state = state or {}
        fresh = self._fill(actor, problems, state.get(_STAGES))
        trained = sum(bool(row.covered.any()) for row in fresh.rows)
        # A drawn row keeps its role, so it reaches the same terms as when it was fresh.
        drawn = buffer.exchange(actor, fresh.rows, buffer.draws(trained, self) if trained else 0, state, self)
        return Collected([*map(Row.untrained, fresh.rows), *drawn], state | {_STAGES: fresh.state}, fresh.metrics)

    def _fill(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        """Runs the stages on the step's problems, and with `refills` on more in place of those that teach nothing."""
        if not self.refills:
            return self._run(actor, problems, state)
        terms = [term for term in self.terms(actor.rollout) if not isinstance(term, ReferenceKL | EntropyBonus)]
        terms = [dataclasses.replace(it, bonus=0.0) if isinstance(it, EntropicPolicy) else it for it in terms]

        def draw(batch: Sequence[Problem]) -> list[list[Row]]:
            nonlocal state
            collected = self._run(actor, batch, state)
            state = collected.state
            for name, value in collected.metrics.items():
                actor.note(name, *([] if value is None else [value]))  # The step logs the mean over its batches.
            return [[row for row in collected.rows if row.group == index] for index in range(len(batch))]

        def teaches(rows: Sequence[Row]) -> bool:
            return any(weights.any() for term in terms for weights in token_weights(term, rows, actor.step))

        kept, dropped = dynamic_sampling.fill(actor, problems, draw, teaches, self)
        groups = [*kept, *([row.untrained() for row in rows] for rows in dropped)]
        return Collected([row.replace(group=index) for index, rows in enumerate(groups) for row in rows], state)

    def _run(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        """The stages, with the metrics that have to be taken before any row is dropped or stored."""
        collected = self.run_stages(actor, problems, state)
        if self.overlong_share:
            paid = [row for row in collected.rows if row.reward is not None and row.covered.any()]
            actor.note("charges/overlong", *self.overlong([actor.drawn[row.notes["sample"]] for row in paid]))
        if "flat_groups" not in collected.metrics and (share := flat_share(collected.rows)) is not None:
            actor.note("flat_groups", share)
        return collected

    def credit(
        self, groups: Sequence[Group], role: str = "attempt", rewards: Sequence[Numeric] | None = None
    ) -> list[list[Row]]:
        """GRPO's rows, after each reward has lost its sample's overlong penalty."""
        charged = [dataclasses.replace(group, costs=group.costs + self.overlong(group.samples)) for group in groups]
        return super().credit(charged, role, rewards)

    def overlong(self, samples: Sequence[Sample]) -> np.ndarray:
        """`[N]`: each sample's penalty for coming near the token limit that it was sampled with."""
        if not self.overlong_share:
            return np.zeros(len(samples))
        used = [len(sample.tokens) / (sample.limit or np.inf) for sample in samples]
        return np.asarray(overlong_penalty(used, limit=1, margin=self.overlong_share))

    def __post_init__(self) -> None:
        super().__post_init__()
        message = "With method.advantage_shift every problem has a gradient, so method.refills would drop none."
        refuse({f"{message} Set one of them to 0.": self.refills and self.advantage_shift})

    def check_episodes(self, rollout: Rollout) -> None:
        """For `check_environment`, in a paper that can train on episodes."""
        advantages.check_episodes(rollout, self)
        message = f"method.overlong_share={self.overlong_share} is for single replies, and not for episodes."
        refuse({message: self.overlong_share})

    def stage_loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        """What `run_stages` asks of the devices. By default that is one group of attempts at each problem."""
        return super().loads(rollout, prompt_tokens)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        loads = self.stage_loads(rollout, prompt_tokens)  # A refill is a whole batch, so it adds none.
        if self.replay == "none":
            return loads
        draws = [(load, buffer.draws(load.contexts * load.samples, self)) for load in loads if load.trained]
        drawn = [load._replace(contexts=count, samples=1, sampled=False) for load, count in draws]
        return [*(load._replace(trained=False) for load in loads if load.sampled), *drawn]

    @property
    def picks_problems(self) -> bool:
        return self.refills > 0

    @property
    def needs_updates(self) -> bool:
        return super().needs_updates and self.replay != "buffer"
