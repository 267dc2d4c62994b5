"""The policy reads some example questions and writes new ones. It answers each several times, takes the commonest
answer as the label, and trains on the questions of middling difficulty. Only the answers are trained, and no labels are
used.

    R = [a = the commonest answer], for a question whose mean R is from `least_agreement` to `most_agreement`
    A = R standardised over the batch's tokens

A question is rejected if it is a near-copy of an example or of another new one, has too few or too many words, or
matches `rejected_pattern`. Writing goes on until the batch is full, for at most `batches` batches.

**Departures.** Questions are written in each step, where the code writes 2,000 at a time. The step's problems are the
seed questions. Answers are equal if their numbers or their texts are. The KL is a loss. The prompt is ours.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, ClassVar

from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import advantages, draws, pool, proposals, rewards, votes
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, Rollout, grouping, hints
from jaxreflect.tasks import overlap
from jaxreflect.tasks.ballots import Form

_PROPOSE = (
    "Here are some questions:\n\n{examples}\n\nWrite one new question of the same kind. Reply with the question alone."
)
_REJECTED = r"(?i)^[^\w\\$(]|^[^\x00-\x7f]|\b(images?|pictures?|graphs?|figures?|files?|draw|plot)\b"


@dataclasses.dataclass(frozen=True)
class SeRL(pool.PoolOptions, proposals.ProposalOptions, Staged):
    """Writes its own questions, and takes the majority's answer to each as the label."""

    paper = "arXiv 2505.20347"
    prompts: ClassVar = {"propose_prompt": ("examples",)}

    propose_prompt: str = option(_PROPOSE, "Asks for a new question, after the {examples}.")
    examples: int = option(8, "The example questions in each request. Up to a quarter were written earlier.", low=1)
    proposal_temperature: float = option(0.8, "The temperature at which questions are written.", low=0)
    max_overlap: float = option(0.7, "A question is rejected if its ROUGE-L with another is above this.", low=0, high=1)
    fewest_words: int = option(4, "A shorter question is rejected.", low=1)
    most_words: int = option(150, "A longer one is rejected.", low=1)
    rejected_pattern: str = option(_REJECTED, "So is one that matches this.")
    votes_on: Form = option("final", "A reply's final answer (boxed, tagged or its last value), or the whole reply.")
    least_agreement: float = option(0.2, "The lowest mean reward of a question that is trained on.", low=0, high=1)
    most_agreement: float = option(0.8, "The highest.", low=0, high=1)
    batches: int = option(4, "The most batches of questions that a step writes.", low=1)
    kl_weight: float = 1e-4

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        kept, dropped, voting = list[Group](), list[Group](), votes.VoteOptions(votes_on=self.votes_on)
        for _ in range(self.batches):
            new = self._questions(actor, problems, state or [], [group.problem for group in (*kept, *dropped)])
            for poll in votes.take_polls(actor, new, [actor.rollout.group_size] * len(new), voting):
                group = votes.by_majority(poll, voting)
                actor.note("proposals/in_band", in_band := self.is_in_band(group))
                (kept if in_band and len(kept) < len(problems) else dropped).append(group)
            if len(kept) == len(problems):
                break
        rows = [
            *advantages.whitened(grouping.flat(self.credit(kept)), self),
            *grouping.logged(dropped, first=len(kept)),
        ]
        logged = rewards.with_true_verdicts(actor, rows, [group.problem for group in (*kept, *dropped)])
        return Collected(logged, pool.with_added(state or [], (pool.entry(group.problem) for group in kept), self))

    def is_in_band(self, group: Group) -> bool:
        return bool(self.least_agreement <= group.rewards.mean() <= self.most_agreement)

    def _questions(
        self, actor: Actor, seeds: Sequence[Problem], earlier: Sequence[pool.Entry], pending: Sequence[Problem]
    ) -> list[Problem]:
        def request() -> str:
            shown = pool.draw(actor, earlier, self.examples // 4)
            shown += draws.shuffled(actor.rng(), seeds, self.examples - len(shown))
            return self.request(self.propose_prompt, shown[-1], examples="\n\n".join(it.question for it in shown))

        written = proposals.write(actor, [request() for _ in seeds], 1, self, temperature=self.proposal_temperature)
        known, found = [problem.question for problem in (*seeds, *pending)], list[Problem]()
        for seed, [sample] in zip(seeds, written, strict=True):
            text = proposals.text_of(actor, sample)
            problem = proposals.as_problem(actor, seed, sample, text, self) if self.accepts(text, known) else None
            actor.note("proposals/valid", bool(problem))
            if problem:
                known.append(text)
                found.append(problem)
        return found

    def accepts(self, question: str, others: Sequence[str]) -> bool:
        is_plain = self.fewest_words <= len(question.split()) <= self.most_words
        return is_plain and not (
            re.search(self.rejected_pattern, question) or overlap.is_near_copy(question, others, self.max_overlap)
        )

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def __post_init__(self) -> None:
        super().__post_init__()
        hints.check_pattern("method.rejected_pattern", self.rejected_pattern)

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        proposals.require_text(problem, "serl")

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        shown = self.examples * prompt_tokens + self.examples // 4 * self.proposal_tokens
        return [
            proposals.attempts_load(rollout.prompts, rollout.group_size, rollout, prompt_tokens, self),
            proposals.load(
                rollout.prompts, 1, self.size(self.propose_prompt, prompt_tokens, examples=shown), self, trained=False
            ),
        ]

    @property
    def needs_verifier(self) -> bool:
        return False
