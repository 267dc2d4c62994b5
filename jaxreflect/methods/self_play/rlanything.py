"""The policy, a judge of its steps and the tasks all change together. With the outcome `O` and each verdict `s` as +1
or -1:

    a step       R = O + the mean of its verdicts, with z over the group's steps of the same number
    a verdict    R * s, or -2 if it cannot be read, with z over the verdicts on that step
    a task       is made harder at p >= 0.8, and kept if 0.2 <= p_new < p
                 or easier at p < 0.2, and kept if p < p_new <= 0.8

The policy trains on mixed groups, and the judge where `p` is from 0.2 to 0.8. A step is a turn of an episode, or a line
or sentence of a single reply. With more than `judged_steps` of them, neighbours are joined.

**Departures.** Tasks are rewritten only for single replies, since an environment's level is no text. The writer is not
shown the judge's critiques. A rewritten task joins a pool, and does not replace its original. It has no gold answer, so
the verifier must do without one. The prompts are ours.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.engine.terms import POLICY, Term
from jaxreflect.errors import refuse
from jaxreflect.methods.base import Collected, Load, Snapshot, TrainedModel
from jaxreflect.methods.parts import advantages, judges, policy_loss, pool, proposals, step_verdicts
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Group, Problem, Rollout, grouping

_REWRITE = "Here is a task:\n{problem}\n\nDo not answer it. Write {change} one of its kind, and reply with that alone."
_JUDGE = "step_judge"


def step_rewards(is_right: bool, verdicts: np.ndarray) -> tuple[float, np.ndarray]:
    """Those of a step and of its `verdicts [M]`, which `judges.read` has given."""
    signs = 2 * np.round(verdicts + 1e-9) - 1
    reward = 2 * is_right - 1 + np.nansum(signs) / max(len(signs), 1)
    return reward, np.nan_to_num(reward * signs, nan=-2)


def is_better_task(before: float, after: float) -> bool:
    return 0.2 <= after < before if before >= 0.8 else before < after <= 0.8


@dataclasses.dataclass(frozen=True)
class RLAnything(step_verdicts.StepOptions, pool.PoolOptions, proposals.WriterOptions, Staged):
    """Trains a judge of each step beside the policy, and rewrites the tasks that are too easy or too hard."""

    paper = "arXiv 2602.02488"
    prompts: ClassVar = {"judge_prompt": ("response",), "rewrite_prompt": ("problem", "change")}

    rewrite_prompt: str = option(_REWRITE, "Asks for 'an easier' or 'a harder' {change} of the {problem}.")
    pool_share: float = option(0.5, "The share of rewritten tasks in a step; 0 rewrites none.", low=0, high=1)
    judge_votes: int = 3
    advantage_ddof: int = 0
    kl_weight: float = 0.01

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        groups = actor.attempt(pool.mixed(actor, problems, state or [], self.pool_share))
        steps = step_verdicts.steps_of(actor, groups, self)
        verdicts = step_verdicts.ask(actor.acting_as(_JUDGE), steps, self)

        earned, judging = [], []
        for step, samples, shares in zip(steps, *verdicts, strict=True):
            reward, paid = step_rewards(step.attempt.verdict.correct, shares)
            earned.append(reward)
            actor.note("verdicts/with_outcome", *(np.round(shares + 1e-9) == step.attempt.verdict.correct))
            if 0.2 <= groups[step.group].accuracy <= 0.8:
                judging.append(grouping.with_scores(step.attempt.problem, samples, paid))

        rows = [*step_verdicts.rows(groups, steps, earned, self), *grouping.flat(self.credit(judging, "verdict"))]
        rewritten = self._rewritten(actor, groups) if self.pool_share else []
        return Collected(rows, pool.with_added(state or [], map(pool.entry, rewritten), self))

    def _rewritten(self, actor: Actor, groups: Sequence[Group]) -> list[Problem]:
        old = [group for group in groups if group.accuracy < 0.2 or group.accuracy >= 0.8]
        changes = ["an easier" if group.accuracy < 0.2 else "a harder" for group in old]
        requests = [self.request(self.rewrite_prompt, g.problem, change=c) for g, c in zip(old, changes, strict=True)]
        made = zip(old, proposals.by_writer(actor, [group.problem for group in old], requests, self), strict=True)
        new = [(group, problem) for group, problem in made if problem and proposals.gradable(actor, problem)]
        actor.note("proposals/valid", *[1] * len(new), *[0] * (len(old) - len(new)))
        tried = zip(new, actor.attempt([problem for _, problem in new]), strict=True)
        kept = [after.problem for (before, _), after in tried if is_better_task(before.accuracy, after.accuracy)]
        actor.note("proposals/kept", *[1] * len(kept), *[0] * (len(old) - len(kept)))
        return kept

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return policy_loss.terms_by_model(rollout, {POLICY: ("attempt",), _JUDGE: ("verdict",)}, self)

    def trained_models(self) -> Mapping[str, TrainedModel]:
        return {_JUDGE: TrainedModel()}

    def __post_init__(self) -> None:
        super().__post_init__()
        judges.check_scale(self)

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        if self.pool_share:
            pool.require_unlabelled(actor, problem, "Use a reward model or a judge, or set method.pool_share=0.")

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        advantages.check_episodes(rollout, self)
        refuse({"An environment's levels cannot be rewritten. Set method.pool_share=0.": self.pool_share})

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {**super().snapshots(), **(proposals.writer_snapshots(self) if self.pool_share else {})}

    def other_models(self) -> Sequence[str]:
        return [self.writer_model] if self.writer_model else []

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        attempts = proposals.attempts_load(rollout.prompts, rollout.group_size, rollout, prompt_tokens, self)
        task, steps = max(prompt_tokens, self.proposal_tokens), attempts.contexts * attempts.samples * self.judged_steps
        judging = self.size(self.judge_prompt, task, response=rollout.max_new_tokens + judges.FENCE_TOKENS)
        rewriting = self.size(self.rewrite_prompt, task, change=9)
        verdicts = Load("verdict", steps, self.judge_votes, judging, self.judge_tokens)
        return [attempts, verdicts, proposals.writer_load(rollout.prompts, rewriting, self)]
