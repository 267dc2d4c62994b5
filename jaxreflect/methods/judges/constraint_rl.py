"""An instruction with `n` constraints gives `n` prompts, with its first 1, 2, ... `n` of them. No labels are needed.

    classifying    a second model learns whether a reply meets a soft constraint `k`, by cross-entropy.
                   A reply to level `k` is its positive, and one to level `k - 1` its negative
    following      GRPO on a level drawn at random, with R = reward_scale * the mean over its constraints

A soft constraint gives the classifier's probability, and a hard one 0 or 1 from the verifier. Only the text after any
thinking is judged, and a reply that never ends earns 0.

The column `rubric_column` lists the constraints, each of which stands word for word in the question. One with
`"hard": true` is checked by the verifier, which is shown the problem with that constraint alone, in its question and in
the column `constraints`. A problem without constraints earns `reward_scale` if the verifier finds it right. Mixing in
such maths and science problems gives the second paper, on reasoning models (arXiv 2508.02150).

**Departures.** The classifier starts as the policy's model, and is trained in the same run.

**Our reading.** The classifier's loss and its prompt are ours.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.engine.terms import POLICY, Term
from jaxreflect.errors import UserError
from jaxreflect.methods.base import Collected, Load, TrainedModel
from jaxreflect.methods.parts import classifier, constraints, phases, policy_loss, rewards, roles, rubrics
from jaxreflect.methods.parts.rubrics import Criterion
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem, Rollout, Row, Sample, Tokens, grouping, hints

_CLASSIFY = "Response:\n{response}\n\nDoes it meet this constraint? {criterion}"


@dataclasses.dataclass(frozen=True)
class ConstraintRL(Staged):
    """Trains a classifier of constraints on its own replies, and then follows instructions by its reward."""

    paper = "arXiv 2510.14420"
    prompts: ClassVar = {"classify_prompt": ("response", "criterion")}

    rubric_column: str = option("rubric", "The column that lists a problem's constraints.")
    most_criteria: int = option(5, "The most constraints that a problem may have.", low=1)
    classify_prompt: str = option(_CLASSIFY, "What the classifier reads.")
    classifier_steps: int = option(200, "The steps that train the classifier.", low=1)
    classifier_rate: float = option(1.0, "Its learning rate, as a multiple of the policy's.", low=0)
    reward_scale: float = option(5.0, "The reward of a reply that meets every constraint.", low=1e-9)
    kl_weight: float = 0.01

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        if phases.current(actor, {"classifying": self.classifier_steps, "following": 0}) == "classifying":
            return Collected(self._examples(actor, problems))
        rng, listed = actor.rng(), [rubrics.from_column(problem, self.rubric_column) for problem in problems]
        levels = [every[: rng.integers(len(every)) + 1] if every else [] for every in listed]
        asked = [*map(constraints.with_only, problems, listed, levels)]
        samples = actor.sample([*map(actor.prompt, asked)], actor.rollout.group_size)
        met = self._shares_met(actor, asked, levels, samples)
        actor.note("judge/score", *met[~np.isnan(met)])
        groups = [
            grouping.with_scores(*it, self.reward_scale)
            for it in zip(asked, samples, self.reward_scale * met, strict=True)
        ]
        return Collected(rewards.with_true_verdicts(actor, grouping.flat(self.credit(groups)), asked))

    def _examples(self, actor: Actor, problems: Sequence[Problem]) -> list[Row]:
        rng, cases = actor.rng(), list[tuple[Problem, Criterion, bool]]()
        for problem in problems:
            every = rubrics.from_column(problem, self.rubric_column)
            for k in rng.permutation([k for k, constraint in enumerate(every) if not constraint.is_hard])[:1]:
                cases += [
                    (constraints.with_only(problem, every, every[: k + has]), every[k], has) for has in (True, False)
                ]
        replies = actor.sample([actor.prompt(problem) for problem, _, _ in cases], actor.rollout.group_size)
        return [
            classifier.example(actor, self._context(actor, problem, reply, constraint), label, index // 2)
            for index, ((problem, constraint, label), group) in enumerate(zip(cases, replies, strict=True))
            for reply in group
        ]

    def _shares_met(
        self,
        actor: Actor,
        problems: Sequence[Problem],
        levels: Sequence[list[Criterion]],
        samples: Sequence[list[Sample]],
    ) -> np.ndarray:
        """`[P, G]`. A problem without constraints has the verifier's verdict as its only one."""
        whole = [Criterion("", is_hard=True)]
        checks = [(i, s, c) for i, group in enumerate(samples) for s in group for c in levels[i] or whole]
        hard = [(constraints.with_only(problems[i], levels[i], [c]), s) for i, s, c in checks if c.is_hard]
        soft = [self._context(actor, problems[i], s, c) for i, s, c in checks if not c.is_hard]
        found = {True: iter(constraints.by_verifier(actor, hard)), False: iter(classifier.probabilities(actor, soft))}

        def share(sample: Sample, level: Sequence[Criterion]) -> float:
            values = [next(found[constraint.is_hard]) for constraint in level]
            return float(np.mean(values)) if actor.is_graded(sample) and actor.said(sample) else 0.0

        return np.array([[share(sample, levels[i] or whole) for sample in group] for i, group in enumerate(samples)])

    def _context(self, actor: Actor, problem: Problem, reply: Sample, constraint: Criterion) -> Tokens:
        return roles.asking(
            actor, self.request(self.classify_prompt, problem, response=actor.said(reply), criterion=constraint.text)
        )

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return [*policy_loss.terms_by_model(rollout, {POLICY: ("attempt",)}, self), classifier.Classification()]

    def trained_models(self) -> Mapping[str, TrainedModel]:
        return {classifier.CLASSIFIER: TrainedModel(self.classifier_rate, scalar_head=True)}

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        every = rubrics.from_column(problem, self.rubric_column)
        if len(every) > self.most_criteria:
            raise UserError(f"{problem.id} has {len(every)} constraints. Raise method.most_criteria to that.")
        for constraint in (constraint for constraint in every if constraint.text not in problem.question):
            raise UserError(f"{problem.id}: its question must hold the constraint {constraint.text!r} word for word.")
        if not every or any(constraint.is_hard for constraint in every):
            actor.verifier.check(problem)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        [attempts], fields = (
            super().loads(rollout, prompt_tokens),
            dict.fromkeys(("problem", "criterion"), prompt_tokens),
        )
        request = hints.size(self.classify_prompt, response=attempts.new_tokens, **fields)
        examples = classifier.load(attempts.contexts * attempts.samples * max(self.most_criteria, 2), request)
        return [attempts, attempts._replace(name="examples", contexts=2 * attempts.contexts, trained=False), examples]

    @property
    def needs_verifier(self) -> bool:
        return False
