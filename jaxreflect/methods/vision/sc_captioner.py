"""The model captions an image, and is then asked to correct its caption. The reward is for the change alone. Both
captions and the reference are parsed into objects and their attributes. With `m` for the best similarity of an added or
removed object to one of the reference's, and `c(n) = 0.25 min(n, 3)`:

    soft = mean over removed (0.6 - m) + mean over added (m - 0.55)
    hard = c(added with m > 0.7) + c(removed with m < 0.6) - c(added with m < 0.6) - c(removed with m > 0.7)
    r    = sigmoid(2 soft + hard) - 0.5
    L    = -r * (log p(first caption) + log p(second caption)) + kl_weight * the first caption's KL

Up to three true attributes of an object add 0.15 each to `hard`, or take it away if they were removed. An unchanged
caption has `hard = -1`. An object that is replaced by a similar one counts as neither. There is no baseline.

**Paying for failing first.** The first caption gets the same reward, so a worse one earns more. Only the KL holds it.

**Paper and code.** We follow the authors' code, which scores no relations and never applies its length penalty.

**Departures.** The authors parse with a scene-graph model, and compare sentence embeddings. Those are `parser` and
`similarity=embedding`; the defaults read lists and compare words. Their filters for that parser's slips are left out.
Their KL is the plain log-ratio, whose gradient is 0 in expectation, and `k2` here has the KL's gradient. The tokens of
the request are not trained. The prompt is ours.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxreflect.engine.terms import Term
from jaxreflect.errors import refuse
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.losses.policy import LossEstimator
from jaxreflect.methods.base import Collected, Load, Method, Snapshot
from jaxreflect.methods.parts import captions, policy_loss, prompts, rewards, similarity
from jaxreflect.methods.parts.retries import retry
from jaxreflect.methods.parts.terms import Objective
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Problem, Rollout, Row, Verdict, grouping, hints

_CORRECT = "Look at the image again. Remove what is wrong in your caption, add what is missing, and give all of it."


@dataclasses.dataclass(frozen=True)
class SCCaptioner(captions.CaptionOptions, policy_loss.LossOptions, Method):
    """Captions twice, and is paid for the true things that it adds and the false ones that it removes."""

    paper = "arXiv 2508.06125"

    recheck_prompt: str = option(_CORRECT, "Asks for the second caption.")
    objective: Objective = "reinforce"
    aggregation: Aggregation = "sequence_sum"
    kl_weight: float = 0.05
    kl_estimator: LossEstimator = "k2"

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        pairs, rows = self.caption_twice(actor, problems, actor.rollout.group_size), list[Row]()
        for place, (first, second) in enumerate(pairs):
            credit = {"group": place // actor.rollout.group_size, "mask": True, "advantages": second.verdict.score}
            rows += [first.row("attempt", **credit), second.row("retry", **credit)]
        metrics = {**self.measure(actor, pairs), "flat_groups": None}
        return Collected(rewards.with_true_verdicts(actor, rows, problems), metrics=metrics)

    def caption_twice(self, actor: Actor, problems: Sequence[Problem], n: int) -> list[tuple[Graded, Graded]]:
        """`n` pairs of captions for each problem. Both have `r` as their score."""
        asked = [problem for problem in problems for _ in range(n)]
        firsts = grouping.flat(actor.sample([actor.prompt(problem) for problem in problems], n))
        requests = [prompts.request(self.recheck_prompt, problem, self) for problem in asked]
        seconds = grouping.flat(actor.reply(firsts, requests, started=[problem.started for problem in asked]))
        pairs = []
        for problem, first, second in zip(asked, firsts, seconds, strict=True):
            reference = hints.reference_of(problem, "sc_captioner")
            verdict = Verdict(captions.revision_reward(actor.said(first), actor.said(second), reference, self))
            pairs.append((Graded(problem, first, verdict), Graded(problem, second, verdict)))
        return pairs

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        """The turns have a term each, so that a chat counts once in the mean."""
        policy, *kl = policy_loss.terms(rollout, self)
        on_first = [dataclasses.replace(term, roles=("attempt",)) for term in (policy, *kl)]
        return [*on_first, dataclasses.replace(policy, name="retry", roles=("retry",))]

    def measure(self, actor: Actor, pairs: Sequence[tuple[Graded, Graded]]) -> dict[str, float]:
        earned = np.array([second.verdict.score for _, second in pairs], float)
        unchanged = [actor.said(first.sample) == actor.said(second.sample) for first, second in pairs]
        by_name = {"reward": earned, "improved": earned > 0, "unchanged": np.array(unchanged)}
        return {f"revision/{name}": float(values.mean()) for name, values in by_name.items()}

    def held_out_metrics(self, actor: Actor, problems: Sequence[Problem]) -> Mapping[str, float]:
        return self.measure(actor, self.caption_twice(actor, problems, 1))

    def second_attempts(self, actor: Actor, attempts: Sequence[Graded]) -> Sequence[Graded]:
        requests = [prompts.request(self.recheck_prompt, attempt, self) for attempt in attempts]
        return grouping.members(retry(actor, attempts, requests))

    def __post_init__(self) -> None:
        policy_loss.check_options(self)
        captions.check_options(self)
        prompts.check_options({"recheck_prompt": ()}, self)

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        self.check_room(actor, problem)
        similarity.prepare(self)
        objects = captions.parse(hints.reference_of(problem, "sc_captioner"), self)
        refuse({f"{problem.id}: method.parser finds no object in its reference caption.": not objects})

    def snapshots(self) -> Mapping[str, Snapshot]:
        return policy_loss.snapshots(self)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        context = prompt_tokens + rollout.max_new_tokens + prompts.size(self.recheck_prompt, prompt_tokens, self)
        second = Load("retry", rollout.prompts * rollout.group_size, 1, context, rollout.max_new_tokens)
        return [*super().loads(rollout, prompt_tokens), second]

    @property
    def needs_verifier(self) -> bool:
        return False

    @property
    def needs_updates(self) -> bool:
        return policy_loss.needs_updates(self)
