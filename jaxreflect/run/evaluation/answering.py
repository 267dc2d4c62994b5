"""How a model answers a held-out problem: alone, or through a method with its memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxreflect.methods import entries
from jaxreflect.methods.base import Method
from jaxreflect.methods.entries import Entry
from jaxreflect.rollout import Actor, Group, Problem


class Answering(NamedTuple):
    method: Method | None = None
    memory: Sequence[Entry] = ()  # Read-only.

    @classmethod
    def after(cls, method: Method, state: Any) -> "Answering":
        """The method never gets its state, so no held-out problem can leave a trace there."""
        return cls(method, entries.read_only(method.memory_of(state) or ())) if method.uses_memory else cls()

    def __call__(self, actor: Actor, problems: Sequence[Problem], n: int) -> list[Group]:
        return self.method.answer_with(actor, problems, n, self.memory) if self.method else actor.attempt(problems, n)


ALONE = Answering()
