"""The base of the papers that are a setting of one store: its writer, admission, ranking and eviction."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from jaxreflect.errors import refuse
from jaxreflect.methods.base import Collected
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import alignment, helper, recall, store, transcripts
from jaxreflect.methods.with_memory import WithMemory
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, grouping

_LESSON = """{verdict} {feedback}

Write one heuristic that would help with other tasks. First say in a sentence what caused this outcome. Then give a \
rule of the form "When ..., do ...". Leave out this task's answer. Put both between <note> and </note>."""


@dataclasses.dataclass(frozen=True)
class Storing(recall.RankingOptions, store.StoreOptions, alignment.AlignmentOptions, WithMemory):
    """Shows each problem some entries, and writes new ones from its attempts."""

    prompts: ClassVar = {**recall.PROMPTS, "lesson_prompt": ("observation?",)}

    writer: Literal["lesson", "edits"] = option(
        "lesson", "The helper writes a lesson after each attempt, or a failed episode is aligned with an expert's."
    )
    lesson_prompt: str = option(_LESSON, "For writer=lesson: follows the attempt.")

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        state, memory = self.opened(state)
        shown = recall.for_problems(actor, memory, problems, self)
        groups = actor.attempt(problems, notes=recall.notes(actor, problems, shown, self))
        store.record_use(actor, memory, zip(shown, (group.members for group in groups), strict=True))

        attempts = grouping.members(groups)
        if self.writer == "edits":
            written = alignment.written(actor, groups, self)
        else:
            scored = [attempt for attempt in attempts if attempt.verdict.score is not None]
            written = [*zip(scored, helper.about(actor, scored, self.lesson_prompt, self), strict=True)]
        store.write(actor, memory, [store.after(actor, attempt, text) for attempt, text in written], self)
        return self.collected(transcripts.logged(groups), state, attempts)

    def answer_with(self, actor: Actor, problems: Sequence[Problem], n: int, memory: Sequence[Entry]) -> list[Group]:
        shown = recall.for_problems(actor, memory, problems, self)
        return actor.attempt(problems, n, notes=recall.notes(actor, problems, shown, self))

    def __post_init__(self) -> None:
        super().__post_init__()
        alignment.check_options(self)

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        if self.writer == "edits":
            faults = {
                "method.writer=edits aligns the actions of episodes. Set env.name.": not (
                    actor.world or self.needs_environment
                ),
                "Without method.expert_column, the expert is another attempt. Raise rollout.group_size.": (
                    not self.expert_column and actor.rollout.group_size < 2
                ),
            }
            refuse(faults)
            if self.expert_column:
                alignment.expert_actions(problem, self)
