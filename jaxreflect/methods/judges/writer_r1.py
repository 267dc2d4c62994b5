"""A frozen judge writes criteria for each prompt, and scores every reply against them. The loss is GSPO's.

    R = the sum of the scores / the sum of their maxima, without any that is out of range, and 0.4 if none can be read

With `rubric_column`, the criteria come from the data instead. At inference the policy reviews and rewrites its reply
until it scores `passing_score`, and keeps the best; `eval.attempts=6` gives the paper's five rounds.

**Departures.** The judge is the initial model unless `judged_by` names another, as the paper does. Each criterion is a
request of its own, where the code scores all in one reply. Criteria are written when a prompt is first drawn, and not
beforehand. At inference the policy is its own reviewer. Fine-tune with `sft` first, as the paper does. The prompts are
ours.
"""

import dataclasses
from collections.abc import Sequence

from jaxreflect.errors import refuse
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.methods.base import Load, State
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts import judges, ratings, rubrics
from jaxreflect.methods.parts.retries import retry
from jaxreflect.methods.parts.rewards import Source
from jaxreflect.methods.parts.terms import Ratio
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout, grouping, hints
from jaxreflect.tasks.verifiers.judge import dialogue

_CRITERIA = "Request:\n{problem}\n\nList the criteria that a good response to this request must meet, one on each line."
_SCORE = (
    ratings.SHOWING
    + "Criterion: {criterion}\n\nSay briefly how well it is met, and end with a score from 0 to {points}."
)
_REWRITE = "A reviewer wrote:\n{review}\n\nWrite your whole text again, and mend what the review found."
_POINTS = 10.0  # Of each criterion that the judge writes.


@dataclasses.dataclass(frozen=True)
class WriterR1(GRPO):
    """Has a frozen judge write criteria for each prompt, and score the replies against them."""

    paper = "arXiv 2603.15061"

    criteria_prompt: str = option(_CRITERIA, "Asks the judge for criteria. With {draft}, it first answers by itself.")
    criteria_tokens: int = option(512, "The longest list of criteria.", low=1)
    criterion_pattern: str = option(rubrics.LINES, "Finds each criterion in that list, as the group `criterion`.")
    revise_prompt: str = option(_REWRITE, "At inference, asks for a rewrite, and may show the {review}.")
    passing_score: float = option(0.9, "At inference, a reply that scores this much is not rewritten.", low=0, high=1)
    reward: Source = "judge"
    judged_by: judges.Who = "reference"
    judge_prompt: str = _SCORE
    judge_scale: judges.Scale = "points"
    unread_score: float | None = 0.4
    ratio: Ratio = "geometric"
    clip_low: float = 3e-4
    clip_high: float = 4e-4
    aggregation: Aggregation = "sequence_mean"
    kl_weight: float = 0.01
    refills: int = 3

    def judge(self, actor: Actor, problems: Sequence[Problem], sizes: Sequence[int], state: State) -> list[Group]:
        return ratings.rated_groups(actor, problems, sizes, self, self._rubrics(actor, problems, state))

    def _rubrics(self, actor: Actor, problems: Sequence[Problem], state: State) -> list[list[rubrics.Criterion]]:
        if self.rubric_column or self.judge_criteria:
            return [ratings.rubric_of(problem, self) for problem in problems]
        known = state.setdefault("criteria", {})
        new = list({problem.id: problem for problem in problems if not known.get(problem.id)}.values())

        def ask(requests: Sequence[str], tokens: int, keeps_thinking: bool = False) -> list[str]:
            writer = dataclasses.replace(self, judge_tokens=tokens, judge_votes=1)
            return grouping.flat(judges.replies(actor, requests, writer, keeps_thinking))

        to_draft = [problem.question for problem in new if "{draft}" in self.criteria_prompt]
        drafts = ask(to_draft, actor.rollout.max_new_tokens, self.judge_sees_thinking)
        asked = zip(new, drafts or [""] * len(new), strict=True)
        requests = [hints.fill(self.criteria_prompt, problem=dialogue(p), draft=draft) for p, draft in asked]
        for problem, text in zip(new, ask(requests, self.criteria_tokens), strict=True):
            written = rubrics.from_text(text, self.criterion_pattern)
            known[problem.id] = [criterion.text for criterion in written[: self.most_criteria]]
        actor.note("judge/criteria", *(len(known[problem.id]) for problem in problems))
        return [[rubrics.Criterion(text, _POINTS) for text in known[problem.id]] for problem in problems]

    def second_attempts(self, actor: Actor, attempts: Sequence[Graded]) -> Sequence[Graded]:
        reviewer = dataclasses.replace(self, judged_by="policy", rubric_column=None)
        held_to = reviewer._rubrics(actor, [attempt.problem for attempt in attempts], {})

        def review(replies: Sequence[Graded], places: Sequence[int]) -> list[ratings.Rating]:
            problems, samples = [reply.problem for reply in replies], [reply.sample for reply in replies]
            return ratings.rate(actor, problems, samples, reviewer, [held_to[place] for place in places])

        first = review(attempts, range(len(attempts)))
        weak = [place for place, rating in enumerate(first) if not rating.score >= self.passing_score]
        requests = [hints.fill(self.revise_prompt, review=first[place].review) for place in weak]
        rewrites = grouping.members(retry(actor, [attempts[place] for place in weak], requests))
        rated = zip(weak, rewrites, review(rewrites, weak), strict=True)
        return grouping.replaced(
            attempts, weak, (new if r.score > first[i].score else attempts[i] for i, new, r in rated)
        )

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse({"writer_r1 is rewarded by a judge. For another method.reward, use gspo.": self.reward != "judge"})
        ratings.check_options(self, has_rubric=True)
        hints.check_fields("method.criteria_prompt", self.criteria_prompt, needed=["problem"], optional=["draft"])
        hints.check_fields("method.revise_prompt", self.revise_prompt, optional=["review"])
        hints.check_pattern("method.criterion_pattern", self.criterion_pattern, "criterion")

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        answer = rollout.max_new_tokens
        request = hints.size(self.criteria_prompt, problem=prompt_tokens, draft=answer)
        writer = dataclasses.replace(self, judge_tokens=max(self.criteria_tokens, answer), judge_votes=1)
        rewriting = prompt_tokens + answer + hints.size(self.revise_prompt, review=ratings.review_characters(self))
        rewrite = Load("rewrite", rollout.prompts, 1, rewriting, answer, trained=False)
        return [*super().loads(rollout, prompt_tokens), *judges.loads(rollout.prompts, request, writer), rewrite]
