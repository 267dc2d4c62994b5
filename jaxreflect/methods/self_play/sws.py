"""A first phase of GRPO records each problem's accuracy at each visit. In the second, a frozen writer makes new
problems from the concepts of the weak ones, and the policy trains on old and new. The writer gets no gradient.

    weak      the best accuracy is below 0.5, and the slope over its visits is negative
    budget    each category gets F / sum F, where F is its share of weak problems
    kept      half of the writer's own answers agree, and the policy's pass rate with that label is from 0.25 to 0.75

The first phase must pass over the data at least twice. `concepts_column` lists a problem's concepts, and
`category_column` names its category. `weak/concept_accuracy` is the first phase's accuracy on the concepts that are
asked for.

**Departures.** Concepts come from the data, where the paper has a model list them. Shared words stand in for their
embeddings. Problems are written in each step, and not rated for quality. One model writes and labels them. The prompt
is ours.
"""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.errors import UserError
from jaxreflect.methods.base import Collected, Load, Snapshot
from jaxreflect.methods.parts import phases, pool, proposals, roles, votes, weaknesses
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem, Rollout

_PROPOSE = """Write one hard problem with a short final answer, which needs these concepts: {concepts}

Reply with the problem alone."""


@dataclasses.dataclass(frozen=True)
class SwS(pool.PoolOptions, proposals.WriterOptions, Staged):
    """Finds the problems that training fails to teach, and trains on new ones that are made from their concepts."""

    paper = "arXiv 2506.08989"
    prompts: ClassVar = {"propose_prompt": ("concepts",)}

    first_steps: int = option(400, "The steps of the first phase.", low=1)
    counts_flat: bool = option(False, "Whether a problem whose accuracy stays level, as at 0, is weak too.")
    concepts_column: str = option("concepts", "The column that lists a problem's concepts.")
    category_column: str | None = option(None, "The column of its category. Without one, all have the same.")
    concepts: int = option(5, "The concepts of each new problem.", low=1)
    propose_prompt: str = option(_PROPOSE, "Asks for a problem that needs the {concepts}.")
    labelling_samples: int = option(8, "The writer's answers to each new problem.", low=1)
    pool_share: float = option(0.5, "The share of a step's problems that are new, in the second phase.", low=0, high=1)
    clip_high: float = 0.28
    pool_size: int = 40_000

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        state = state or {"seen": {}, "pool": []}
        if phases.current(actor, {"finding": self.first_steps, "mending": 0}) == "finding":
            for group in (groups := actor.attempt(problems)):
                seen = state["seen"].get(group.problem.id) or self._described(group.problem)
                accuracies = seen["accuracies"] + ([] if np.isnan(group.accuracy) else [group.accuracy])
                state["seen"][group.problem.id] = {**seen, "accuracies": accuracies}
        else:
            new = self._labelled(actor, self._written(actor, problems, [*state["seen"].values()]))
            tried = [group for group in actor.attempt(new) if not np.isnan(group.accuracy)]
            kept = [group.problem for group in tried if 0.25 <= group.accuracy <= 0.75]
            actor.note("proposals/accuracy", *(group.accuracy for group in tried))
            actor.note("proposals/in_band", len(kept) / len(problems))
            state["pool"] = pool.with_added(state["pool"], map(pool.entry, kept), self)
            groups = actor.attempt(pool.mixed(actor, problems, state["pool"], self.pool_share))
        credited = zip(groups, self.credit(groups), strict=True)
        return Collected(
            [row if group.is_mixed else row.untrained() for group, rows in credited for row in rows], state
        )

    def _described(self, problem: Problem) -> dict[str, Any]:
        category = str(problem.aliased_columns.get(self.category_column or "", ""))
        return {"accuracies": [], "category": category, "concepts": proposals.texts_in(problem, self.concepts_column)}

    def _is_weak(self, seen: Mapping[str, Any]) -> bool:
        return weaknesses.is_weak(seen["accuracies"], self.counts_flat)

    def _written(self, actor: Actor, seeds: Sequence[Problem], seen: Sequence[Mapping[str, Any]]) -> list[Problem]:
        weak = [*filter(self._is_weak, seen)]
        actor.note("weak/share", len(weak) / len(seen))
        if not weak:
            return []
        shares = weaknesses.budget_shares(
            *(collections.Counter(it["category"] for it in some) for some in (weak, seen))
        )
        rng, accuracy = actor.rng(), weaknesses.by_concept((it["concepts"], it["accuracies"]) for it in seen)

        def request(seed: Problem) -> str:
            category = [*shares][rng.choice(len(shares), p=[*shares.values()])]
            chosen = weaknesses.recombined(
                [it["concepts"] for it in weak if it["category"] == category], self.concepts, rng
            )
            actor.note("weak/concept_accuracy", *(accuracy[concept] for concept in chosen))
            return self.request(self.propose_prompt, seed, concepts="; ".join(chosen))

        made = proposals.by_writer(actor, seeds, [*map(request, seeds)], self)
        actor.note("proposals/valid", *map(bool, made))
        return [*filter(None, made)]

    def _labelled(self, actor: Actor, problems: Sequence[Problem]) -> list[Problem]:
        sizes, labelled = [self.labelling_samples] * len(problems), []
        for poll in votes.take_polls(roles.frozen(actor, self.writer_model), problems, sizes, votes.VoteOptions()):
            if 2 * poll.winning_votes >= self.labelling_samples:
                answer = poll.written[max(poll.written, key=poll.answers.count)]
                labelled.append(proposals.gradable(actor, dataclasses.replace(poll.problem, answer=answer)))
        return [problem for problem in labelled if problem]

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        proposals.require_text(problem, "sws")
        if not proposals.texts_in(problem, self.concepts_column):
            raise UserError(f"{problem.id} has no concepts in the column {self.concepts_column!r}, which sws needs.")
        if self.first_steps <= phases.pass_steps(actor):
            steps = 2 * phases.pass_steps(actor)
            raise UserError(
                f"sws finds weak problems by seeing them again. Raise method.first_steps to {steps} or more."
            )

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {**super().snapshots(), **proposals.writer_snapshots(self)}

    def other_models(self) -> Sequence[str]:
        return [self.writer_model] if self.writer_model else []

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        attempts = proposals.attempts_load(rollout.prompts, rollout.group_size, rollout, prompt_tokens, self)
        request = self.size(self.propose_prompt, prompt_tokens, concepts=16 * self.concepts)
        labelling = attempts._replace(
            name="label", samples=self.labelling_samples, trained=False, model=self.writer_model
        )
        return [attempts, proposals.writer_load(rollout.prompts, request, self), labelling]
