"""Where no answer of a group is right, the model writes itself a hint from the reference, and samples a new group with
it. While none is right, the hint's level rises. Only the last group is trained, by GRPO and with the hint in context:

    l_t = GRPO's loss on log p(y_t | x, hint, y_<t)

Hints get no gradient, and evaluation sees none. `levels_from=history` is the paper's light variant: one group a
problem, at a level that is kept in checkpoints. After a visit the level rises by one if the accuracy was below
`min_accuracy`, and otherwise falls by one if it was above `max_accuracy`.

**Paper and code.** Those two limits are the released script's. In the paper's algorithm a level never falls, which is
`min_accuracy=0.35 max_accuracy=None`.

**Departures.** A hint is written for one level at a time, when it is needed. The prompts are ours. In the light variant
`reward` covers only the problems at level 0, and the code also raises a level at exactly `min_accuracy`.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import roles
from jaxreflect.methods.parts.retry_metrics import blank_share
from jaxreflect.methods.reflection_method import ReflectionMethod
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, Rollout, Row, Tokens, grouping, hints

_WRITE = """Problem:
{problem}

Solution:
{reference}

Write a hint of level {level} for someone who has not seen the solution. Level 1 names the idea, level 2 gives a \
plan, and higher levels work through its first steps. Never give the final answer. Reply only with the hint."""


@dataclasses.dataclass(frozen=True)
class SAGE(ReflectionMethod):
    """Resamples a group that has all failed with its own hints, of rising strength, and trains with the hint."""

    paper = "arXiv 2602.03143"
    prompts: ClassVar = {"write_hint_prompt": ("reference", "level"), "hint_prompt": ("hint",)}

    levels: int = option(3, "The highest level of hint; 0 gives GRPO.", low=0)
    levels_from: Literal["group", "history"] = option("group", "Raise it within a step, or from visit to visit.")
    min_accuracy: float = option(
        0.1, "For levels_from=history: the accuracy below which it rises.", low=0, high=1, formerly=0.35
    )
    max_accuracy: float | None = option(
        0.35, "For levels_from=history: the accuracy above which it falls, or None.", low=0, high=1, formerly=None
    )
    write_hint_prompt: str = option(_WRITE, "Asks for a hint, in a chat of its own.")
    hint_tokens: int = option(256, "The longest hint.", low=1)
    hint_prompt: str = option("Hint: {hint}", "The note that the group is shown.")
    clip_high: float = 0.28

    def run_stages(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        history = state or {}
        levels = {index: history.get(problem.id, 0) for index, problem in enumerate(problems)}
        groups, rows = self._attempt(actor, problems, levels)
        for level in range(1, self.levels + 1) if self.levels_from == "group" else ():
            stuck = {index: level for index, group in groups.items() if group.accuracy == 0}
            rows += [failure.row(_role(levels[index]), index) for index in stuck for failure in groups[index].members]
            resampled, hint_rows = self._attempt(actor, problems, stuck)
            groups, levels, rows = groups | resampled, levels | stuck, rows + hint_rows
        credited = self.credit([groups[index] for index in levels])
        rows += [row.replace(role=_role(level)) for index, level in levels.items() for row in credited[index]]
        if self.levels_from == "history":
            hard = [index for index, group in groups.items() if group.accuracy < self.min_accuracy]
            history |= {problems[index].id: min(levels[index] + 1, self.levels) for index in hard}
            if self.max_accuracy is not None:
                easy = [i for i, group in groups.items() if group.accuracy > self.max_accuracy and i not in hard]
                history |= {problems[index].id: levels[index] - 1 for index in easy if levels[index]}

        rescued = [groups[index].accuracy > 0 for index, level in levels.items() if level]
        metrics = {"hint/fired": len(rescued) / len(problems), "hint/level": float(np.mean([*levels.values()]))}
        metrics |= blank_share([row.notes["hint"] for row in rows if row.role == "hint"])
        return Collected(rows, history, metrics | ({"hint/rescued": float(np.mean(rescued))} if rescued else {}))

    def _attempt(
        self, actor: Actor, problems: Sequence[Problem], levels: Mapping[int, int]
    ) -> tuple[dict[int, Group], list[Row]]:
        """A group for each problem that `levels` has the index of, and the rows of the hints."""
        plain, hinted = [i for i in levels if not levels[i]], [i for i in levels if levels[i]]
        groups = actor.attempt([problems[i] for i in plain])
        asked = [self._asking(actor, problems[i], levels[i]) for i in hinted]
        written = grouping.flat(actor.sample(asked, max_new_tokens=self.hint_tokens, min_new_tokens=0))
        roles.warn_of_thinking(actor, written, "hint", self.hint_tokens)
        notes, rows = [], []
        for i, sample, hint in zip(hinted, written, map(actor.said, written), strict=True):
            notes.append(self.request(self.hint_prompt, problems[i], hint=hint))
            logged = {"problem": problems[i].id, "level": levels[i], "hint": hint}
            rows.append(sample.row(role="hint", group=i, mask=False, notes=logged))
        groups += actor.attempt([problems[i] for i in hinted], notes=notes, after=written)
        return dict(zip(plain + hinted, groups, strict=True)), rows

    def _asking(self, actor: Actor, problem: Problem, level: int) -> Tokens:
        reference = hints.reference_of(problem, "sage")
        request = self.request(self.write_hint_prompt, problem, reference=reference, level=str(level))
        return actor.prompt([{"role": "user", "content": request}])

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        if self.levels:
            asked = self._asking(actor, problem, self.levels)
            actor.require_room(f"{problem.id}, with its reference", asked, self.hint_tokens)

    def stage_loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        [attempt] = super().stage_loads(rollout, prompt_tokens)
        asked = self.size(self.write_hint_prompt, prompt_tokens, reference=rollout.max_new_tokens)
        noted = prompt_tokens + self.size(self.hint_prompt, prompt_tokens, hint=self.hint_tokens)
        hint = Load("hint", rollout.prompts, 1, asked, self.hint_tokens, trained=False)
        return [attempt, hint, attempt._replace(name="hinted", context_tokens=noted)]


def _role(level: int) -> str:
    return "hinted" if level else "attempt"
