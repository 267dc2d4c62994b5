"""An actor and an extractor learn together. Half of each group is shown one entry, and each half is its own baseline:

    A = r - mean r of its half

After each episode the extractor adds an entry, updates the one that was shown, or does nothing. The reply that wrote an
entry earns the mean of +1 or -1 over the later episodes that were shown it. Once `extractor_batch` entries have such a
reward, it is centred over them, weighted by `(1 + times trained)^-0.5`, and trained by CISPO with the ratio held to
0.9 to 1.1. In training, the most similar entries are ranked again, so that all get tried:

    -rank - 0.4 ln(1 + uses) - 1[shown in the last recent_steps steps]

**Departures.** The extractor begins as a copy of the policy, where the paper's is a smaller model. "Recently" counts
steps and not seconds, so that a run resumes. Merging reads only the entries that were written since the last merge. An
evaluation is shown the most similar entry.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.engine.terms import POLICY, Term
from jaxreflect.errors import refuse
from jaxreflect.losses.advantages import Scale
from jaxreflect.methods.base import Collected, Load, State, TrainedModel
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import advantages, extraction, ledger, policy_loss, recall, store
from jaxreflect.methods.parts.extraction import EXTRACTION, EXTRACTOR
from jaxreflect.methods.parts.terms import PolicyGradient
from jaxreflect.methods.with_memory import TrainedWithMemory
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Group, Problem, Rollout, Row, grouping, hints

_RECENT = "recent"  # The state's key for the ids of the entries that each of the last steps showed.


@dataclasses.dataclass(frozen=True)
class ComplementaryRL(
    extraction.ExtractionOptions, recall.RankingOptions, advantages.AdvantageOptions, TrainedWithMemory
):
    """Trains an actor with and without a stored entry, and an extractor by how much its entries later help."""

    paper = "arXiv 2603.17621"
    prompts: ClassVar = recall.PROMPTS | extraction.PROMPTS

    warmup_steps: int = option(5, "No entry is shown in this many first steps.", low=0)
    reranked: int = option(5, "The most similar entries, among which training chooses.", low=1)
    recent_steps: int = option(2, "An entry that one of this many last steps showed is ranked lower.", low=1)
    extractor_batch: int = option(64, "The entries with a reward on which the extractor takes a step.", low=2)
    shown: int = 1
    store_size: int = 20_000
    similarity: str = "embedding"
    memory_prompt: str = "A lesson from an earlier task, which you may accept, refine or reject:\n{memory}"
    advantage_scale: Scale = "none"

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        state, memory = self.opened(state)
        shown = self.choose(actor, problems, memory if actor.step >= self.warmup_steps else (), state)
        half = actor.rollout.group_size // 2
        plain = actor.attempt(problems, actor.rollout.group_size - half)
        guided = actor.attempt(problems, half, notes=recall.notes(actor, problems, shown, self))
        rows = grouping.flat(advantages.group_rows(plain, "attempt", None, self))
        rows += grouping.flat(advantages.group_rows(guided, "hinted", None, self))

        store.record_use(actor, memory, zip(shown, (group.members for group in guided), strict=True))
        for entries, group in zip(shown, guided, strict=True):
            for entry in entries:
                ledger.pay(state, entry["id"], (2.0 * it.correct - 1 for it in group.verdicts if it.score is not None))
        rows += self.extractor_rows(actor, ledger.settle(state, self.extractor_batch))

        seen = [(attempt, entries) for entries, group in zip(shown, guided, strict=True) for attempt in group.members]
        extraction.extract(actor, state, [*((attempt, []) for attempt in grouping.members(plain)), *seen], self)
        actor.note("memory/guided_accuracy", *(it.verdict.correct for it, entries in seen if entries))
        return self.collected(rows, state, grouping.members(plain))

    def choose(
        self, actor: Actor, problems: Sequence[Problem], memory: Sequence[Entry], state: State
    ) -> list[list[Entry]]:
        recent, chosen = {name for names in state.get(_RECENT, ()) for name in names}, []
        found = recall.for_problems(actor, memory, problems, dataclasses.replace(self, shown=self.reranked))
        for candidates in found:
            scores = [
                self.freshness(rank, entry["uses"], entry["id"] in recent) for rank, entry in enumerate(candidates)
            ]
            chosen.append([candidates[place] for place in np.argsort(np.negative(scores), kind="stable")[: self.shown]])
        names = [entry["id"] for entry in grouping.flat(chosen)]
        state[_RECENT] = [*state.get(_RECENT, ()), names][-self.recent_steps :]
        return chosen

    def freshness(self, rank: int, uses: int, is_recent: bool) -> float:
        return -rank - 0.4 * math.log1p(uses) - is_recent

    def extractor_rows(self, actor: Actor, settled: Sequence[ledger.Settled]) -> list[Row]:
        rewards = [row.reward or 0.0 for row, _ in settled]
        actor.note("extractor/reward", *rewards)
        return [
            row.replace(advantages=reward - float(np.mean(rewards)), weights={EXTRACTOR: (1 + times) ** -0.5})
            for (row, times), reward in zip(settled, rewards, strict=True)
        ]

    def answer_with(self, actor: Actor, problems: Sequence[Problem], n: int, memory: Sequence[Entry]) -> list[Group]:
        shown = recall.for_problems(actor, memory, problems, self)
        return actor.attempt(problems, n, notes=recall.notes(actor, problems, shown, self))

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        cispo = PolicyGradient(name=EXTRACTOR, objective="capped", clip_low=0.1, clip_high=0.1)
        extractors = dataclasses.replace(cispo, roles=(EXTRACTION,), trains=EXTRACTOR)
        return [*policy_loss.terms_by_model(rollout, {POLICY: ("attempt", "hinted")}, self), extractors]

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def __post_init__(self) -> None:
        super().__post_init__()
        hints.check_pattern("method.merge_pattern", self.merge_pattern, "lesson")

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        faults = {
            "Each half of a group needs two attempts. Raise rollout.group_size to 4.": actor.rollout.group_size < 4,
            "The extractor is trained, and is the only helper. Unset method.helper_model and helper_function.": (
                self.helper_model or self.helper_function
            ),
        }
        refuse(faults)

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        advantages.check_episodes(rollout, self)

    def trained_models(self) -> Mapping[str, TrainedModel]:
        return {EXTRACTOR: TrainedModel()}

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        attempts, trials, notes = super().loads(rollout, prompt_tokens)
        held = notes._replace(name=EXTRACTION, contexts=self.extractor_batch, sampled=False, trained=True)
        return [attempts, attempts._replace(name="hinted"), trials, notes, held]
