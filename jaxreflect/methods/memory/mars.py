"""One cycle of reflection. For `cycle_steps` steps the helper, which is told the right answer, diagnoses each failure:
the type of question, its topics and the cause. The diagnoses are then grouped by type and first three topics, and
groups of one are dropped. For each of the largest groups the helper writes warnings, steps to follow and a short
pointer. These give three variants of the prompt:

    concise     the warnings of 8 groups
    specific    the warnings and steps of 10
    pointer     the pointers of 6

Each category of problem gets the variant that scores best on its trial problems. Nothing is retrieved, and later steps
only answer. **No weights change.**

**Departures.** The trial problems are from the training set. A variant is not compared with the plain prompt.

**Our reading.** We had the abstract, notes and a script that seems to be the authors'. How the hybrid chooses is
inferred.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from jaxreflect.errors import UserError
from jaxreflect.methods import entries
from jaxreflect.methods.base import Collected
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import diagnoses, helper, instructions, store, transcripts
from jaxreflect.methods.with_memory import WithMemory
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, Rollout, grouping

_VARIANTS = {"concise": (8, ["warnings"]), "specific": (10, ["warnings", "steps"]), "pointer": (6, ["pointer"])}
_MOST_GROUPS = max(count for count, _ in _VARIANTS.values())


@dataclasses.dataclass(frozen=True)
class MARS(diagnoses.DiagnosisOptions, instructions.InstructionOptions, WithMemory):
    """Groups its failures by type and topic, and once adds advice for the largest groups to the prompt."""

    paper = "arXiv 2601.11974"
    prompts: ClassVar = instructions.PROMPTS | diagnoses.PROMPTS

    cycle_steps: int = option(10, "The steps whose failures are diagnosed. The last of them writes the advice.", low=1)
    category_column: str | None = option(
        None, "The column by which a variant is chosen. Default: one for all problems."
    )
    helper_temperature: float | None = 0.4

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        state, memory = self.opened(state)
        instructions.begun(memory, self.instruction)
        groups = self.answer_with(actor, problems, actor.rollout.group_size, memory)
        store.record_use(actor, memory, [([self.version_for(it.problem, memory)], it.members) for it in groups])
        if actor.step < self.cycle_steps:
            # One for each problem, or its own failures would make a group.
            failures = {it.problem.id: it for it in grouping.members(groups) if it.failed}
            memory += diagnoses.diagnose(actor, [*failures.values()], self)
        if actor.step == self.cycle_steps - 1:
            self.adopt(actor, memory, diagnoses.advise(actor, diagnoses.grouped(memory)[:_MOST_GROUPS], self))
        return self.collected(transcripts.logged(groups), state, grouping.members(groups))

    def adopt(self, actor: Actor, memory: list[Entry], advice: Sequence[dict[str, str]]) -> None:
        """Stores each variant with its score on all trial problems, and a copy of each category's best."""
        if not advice:
            return
        parent, problems = instructions.best(instructions.live(memory)), instructions.fixed_problems(actor, self)
        actor.count("problems/further", len(problems))
        tried = []
        for name, (count, fields) in _VARIANTS.items():
            texts = ("\n".join(dict.fromkeys(it[field] for field in fields)) for it in advice[:count])
            text = helper.joined(actor, [parent["text"], *texts], self.note_tokens - 1)
            variant = instructions.successor(actor, memory, parent, text, details={"variant": name})
            groups = instructions.trial(actor, problems, variant, self)
            memory.append(entries.changed(variant, score=instructions.mean_reward(groups)))
            tried.append((memory[-1], groups))
        for category in sorted({*map(self.category, problems)} - {""}):
            within = ([group for group in groups if self.category(group.problem) == category] for _, groups in tried)
            scores = [*map(instructions.mean_reward, within)]
            winner, _ = tried[scores.index(max(scores))]
            rated = {"score": max(scores), "details": {**winner["details"], "category": category}}
            memory.append(instructions.successor(actor, memory, parent, winner["text"], **rated))
        instructions.retire(memory, parent, "replaced")

    def category(self, problem: Problem) -> str:
        return str(problem.aliased_columns.get(self.category_column or "", ""))

    def version_for(self, problem: Problem, memory: Sequence[Entry]) -> Entry:
        live = instructions.live(memory) or instructions.begun([], self.instruction)
        its, general = (
            [it for it in live if it["details"].get("category", "") == name] for name in (self.category(problem), "")
        )
        return instructions.best(its or general)

    def answer_with(self, actor: Actor, problems: Sequence[Problem], n: int, memory: Sequence[Entry]) -> list[Group]:
        versions, groups = [self.version_for(problem, memory) for problem in problems], dict[int, Group]()
        for version in {version["id"]: version for version in versions}.values():
            places = [place for place, it in enumerate(versions) if it["id"] == version["id"]]
            answered = instructions.attempt(actor, [problems[place] for place in places], n, version, self)
            groups |= zip(places, answered, strict=True)
        return [groups[place] for place in range(len(problems))]

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def __post_init__(self) -> None:
        super().__post_init__()
        diagnoses.check_options(self)

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        if self.category_column and not self.category(problem):
            raise UserError(
                f"{problem.id} has nothing in the column {self.category_column!r} (method.category_column)."
            )

    def ends_of_rounds(self, actor: Actor) -> Iterable[int]:
        return itertools.count(self.cycle_steps)

    @property
    def picks_problems(self) -> bool:
        return True

    def largest_call(self, rollout: Rollout) -> int:
        return max(super().largest_call(rollout), self.trial_problems, _MOST_GROUPS)
