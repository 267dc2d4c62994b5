"""The base of the papers that are a setting of one search: propose from failures, score, and select."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

from jaxreflect.errors import refuse
from jaxreflect.methods.base import Collected
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import evidence, instructions, store, text_search, transcripts, turn_hooks
from jaxreflect.methods.with_memory import WithMemory
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout, grouping, hints


@dataclasses.dataclass(frozen=True)
class Evolving(text_search.SearchOptions, WithMemory):
    """Shows every problem one instruction, and has the helper rewrite that from what went wrong."""

    prompts: ClassVar = instructions.PROMPTS | evidence.PROMPTS | text_search.PROMPTS | turn_hooks.PROMPTS

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        state, memory = self.opened(state)
        every = list[Group]()
        for parent in text_search.parents(instructions.begun(memory, self.instruction), self):
            every += (groups := instructions.attempt(actor, problems, actor.rollout.group_size, parent, self))
            store.record_use(actor, memory, [([parent], attempts := grouping.members(groups))])
            if gathered := evidence.gather(actor, attempts, parent["text"], self):
                self.improve(actor, memory, parent, gathered, problems)
        if self.selection == "beam":
            text_search.keep_best(memory, self.survivors)
        instructions.forget_oldest(memory)
        return self.collected(transcripts.logged(every), state, grouping.members(every))

    def improve(
        self,
        actor: Actor,
        memory: list[Entry],
        parent: Entry,
        gathered: Sequence[tuple[Graded, str]],
        batch: Sequence[Problem],
    ) -> None:
        """Tries rewrites of `parent`. Outside a beam, the first that is accepted ends this."""
        trial = text_search.trial_problems(actor, batch, self)
        bar = None if self.selection == "better" else parent["score"]
        for _ in range(self.candidates):
            told = evidence.drawn(actor, gathered, self)
            if not (child := text_search.candidate(actor, memory, parent, told, self)):
                continue
            is_accepted = not self.replays_loss or text_search.mends(actor, child, told[0][0], self)
            if is_accepted and self.selection != "always":
                if bar is None:
                    bar = text_search.scored(actor, memory, parent, trial, self)
                    actor.count("problems/further", len({it.id for it in trial} - {it.id for it in batch}))
                is_accepted = text_search.scored(actor, memory, child, trial, self) > bar or self.selection == "beam"
            actor.note("search/accepted", is_accepted)
            if not is_accepted:
                instructions.retire(memory, child, "refused")
            elif self.selection != "beam":
                if self.selection != "depth_first":  # That may come back to it.
                    instructions.retire(memory, parent, "replaced")
                return
        if self.selection == "depth_first":
            instructions.update(memory, parent, exhausted=True)

    def answer_with(self, actor: Actor, problems: Sequence[Problem], n: int, memory: Sequence[Entry]) -> list[Group]:
        versions = instructions.live(memory) or instructions.begun([], self.instruction)
        return instructions.attempt(actor, problems, n, instructions.best(versions), self)

    def __post_init__(self) -> None:
        super().__post_init__()
        hints.check_pattern("method.action_pattern", self.action_pattern)
        faults = {
            "A plan is played without feedback, so set method.plan_prompt or method.belief_prompt to None.": (
                self.plan_prompt and self.belief_prompt
            ),
            f"method.selection={self.selection} needs method.trial_problems above 0.": (
                self.selection in ("beam", "depth_first") and not self.trial_problems
            ),
        }
        refuse(faults)

    @property
    def picks_problems(self) -> bool:
        return self.selection != "always" or bool(self.example_prompt)

    def largest_call(self, rollout: Rollout) -> int:
        return max(super().largest_call(rollout), rollout.prompts + self.trial_problems)
