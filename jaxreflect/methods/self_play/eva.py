"""The prompts on which the policy has most to gain are rewritten by a frozen creator, and the policy trains on a mix of
old and new. Only the policy is trained. A prompt is drawn for rewriting in proportion to

    max r - mean r      for `regret=online`
    max r - min r       for `regret=offline`

so one with equal rewards is never rewritten. A new prompt has no gold answer, so the verifier must do without one, as a
reward model or a judge does.

**Departures.** Both weights are taken in every step, where the offline form goes once a pass. The baseline is RLOO's
and the loss GRPO's; the paper also tries DPO and SimPO. The prompt is ours.

**Our reading.** We had the abstract and two notes. The shares and the number of rewrites are ours.
"""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from jaxreflect.errors import UserError
from jaxreflect.losses.advantages import Scale
from jaxreflect.methods.base import Collected, Load, Snapshot
from jaxreflect.methods.parts import pool, proposals
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, Rollout, grouping

_REWRITE = """Here is a request:
{problem}

Do not answer it. Write {change} one on the same subject, and reply with that alone."""


@dataclasses.dataclass(frozen=True)
class Eva(pool.PoolOptions, proposals.WriterOptions, Staged):
    """Has a creator rewrite the prompts whose rewards vary most, and trains on old and new ones."""

    paper = "arXiv 2411.00062"
    prompts: ClassVar = {"rewrite_prompt": ("problem", "change")}

    regret: Literal["online", "offline"] = option(
        "online", "A prompt's weight: its best reward less the mean, or the worst."
    )
    rewritten_share: float = option(0.25, "The share of a step's prompts that are rewritten.", low=0, high=1)
    rewrites: int = option(4, "The new prompts from each of them.", low=1)
    rewrite_prompt: str = option(_REWRITE, "Asks for a prompt like the {problem}, with one of the changes.")
    changes: tuple[str, ...] = option(("a harder", "another"), "The words for {change}, which take turns.")
    pool_share: float = option(0.8, "The share of a step's prompts that are new.", low=0, high=1)
    advantage_scale: Scale = "none"
    leave_one_out: bool = True

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        groups = actor.attempt(pool.mixed(actor, problems, state or [], self.pool_share))
        weights = np.array([*map(self.weight, groups)])
        count = min(self._count(actor.rollout), int(np.count_nonzero(weights)))
        drawn = [*actor.rng().choice(len(groups), count, replace=False, p=weights / weights.sum())] if count else []
        actor.note("regret/all", *weights)
        actor.note("regret/rewritten", *weights[drawn])

        seeds = [groups[place].problem for place in drawn for _ in range(self.rewrites)]
        changes = zip(seeds, itertools.cycle(self.changes))
        requests = [self.request(self.rewrite_prompt, seed, change=change) for seed, change in changes]
        made = [proposals.gradable(actor, problem) for problem in proposals.by_writer(actor, seeds, requests, self)]
        actor.note("proposals/valid", *map(bool, made))
        entries = (pool.entry(problem) for problem in made if problem)
        return Collected(grouping.flat(self.credit(groups)), pool.with_added(state or [], entries, self))

    def weight(self, group: Group) -> float:
        if not group.is_mixed:
            return 0.0
        baseline = np.nanmean(group.rewards) if self.regret == "online" else np.nanmin(group.rewards)
        return float(np.nanmax(group.rewards) - baseline)

    def _count(self, rollout: Rollout) -> int:
        return round(self.rewritten_share * rollout.prompts)

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.changes:
            raise UserError("method.changes needs at least one entry.")

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        pool.require_unlabelled(actor, problem, "Use a reward model or a judge.")

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {**super().snapshots(), **proposals.writer_snapshots(self)}

    def other_models(self) -> Sequence[str]:
        return [self.writer_model] if self.writer_model else []

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        change = max(len(words.encode()) for words in self.changes)
        request = self.size(self.rewrite_prompt, max(prompt_tokens, self.proposal_tokens), change=change)
        count = max(self._count(rollout), 1) * self.rewrites
        return [
            proposals.attempts_load(rollout.prompts, rollout.group_size, rollout, prompt_tokens, self),
            proposals.writer_load(count, request, self),
        ]
