"""GiGPO, with a note before every turn: two strategies and one warning for the current observation's cluster. An
observation joins a cluster if its difflib ratio with that cluster's first is at least `cluster_ratio`. A cluster's
entries are those from the episodes that passed through it. If it has none, the whole library is searched.

After each step, the best wins yield strategies and the worst losses yield warnings. An entry that resembles a stored
one only raises that one's score. A full shelf admits an entry only if it beats the lowest score, which is then evicted.
The loss is GiGPO's, and the library gets no gradient. The paper has a row for each turn, which is `rollout.history=2`
or the like.

**Paper and code.** The released defaults extract entries by rules, and retrieve them by score alone. We follow the
abstract: a model writes them, and the observation matters.

**Departures.** There is one shelf of strategies and one of warnings, where the code has three of each. Observations are
compared by their anchors. An entry's first score is the distance of its episode's reward from the step's mean.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from jaxreflect.losses import discounted_returns
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import helper, recall, store, transcripts, turn_hooks, turns
from jaxreflect.methods.with_memory import TrainedWithMemory
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout, Situation, View, grouping
from jaxreflect.rollout.episodes import episode_of

_STRATEGY = "{feedback}\n\nThat succeeded. Write up to two strategies for other tasks, one a line, and nothing else."
_WARNING = "{feedback}\n\nThat failed. Write one line that warns of its mistake, and nothing else."
_STRATEGIES, _WARNINGS = "", "warning"  # The shelves.


@dataclasses.dataclass(frozen=True)
class SleaRL(recall.RecallOptions, store.StoreOptions, turns.TurnAdvantageOptions, TrainedWithMemory):
    """Shows each turn the strategies and warnings of similar observations, and trains as GiGPO does."""

    paper = "arXiv 2603.18079"
    needs_environment: ClassVar[bool] = True
    prompts: ClassVar = dict.fromkeys(["strategy_prompt", "warning_prompt"], ("observation?",))
    prompts |= {"memory_prompt": ("memory",)}

    warnings_shown: int = option(1, "The most warnings in a turn's prompt, beside `shown` strategies.", low=0)
    cluster_ratio: float = option(0.85, "The difflib ratio from which an observation joins a cluster.", low=0, high=1)
    sources: int = option(5, "The wins, and the losses, that a step learns entries from.", low=0)
    warmup_steps: int = option(5, "No entry is shown in this many first steps.", low=0)
    fewest_entries: int = option(10, "Nor is one shown in training while the library has fewer.", low=0)
    strategy_prompt: str = option(_STRATEGY, "Follows a win. The first two lines of the reply are stored.")
    warning_prompt: str = option(_WARNING, "Follows a loss. The first line is stored, on a shelf of half the size.")
    shown: int = 2
    store_size: int = 300
    admission: Literal["all", "novel", "screened"] = "novel"
    eviction: Literal["oldest", "lowest"] = "lowest"
    kl_weight: float = 0.01

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        state, memory = self.opened(state)
        is_ready = actor.step >= self.warmup_steps and len(memory) >= self.fewest_entries
        groups = self.answer_with(actor, problems, actor.rollout.group_size, memory if is_ready else ())
        attempts, segments = grouping.members(groups), []
        for index, group in enumerate(groups):
            for attempt in group.members:
                returns = discounted_returns(episode_of(attempt).rewards, self.discount)
                segments.append(turns.of_episode(attempt, "attempt", index, returns, self.invalid_penalty))
        by_episode, by_state = turns.compare(actor, segments, self)

        views = ([turn.view for turn in episode_of(attempt).turns if turn.view.note] for attempt in attempts)
        shown = ([entry for view in noted for entry in view.record] for noted in views)
        store.record_use(actor, memory, zip(shown, ([attempt] for attempt in attempts), strict=True))
        self.learn(actor, memory, [attempt for attempt in attempts if attempt.verdict.score is not None])
        return self.collected(turns.rows(segments, by_episode + self.step_weight * by_state), state, attempts)

    def learn(self, actor: Actor, memory: list[Entry], attempts: Sequence[Graded]) -> None:
        ranked = sorted(attempts, key=lambda it: (it.verdict.score, -len(transcripts.turns_of(it))))
        wins, losses = [it for it in ranked[::-1] if it.verdict.correct], [it for it in ranked if it.failed]
        mean, clusters = float(np.mean([it.verdict.score or 0 for it in attempts] or [0])), _clusters(memory)
        kinds = (_STRATEGIES, wins, self.strategy_prompt, 2), (_WARNINGS, losses, self.warning_prompt, 1)
        for shelf, sources, prompt, count in kinds:
            written, replies = [], helper.about(actor, sources[: self.sources], prompt, self)
            for attempt, reply in zip(sources, replies, strict=False):
                passed = [self.cluster_of(turn.position.anchor, clusters) for turn in episode_of(attempt).turns]
                fields = {"score": abs((attempt.verdict.score or 0) - mean), "details": {"clusters": sorted({*passed})}}
                lines = [line.strip() for line in reply.splitlines() if line.strip()][:count]
                written += [store.after(actor, attempt, line, key=line, shelf=shelf, **fields) for line in lines]
            store.write(actor, memory, written, self, -(-self.store_size * count // 2))

    def cluster_of(self, observation: str, clusters: list[str]) -> str:
        """A cluster is named by its first observation. A new one is added to `clusters`."""
        found = next((first for first in clusters if _joins(observation, first, self.cluster_ratio)), None)
        clusters += [observation] * (found is None)
        return observation if found is None else found

    def answer_with(self, actor: Actor, problems: Sequence[Problem], n: int, memory: Sequence[Entry]) -> list[Group]:
        clusters, best_first = _clusters(memory), sorted(reversed(memory), key=lambda entry: -store.worth(entry))

        def before_turn(situations: Sequence[Situation]) -> list[View]:
            found: dict[str, list[Entry]] = {situation.position.anchor: [] for situation in situations}
            for shelf, count in ((_STRATEGIES, self.shown), (_WARNINGS, self.warnings_shown)):
                shelved = [entry for entry in best_first if entry["shelf"] == shelf]
                nearest = recall.nearest(actor, memory, [*found], count, self, shelf)
                for observation, searched in zip(found, nearest, strict=True):
                    cluster = self.cluster_of(observation, [*clusters])
                    linked = [entry for entry in shelved if cluster in entry["details"].get("clusters", ())]
                    found[observation] += linked[:count] or searched
            shown = [
                (it.problem, recall.that_fit(actor, it.problem, found[it.position.anchor], self)) for it in situations
            ]
            return [View(recall.note(actor, problem, entries, self), record=entries) for problem, entries in shown]

        return turn_hooks.attempt(actor, problems, n, before_turn)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        episodes, *others = super().loads(rollout, prompt_tokens)
        return [turns.load(episodes, rollout), *others]


_joins = functools.lru_cache(2**16)(store.are_alike)


def _clusters(memory: Sequence[Entry]) -> list[str]:
    return list(dict.fromkeys(str(first) for entry in memory for first in entry["details"].get("clusters", ())))
