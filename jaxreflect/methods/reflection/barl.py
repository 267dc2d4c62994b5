"""Credits each step of the reasoning by its progress under several hypotheses about the answer. The hypotheses `a_i`
are the group's answers and the gold one. `b_i(t)` is the geometric mean of the probabilities of `a_i`'s tokens, if the
model has to answer after `t` steps.

    r_i(t) = b_i(t + 1) - b_i(t)
    w_i(t) is proportional to b_i(t) * exp(-mismatch_weight * sum over u < t of |r_gold(u) - r_i(u)|)
    V(t)   = r + sum_i w_i(t) * (b_i(last) - b_i(t))

`V` is standardised over all of the batch's tokens, and is then the advantage. All of that follows the authors' code,
which has five samples for each problem. Each step of each reply is scored once for each hypothesis.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxreflect.engine.terms import Term
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.methods.base import Collected, Load, Method, Snapshot
from jaxreflect.methods.parts import policy_loss, scoring
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, Rollout, Sample, hints

_LONGEST_ANSWER = 20  # In characters. A longer one is no hypothesis.


@dataclasses.dataclass(frozen=True)
class BARL(policy_loss.LossOptions, Method):
    """Values each step by its progress towards the answers that are still plausible."""

    paper = "arXiv 2505.20561"

    step_tokens: int = option(128, "The tokens of a step.", low=1)
    mismatch_weight: float = option(1.0, "How fast a hypothesis fades that mispredicts the progress (beta).", low=0)
    answer_cue: str = option(
        "\nSo the answer is \\boxed{ {answer}}.", "Closes the reasoning. It is scored from {answer} on."
    )
    cue_turn: str | None = option(None, "If set, a user's turn that stands between the reasoning and the cue.")
    aggregation: Aggregation = "sequence_mean"

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        groups = actor.attempt(problems)
        played = [(index, it, _hypotheses(group)) for index, group in enumerate(groups) for it in group.members]
        scored = [(index, it, answers) for index, it, answers in played if it.verdict.score is not None]
        asked = [self._pairs(actor, attempt.sample, answers) for _, attempt, answers in scored]
        logprobs = scoring.logprobs_by_pair(actor, (pair for steps in asked for pairs in steps for pair in pairs))
        values = []
        for (_, attempt, answers), steps in zip(scored, asked, strict=True):
            beliefs = np.exp([[logprobs[pair].mean() for pair in pairs] for pairs in steps])
            by_step = (attempt.verdict.score or 0) + progress(beliefs, self.mismatch_weight)
            values.append(np.repeat(by_step, self.step_tokens)[: len(attempt.sample.tokens)])
            actor.note("hypotheses", len(answers))
            actor.note("gold_progress", beliefs[-1, 0] - beliefs[0, 0])
        every = np.concatenate(values or [np.zeros(1)])
        credited = (
            (index, it, (its - every.mean()) / (every.std() + 1e-8))
            for (index, it, _), its in zip(scored, values, strict=True)
        )
        rows = [attempt.row("attempt", index, mask=True, advantages=its) for index, attempt, its in credited]
        return Collected(rows + [it.row("attempt", index) for index, it, _ in played if it.verdict.score is None])

    def _pairs(self, actor: Actor, sample: Sample, answers: Sequence[str]) -> list[list[scoring.Pair]]:
        """For each number of steps from 0, a context and a continuation for each answer."""
        opening, _, ending = self.answer_cue.partition("{answer}")
        tokenizer, reasoning = actor.tokenizer, actor.without_stop_token(sample.tokens)
        begun = [reasoning[:end] for end in range(0, len(sample.tokens) + self.step_tokens, self.step_tokens)]
        contexts = [
            tokenizer.next_turn(sample.context, it, self.cue_turn) if self.cue_turn else (*sample.context, *it)
            for it in begun
        ]
        cue, space = tokenizer.words(opening.rstrip(" ")), " " * opening.endswith(" ")  # A space opens a word's token.
        return [
            [((*context, *cue), tokenizer.words(space + answer + ending)) for answer in answers] for context in contexts
        ]

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return policy_loss.terms(rollout, self)

    def __post_init__(self) -> None:
        policy_loss.check_options(self)
        hints.check_fields("method.answer_cue", self.answer_cue, needed=["answer"])

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        hints.answer_of(problem, "barl")
        self.check_room(actor, problem)

    def snapshots(self) -> Mapping[str, Snapshot]:
        return policy_loss.snapshots(self)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        count = rollout.prompts * rollout.group_size * (2 + rollout.max_new_tokens // self.step_tokens)
        context = prompt_tokens + rollout.max_new_tokens + hints.size(self.answer_cue + (self.cue_turn or ""))
        sizes = count, rollout.group_size + 1, context, _LONGEST_ANSWER + len(self.answer_cue.partition("{answer}")[2])
        beliefs = Load("belief", *sizes, sampled=False, trained=False, scored=True)
        return [*super().loads(rollout, prompt_tokens), beliefs]


def _hypotheses(group: Group) -> list[str]:
    """The gold answer comes first, as a right reply has written it if there is one."""
    found = [(it.answer, it.correct) for it in group.verdicts if it.answer and len(it.answer) <= _LONGEST_ANSWER]
    gold = next((answer for answer, is_right in found if is_right), str(group.problem.answer))
    return list(dict.fromkeys([gold, *(answer for answer, is_right in found if not is_right)]))


def progress(beliefs: np.ndarray, mismatch_weight: float) -> np.ndarray:
    """`[K]`: the expected remaining progress before each step, from `beliefs [K + 1, M]` with the gold answer first."""
    gains = np.diff(beliefs, axis=0)
    mismatches = np.abs(gains - gains[:, :1])
    weights = beliefs[:-1] * np.exp(-mismatch_weight * (mismatches.cumsum(0) - mismatches))
    return (weights * (beliefs[-1] - beliefs[:-1])).sum(1) / np.maximum(weights.sum(1), 1e-300)
