"""The policy rewrites a question `x` as `x'`, and a frozen responder answers that with `y'`. The responder then answers
`x` itself, with `(x', y')` before it as a solved example. Only the rewriter learns:

    R = reward - kl_weight * log(p(x' | x) / p_ref(x' | x))

The responder is `responder_model`, which may be behind an endpoint, or else the initial model. Nothing is stored.
Without its memory, a run's model is the rewriter, and not the responder.

**Departures.** The baseline is the mean of a group of rewrites, where the paper has PPO's critic. By default the reward
is that of the final answer to `x`. `graded=example` is the paper's: a reward model reads `(x', y')` and never sees `x`,
so only the KL keeps `x'` from drifting to an easier question.

**Our reading.** We had one note. `kl_weight` is inferred.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from jaxreflect.engine.terms import POLICY, Term
from jaxreflect.methods.base import Collected, Load, Snapshot
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import policy_loss, prompts, roles
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout, Sample, grouping, hints

_REWRITE = (
    "{problem}\n\nDo not answer this. Rewrite it as a clearer and more complete request, and reply with that alone."
)


@dataclasses.dataclass(frozen=True)
class DerivedPrompts(Staged):
    """Learns to rewrite a question, so that a frozen model's answer to it is a good example for the original."""

    paper = "arXiv 2409.01552"
    prompts: ClassVar = {"rewrite_prompt": ("problem",), "derived_prompt": ("rewrite",)}

    responder_model: str | None = option(None, "Any local model, or endpoint:NAME. Default: the initial model.")
    rewrite_prompt: str = option(_REWRITE, "The rewriter's whole prompt.")
    rewrite_tokens: int = option(256, "The longest rewrite.", low=1)
    derived_prompt: str = option("{rewrite}", "The derived question, which may also hold the {problem}.")
    graded: Literal["final", "example"] = option("final", "The reward is that of the answer to x, or to x'.")
    kl_weight: float = 0.05

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        responder = roles.frozen(actor, self.responder_model)
        rewrites, derived, examples = self.derive(actor, problems, actor.rollout.group_size)
        if self.graded == "example":
            answers = responder.grade(derived, examples)
        else:
            answers = self.final(responder, problems, derived, examples)

        samples, kl = grouping.flat(rewrites), np.zeros(len(derived))
        if self.kl_weight:
            texts = [sample.context for sample in samples], [sample.tokens for sample in samples]
            scored = zip(actor.score(*texts, POLICY), actor.score(*texts, "reference"), strict=True)
            kl = np.array([(ours - reference).sum() for ours, reference in scored])
            actor.note("charges/kl", *kl)
        verdicts = grouping.split([it.verdict for it in answers], rewrites)
        costs = grouping.split(list(self.kl_weight * kl), rewrites)
        rows = grouping.flat(self.credit([*map(Group, problems, rewrites, verdicts, map(np.array, costs))]))
        return Collected(
            [row.replace(notes={**row.notes, "answer": it.sample.text}) for row, it in zip(rows, answers, strict=True)]
        )

    def derive(
        self, actor: Actor, problems: Sequence[Problem], n: int
    ) -> tuple[list[list[Sample]], list[Problem], list[Sample]]:
        """`n` rewrites of each problem, and for each of them `x'` and `y'`."""
        contexts = [roles.asking(actor, self.request(self.rewrite_prompt, problem)) for problem in problems]
        rewrites = actor.sample(contexts, n, max_new_tokens=self.rewrite_tokens, min_new_tokens=0)

        def rewritten(problem: Problem, rewrite: Sample) -> Problem:
            question = self.request(self.derived_prompt, problem, rewrite=actor.said(rewrite)) or problem.question
            return hints.reworded(problem, prompts.with_images_of(problem, question))

        derived = [rewritten(problem, it) for problem, group in zip(problems, rewrites, strict=True) for it in group]
        responder = roles.frozen(actor, self.responder_model)
        return rewrites, derived, grouping.flat(responder.sample([*map(responder.prompt, derived)]))

    def final(
        self, responder: Actor, problems: Sequence[Problem], derived: Sequence[Problem], examples: Sequence[Sample]
    ) -> list[Graded]:
        each = [problem for problem in problems for _ in range(len(derived) // len(problems))]
        shown = zip(examples, each, strict=True)
        contexts = [
            responder.tokenizer.next_turn(it.context, it.tokens, x.question, started=x.started) for it, x in shown
        ]
        return responder.grade(each, grouping.flat(responder.sample(contexts)))

    def answer_with(self, actor: Actor, problems: Sequence[Problem], n: int, memory: Sequence[Entry]) -> list[Group]:
        rewrites, derived, examples = self.derive(actor, problems, n)
        answers = self.final(roles.frozen(actor, self.responder_model), problems, derived, examples)
        return grouping.regroup(problems, answers, rewrites)

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return [policy_loss.policy_term(rollout, self)]

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    @property
    def answers_by_reference(self) -> bool:
        return not self.responder_model

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {"reference": Snapshot()} if self.kl_weight or not self.responder_model else {}

    def other_models(self) -> Sequence[str]:
        return [self.responder_model] if self.responder_model else []

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        sizes = rollout.prompts, rollout.group_size, self.size(self.rewrite_prompt, prompt_tokens), self.rewrite_tokens
        derived = self.size(self.derived_prompt, prompt_tokens, rewrite=self.rewrite_tokens)
        asked, count = derived + rollout.max_new_tokens + self.size("{problem}", prompt_tokens), sizes[0] * sizes[1]
        answers = Load("answer", count, 1, asked, rollout.max_new_tokens, trained=False, model=self.responder_model)
        return [Load("attempt", *sizes, scored=bool(self.kl_weight)), answers]
