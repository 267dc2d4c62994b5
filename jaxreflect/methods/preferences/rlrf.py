"""A feedback model rates a group of drafts on named aspects, and gives its reasons. The policy revises the best draft
with those in view, and the revisions are rated too. DPO then prefers the best of all to the worst draft, under the
plain prompt. No labels are used, and `first_accuracy` shows the verifier's view of the drafts where it has one.

**Departures.** Every step samples from the live policy, where the paper goes in rounds. The prompts are ours.

**Our reading.** We read no formula. A reply's score is its mean over the aspects, each of which has three levels. The
feedback model is the initial one, unless `judged_by` names another.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxreflect.methods.base import Collected, Load, Snapshot
from jaxreflect.methods.on_pairs import OnPairs
from jaxreflect.methods.parts import judges, pairs, ratings, rewards
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, Rollout, grouping, hints

_RATE = ratings.SHOWING + (
    "Aspect: {criterion}\n\nReview this aspect briefly. Then end with 0 for poor, 1 for fair or 2 for good."
)
_REVISE = "A reviewer wrote:\n{review}\n\nWrite your whole answer again, and mend what the review found."


@dataclasses.dataclass(frozen=True)
class RLRF(ratings.RatingOptions, OnPairs):
    """Revises its best draft after a model's review, and prefers the best result to the worst draft."""

    paper = "arXiv 2403.14238"

    revise_prompt: str = option(_REVISE, "Asks for a revision, and may show the {review}.")
    judged_by: judges.Who = "reference"
    judge_prompt: str = _RATE
    judge_criteria: tuple[str, ...] = ("factuality", "logic", "completeness")
    judge_scale: judges.Scale = "score"
    judge_range: tuple[float, ...] = (0.0, 2.0)

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        drafts = ratings.rated_groups(actor, problems, actor.rollout.group_size, self)
        rated = [group for group in drafts if not np.isnan(group.accuracy)]
        best = [group.members[int(np.nanargmax(group.rewards))] for group in rated]
        requests = [hints.fill(self.revise_prompt, review=draft.verdict.feedback) for draft in best]
        samples = actor.reply([draft.sample for draft in best], requests, actor.rollout.group_size)
        revisions = ratings.rate_groups(actor, [group.problem for group in rated], samples, self)

        found = [self._pair(actor, *groups) for groups in zip(rated, revisions, strict=True)]
        logged = rewards.with_true_verdicts(actor, grouping.logged(drafts), problems)
        return Collected([*logged, *grouping.logged(revisions, "revision"), *pairs.rows(actor, found)])

    def _pair(self, actor: Actor, drafts: Group, revisions: Group) -> pairs.Pair | None:
        scores = np.concatenate([drafts.rewards, revisions.rewards])
        best, worst = int(np.nanargmax(scores)), int(np.nanargmin(drafts.rewards))
        if scores[best] == scores[worst]:
            return None
        actor.note("pairs/from_revision", best >= len(drafts.samples))
        return pairs.of_samples(
            actor, drafts.problem, [*drafts.samples, *revisions.samples][best], drafts.samples[worst]
        )

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def __post_init__(self) -> None:
        super().__post_init__()
        ratings.check_options(self)
        hints.check_fields("method.revise_prompt", self.revise_prompt, optional=["review"])

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        ratings.check_problem(actor, problem, self)

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {**super().snapshots(), **judges.snapshots(self)}

    def other_models(self) -> Sequence[str]:
        return judges.other_models(self)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        drafts = Load(
            "attempt", rollout.prompts, rollout.group_size, prompt_tokens, rollout.max_new_tokens, trained=False
        )
        request = hints.size(self.revise_prompt, review=ratings.review_characters(self))
        return [
            drafts,
            drafts._replace(name="revision", context_tokens=prompt_tokens + drafts.new_tokens + request),
            *ratings.loads(drafts.contexts * drafts.samples, prompt_tokens, drafts.new_tokens, self),
            pairs.load(rollout.prompts, prompt_tokens, drafts.new_tokens),
        ]

    @property
    def needs_verifier(self) -> bool:
        return False
