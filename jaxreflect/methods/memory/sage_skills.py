"""Each of a group's chains is two similar tasks in a row, with a library of its own that starts empty. The skills that
the first task leaves are shown to the second. With `u` = 1 if the second task uses one of them:

    R1 = r1 + [r1 and r2 are right] u        R2 = r2 + [r2 is right] u

Each place in the chain has its own mean as the baseline. In the environment `skills`, a skill is a function that was
defined in code that ran, and the second task can call it. There an episode with no code costs 1. With
`skill_form=notes`, for any other environment, the skills are the sentences of a note that the helper writes, and one is
used if all its words occur in one turn's anchor and action.

**Departures.** The second task is the most similar among the first `partners` training problems, and not one of the
same scenario. Test tasks do not share a library, since an evaluation never writes: they are shown the skills of the
most similar training tasks that were solved. There is no SFT before, which the paper finds essential, so run `sft`
first.

**Our reading.** We had two notes, and no code. The separate baselines are inferred, and `skill_form=notes` is ours.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from jaxreflect.errors import refuse
from jaxreflect.losses.advantages import Scale
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import advantages, recall, similarity, skill_library, store
from jaxreflect.methods.with_memory import TrainedWithMemory
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Group, Problem, Rollout, grouping
from jaxreflect.tasks.environments.skills import Skills


@dataclasses.dataclass(frozen=True)
class SageSkills(
    skill_library.SkillOptions,
    recall.RankingOptions,
    store.StoreOptions,
    advantages.AdvantageOptions,
    TrainedWithMemory,
):
    """Trains on chains of two similar tasks, and rewards skills from the first that the second uses with success."""

    paper = "arXiv 2512.17102"
    needs_environment: ClassVar[bool] = True
    prompts: ClassVar = recall.PROMPTS | skill_library.PROMPTS

    partners: int = option(2048, "The first training problems, among which a task's partner is found.", low=2)
    memory_prompt: str = (
        "Skills from a similar task. Any functions are defined already, and you may call them:\n{memory}"
    )
    admission: Literal["all", "novel", "screened"] = "novel"
    same_above: float = 1.0  # Functions that differ by one sign are different.
    advantage_scale: Scale = "none"

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        state, memory = self.opened(state)
        firsts, partners = actor.attempt(problems), self.partners_of(actor, problems)
        first, like = grouping.members(firsts), [group.samples for group in firsts]
        libraries = skill_library.left_by(actor, first, self)
        tasks = [partner for partner, group in zip(partners, firsts, strict=True) for _ in group.samples]
        chained = skill_library.attempt(actor, tasks, 1, libraries, self.memory_prompt, self)
        seconds = grouping.regroup(partners, second := grouping.members(chained), like)

        used = np.array([skill_library.is_used(actor, *pair, self) for pair in zip(second, libraries, strict=True)])
        right_1, right_2 = (np.array([it.verdict.correct for it in attempts]) for attempts in (first, second))
        rows = []
        places = ("attempt", firsts, right_1 & right_2 & used), ("chained", seconds, right_2 & used)
        for role, groups, bonus in places:
            costs = [skill_library.has_no_code(actor, attempt, self) for attempt in grouping.members(groups)]
            extras = grouping.split(bonus - np.array(costs, float), like)
            rewards = [group.rewards + extra for group, extra in zip(groups, extras, strict=True)]
            rows += grouping.flat(advantages.group_rows(groups, role, rewards, self))

        actor.note("skills/used", *used)
        actor.note("skills/second_accuracy", *right_2)
        actor.count("problems/further", len(partners))
        proven = ((it, library) for it, library in zip(first, libraries, strict=True) if it.verdict.correct)
        store.write(actor, memory, [store.after(actor, it, skill) for it, library in proven for skill in library], self)
        return self.collected(rows, state, first)

    def partners_of(self, actor: Actor, problems: Sequence[Problem]) -> list[Problem]:
        """Of equally similar ones, any may be drawn."""
        pool = [actor.problems[place] for place in range(min(self.partners, len(actor.problems)))]
        queries, tasks = [*map(store.task_of, problems)], [*map(store.task_of, pool)]
        scores, rng = actor.once(lambda: similarity.similarities(queries, tasks, self)), actor.rng()
        scores[[[other.id == problem.id for other in pool] for problem in problems]] = -np.inf
        return [pool[rng.choice(np.flatnonzero(row == row.max()))] for row in scores]

    def answer_with(self, actor: Actor, problems: Sequence[Problem], n: int, memory: Sequence[Entry]) -> list[Group]:
        libraries = [[entry["text"] for entry in found] for found in recall.for_problems(actor, memory, problems, self)]
        return skill_library.attempt(actor, problems, n, libraries, self.memory_prompt, self)

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        advantages.check_episodes(rollout, self)
        lacks_code = self.skill_form == "functions" and not issubclass(kind, Skills)
        refuse(
            {"Functions outlive an episode only with env.name=skills. Set it, or method.skill_form=notes.": lacks_code}
        )

    @property
    def picks_problems(self) -> bool:
        return True

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        attempts, *others = super().loads(rollout, prompt_tokens)
        return [attempts, attempts._replace(name="chained", contexts=self.largest_call(rollout), samples=1), *others]
