"""Methods that test how hosts keep in step."""

import dataclasses
import random

from jaxreflect import hosts
from jaxreflect.methods import GRPO
from jaxreflect.tasks.problem import Response


@dataclasses.dataclass(frozen=True)
class Effects(GRPO):
    """Calls the verifier itself, and draws from the system's randomness."""

    def collect(self, actor, problems, state):
        collected, factor = super().collect(actor, problems, state), actor.once(random.SystemRandom().random)
        sample = actor.drawn[0]
        [verdict] = actor.verifier([Response(problems[0], sample.text, sample.tokens)])
        rows = [row.replace(advantages=row.advantages * factor + verdict.score) for row in collected.rows]
        return dataclasses.replace(collected, rows=rows)


@dataclasses.dataclass(frozen=True)
class OneRow(GRPO):
    """Masks all rows but one, which leaves every data shard but one with nothing. The second step has no row."""

    def collect(self, actor, problems, state):
        collected = super().collect(actor, problems, state)
        best = max(collected.rows, key=lambda row: row.advantages)
        rows = [row.replace(mask=row is best and actor.step != 1) for row in collected.rows]
        return dataclasses.replace(collected, rows=rows)


@dataclasses.dataclass(frozen=True)
class OtherRows(GRPO):
    def collect(self, actor, problems, state):
        collected = super().collect(actor, problems, state)
        return dataclasses.replace(collected, rows=[row.replace(advantages=hosts.index()) for row in collected.rows])


@dataclasses.dataclass(frozen=True)
class OtherPrompts(GRPO):
    def collect(self, actor, problems, state):
        return super().collect(actor, problems[hosts.index() :], state)


@dataclasses.dataclass(frozen=True)
class FailsOnOne(GRPO):
    def collect(self, actor, problems, state):
        if hosts.index():
            raise MemoryError("none left")
        return super().collect(actor, problems, state)
