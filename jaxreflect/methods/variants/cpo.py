"""Trains on tasks in turn, and holds on to the weights that mattered. Each source in `data.train` is a task, and gets
`task_steps` steps of GSPO. After a task, the `marked_share` of each tensor's entries that moved most are marked for
good, and the anchor becomes the current weights. Nothing is replayed.

    L = L_GSPO + anchor_weight * sum over tensors of (mean over marked entries of |theta - anchor|)

The first task has no penalty. The anchor and the marks each take the memory of the trained weights.

**Departures.** After the last task the first comes again. With LoRA, the adapters' entries are marked.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import refuse
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.methods.base import Collected, Method, Snapshot, TrainedModel
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts import phases
from jaxreflect.methods.parts.terms import Ratio
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem
from jaxreflect.tasks.data.mixtures import parts_of, pick


@dataclasses.dataclass(frozen=True)
class CPO(GRPO):
    """Trains on several tasks in turn, with a penalty on moving the weights that earlier tasks moved most."""

    paper = "arXiv 2607.04364"

    task_steps: int = option(200, "The steps on each source of data.train.", low=1)
    marked_share: float = option(0.1, "The share of each tensor's entries that a task marks.", low=0, high=1)
    anchor_weight: float = option(100.0, "Weight (lambda) of the penalty.", low=0)
    ratio: Ratio = "geometric"
    aggregation: Aggregation = "sequence_mean"
    clip_low: float = 3e-4
    clip_high: float = 4e-4

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        tasks = parts_of(actor.problems)
        task = int(phases.current(actor, {str(index): self.task_steps for index in range(len(tasks))}, repeats=True))
        return super().collect(actor, pick(tasks[task], len(problems), actor.rng()), state)

    def marks(self, weights: Mapping[str, Any]) -> Any:
        """1 at the entries that any task has marked, and otherwise 0."""
        if "anchor" not in weights:
            return jax.tree.map(jnp.zeros_like, weights[POLICY])

        def marked(path: Any, earlier: jax.Array, now: jax.Array, anchor: jax.Array) -> jax.Array:
            moved = _by_tensor(path, jnp.abs(now - anchor))
            count = int(self.marked_share * moved.shape[1])
            is_top = (moved >= jnp.sort(moved)[:, -count, None]) & (moved > 0) & (count > 0)
            return jnp.maximum(earlier, is_top.reshape(now.shape))

        return jax.tree.map_with_path(marked, weights["marks"], weights[POLICY], weights["anchor"])

    def penalty(self, params: Any, weights: Mapping[str, Any]) -> tuple[jax.Array, dict[str, jax.Array]]:
        def mean_offset(path: Any, marks: jax.Array, now: jax.Array, anchor: jax.Array) -> jax.Array:
            offsets = marks * (now - anchor) * jax.lax.stop_gradient(jnp.sign(now - anchor))  # No slope at the anchor.
            return (_by_tensor(path, offsets).sum(1) / jnp.maximum(_by_tensor(path, marks).sum(1), 1)).sum()

        means = jax.tree.map_with_path(mean_offset, weights["marks"], params, weights["anchor"])
        drift = jnp.sum(jnp.array(jax.tree.leaves(means)))
        return self.anchor_weight * drift, {"marked_drift": drift}

    def snapshots(self) -> Mapping[str, Snapshot]:
        marks = Snapshot(every=self.task_steps, renew=self.marks)
        return {**super().snapshots(), "anchor": Snapshot(every=self.task_steps), "marks": marks}

    def trained_models(self) -> Mapping[str, TrainedModel]:
        return {POLICY: TrainedModel(penalty=self.penalty)}

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse({"method.refills would draw problems of other tasks. Set it to 0.": self.refills})

    lagging = Method.lagging  # type: ignore[assignment]

    @property
    def picks_problems(self) -> bool:
        return True


def _by_tensor(path: Any, array: jax.Array) -> jax.Array:
    """`[tensors, entries]`. The layers' tensors are stacked in one array."""
    return array.reshape(len(array) if path[0].key == "layers" else 1, -1)
