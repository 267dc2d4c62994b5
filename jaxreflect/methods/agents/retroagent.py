"""After each episode the model reviews it, beside one of its group with the opposite outcome: which subtasks it
completed, whether it succeeded, and a lesson. Half of each group is shown one stored lesson. With `phi` the share of
completed subtasks (1 after a win, 0 if the review cannot be read), and `B` the best success rate that a group has had
on this problem:

    R = r + intrinsic_weight * max(0, phi - B)

`R` gets GRPO's advantage and loss. A lesson is stored if its review's verdict was true. Its utility starts at 0.5, and
moves towards each outcome that it is used for. Among the lessons of similar tasks, the one shown has the highest

    relevance * similarity + (1 - relevance) * (utility + curiosity * sqrt(ln(sum of counts) / count))

**Paper and code.** The scripts seem to drop the bonus before the update; we follow the paper. `reflection_weight=1` is
its variant that also trains the reviews, here on their bonus, standardised over the batch.

**Departures.** Similarity is BM25's, to which all boards of a game look alike; the paper's is `similarity=embedding`.
An episode is one sequence. The store keeps the latest `lessons_kept`. An evaluation is shown three lessons, chosen
without the bonus. Where a group has no opposite outcome, the authors take one from an earlier visit to the task, and we
show none. Nor do we show one that would overflow the model's window. The prompts are ours.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.losses import centred_by
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import advantages, contrast, lesson_store, retries, similarity
from jaxreflect.methods.parts.lesson_store import Memory
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Graded, Group, Problem, Rollout, Row, grouping, hints
from jaxreflect.rollout.episodes import outcome_metrics

_REVIEW = """{feedback}

Review the episode. Reply with <subtasks>each subtask, followed by yes if you completed it or by no</subtasks>\
<success>yes or no</success><lesson>what to remember</lesson>."""
_PATTERN = (
    r"<subtasks>(?P<subtasks>.*?)</subtasks>\s*<success>\s*(?:(?P<success>yes)|no)\s*</success>\s*"
    r"<lesson>(?P<lesson>.+?)</lesson>"
)


@dataclasses.dataclass(frozen=True)
class RetroAgent(lesson_store.MemoryOptions, contrast.ContrastOptions, Staged):
    """Adds a reward for self-assessed progress, and shows half of each group a lesson from earlier episodes."""

    paper = "arXiv 2603.08561"
    needs_environment: ClassVar[bool] = True
    prompts: ClassVar = {"review_prompt": (), "memory_prompt": ("memory",)}

    review_prompt: str = option(_REVIEW, "The prompt that asks for the review.")
    review_pattern: str = option(_PATTERN, "Reads a review into subtasks (with a yes or no each), success and lesson.")
    reflection_tokens: int = option(256, "The most tokens in a review.", low=1)
    intrinsic_weight: float = option(1.0, "Weight of the bonus for progress.", low=0)
    reflection_weight: float = option(0.0, "Weight of the reviews' own advantage; 0 leaves them untrained.", low=0)
    kl_weight: float = 0.01

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        memory, best = state or (Memory(), dict[str, float]())
        lessons = [lesson_store.recall(actor, problem, memory, self) for problem in problems]
        plain, groups = lesson_store.play(actor, problems, lessons, memory, self)
        episodes, tokens = grouping.members(groups), self.reflection_tokens
        requests = [
            contrast.with_opposite(actor, self.request(self.review_prompt, episode), episode, group, tokens, self)
            for group in groups
            for episode in group.members
        ]
        reviews, bonuses = retries.reflect(actor, episodes, requests, tokens), []
        for episode, review in zip(episodes, reviews, strict=True):
            progress = self.read_review(actor, episode, actor.said(review), memory)  # phi
            bonuses.append(max(0.0, progress - best.get(episode.problem.id, 0.0)))
        rates = {group.problem.id: group.accuracy for group in groups if not np.isnan(group.accuracy)}
        best |= {problem: max(best.get(problem, 0.0), rate) for problem, rate in rates.items()}  # B

        by_group = zip(groups, grouping.split(bonuses, [group.samples for group in groups]), strict=True)
        rewards = [group.rewards + self.intrinsic_weight * np.array(bonus) for group, bonus in by_group]
        rows = list[Row]()
        for credited, unhinted in zip(self.credit(groups, rewards=rewards), plain, strict=True):
            count = len(unhinted.samples)
            rows += credited[:count] + [row.replace(role="hinted") for row in credited[count:]]
        review_advantages = self.reflection_weight * centred_by(bonuses, [None] * len(bonuses), scale=True)
        for review, row, advantage in zip(reviews, tuple(rows), review_advantages, strict=True):
            is_trained = bool(self.reflection_weight) and row.reward is not None
            rows.append(review.row(role="reflection", group=row.group, advantages=float(advantage), mask=is_trained))

        metrics = outcome_metrics(grouping.members(plain))  # A boast in a review must not raise the curve.
        shown = [place is not None for place in lessons]
        metrics |= {"lesson/shown": float(np.mean(shown)), "lesson/bonus": float(np.mean(bonuses))}
        return Collected(rows, (memory[-self.lessons_kept :], best), metrics | {"lesson/stored": len(memory)})

    def read_review(self, actor: Actor, episode: Graded, review: str, memory: Memory) -> float:
        """The progress that a review claims. Its lesson enters `memory` if its verdict is true."""
        found, won = re.search(self.review_pattern, review, re.DOTALL | re.IGNORECASE), episode.verdict.correct
        actor.note("reflection/failed", found is None)
        if found and bool(found["success"]) == won and episode.verdict.score is not None:
            memory.append(lesson_store.lesson(actor, episode, found["lesson"].strip(), self))
        marks = re.findall(r"\b(?:yes|no)\b", found["subtasks"].lower()) if found else []
        return 1.0 if won else marks.count("yes") / max(len(marks), 1)

    def answer_with(self, actor: Actor, problems: Sequence[Problem], n: int, memory: Sequence[Entry]) -> list[Group]:
        return actor.attempt(problems, n, notes=lesson_store.notes(actor, problems, memory, self))

    def memory_of(self, state: Any) -> Sequence[Entry]:
        return [*map(lesson_store.as_entry, state[0] if state else ())]

    @property
    def uses_memory(self) -> bool:
        return self.lessons_shown > 0

    def __post_init__(self) -> None:
        super().__post_init__()
        similarity.check_options(self)
        contrast.check_options(self)
        for group in ("subtasks", "success", "lesson"):
            hints.check_pattern("method.review_pattern", self.review_pattern, group)

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        advantages.check_episodes(rollout, self)

    def check_room(self, actor: Actor, problem: Problem) -> None:
        """The opposite episode needs none, since it is left out where it does not fit."""
        Staged.check_room(dataclasses.replace(self, contrast_prompt=None), actor, problem)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        [attempt], tokens = super().loads(rollout, prompt_tokens), self.reflection_tokens
        noted = prompt_tokens + self.size(self.memory_prompt, prompt_tokens, memory=tokens)
        asked = noted + rollout.max_new_tokens + self.size(self.review_prompt, prompt_tokens)
        asked += contrast.size(rollout, prompt_tokens, self)
        count, is_trained = rollout.prompts * rollout.group_size, bool(self.reflection_weight)
        review = Load("reflection", count, 1, asked, tokens, trained=is_trained)
        return [attempt, attempt._replace(name="hinted", context_tokens=noted), review]
