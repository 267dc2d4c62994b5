"""CoVo's reward: how steadily a response's steps lean to the answer that it ends with."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np

from jaxreflect.losses import consensus
from jaxreflect.methods.base import Load
from jaxreflect.methods.parts.scoring import logprobs_by_pair
from jaxreflect.methods.parts.votes import Poll
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Rollout, Sample, Tokens, hints

_ANSWER_TOKENS = 32  # For `plan`.

Cues = dict[str, Tokens]  # For each of a group's answers, the sentence that states it.


@dataclasses.dataclass(frozen=True)
class ConsistencyOptions:
    """CoVo's reward without labels, reward=consistency."""

    answer_cue: str = option(
        "The answer is \\boxed{{answer}}", "For reward=consistency: what is scored after each step."
    )
    cue_turn: str | None = option(None, "A user's turn that stands before it; None puts it into the reply itself.")
    most_steps: int = option(15, "For reward=consistency: a reply's lines are merged to this many steps.", low=1)
    scores_every_line: bool = option(False, "For reward=consistency: also score the last line, which holds the answer.")
    pooling: Literal["vector", "linear"] = option("vector", "How the replies that share an answer are pooled.")
    min_consistency: float | None = option(
        0.5, "A pool that reaches this gets 1, and any other 0; None pays its value. The authors' is 0.05 for linear."
    )


def by_consistency(actor: Actor, polls: Sequence[Poll], options: ConsistencyOptions) -> list[Group]:
    cues_of = [_cues(actor, poll, options) for poll in polls]
    steps_of = [
        [
            _steps(actor, sample, cues, options) if answer in cues else []
            for sample, answer in zip(poll.samples, poll.answers, strict=True)
        ]
        for poll, cues in zip(polls, cues_of, strict=True)
    ]
    groups = zip(steps_of, cues_of, strict=True)
    wanted = (itertools.product(steps, cues.values()) for group, cues in groups for steps in group)
    scored = logprobs_by_pair(actor, itertools.chain.from_iterable(wanted))
    mean_logprob = {pair: float(logprobs.mean()) for pair, logprobs in scored.items()}

    def graded(poll: Poll, cues: Cues, steps: Sequence[Sequence[Tokens]]) -> Group:
        def agrees(context: Tokens, answer: str | None) -> bool:
            return mean_logprob[context, cues[answer or ""]] == max(mean_logprob[context, c] for c in cues.values())

        features = [
            consensus.step_agreement([agrees(context, answer) for context in contexts] or [False])
            for contexts, answer in zip(steps, poll.answers, strict=True)
        ]
        answers = poll.numbers()
        values = consensus.pooled_consistency(answers, *np.transpose(features), vector=options.pooling == "vector")
        if options.min_consistency is not None:
            values = (values >= options.min_consistency) & (answers >= 0)
        useful = bool(cues) and values.any()
        actor.note("consistency/dropped", not useful)
        return poll.graded(values if useful else np.nan, success=float(values.max()) if values.max() > 0 else 1.0)

    return [*map(graded, polls, cues_of, steps_of)]


def _cues(actor: Actor, poll: Poll, options: ConsistencyOptions) -> Cues:
    """A unanimous group has nothing to compare, and so has none."""
    sentences = {key: hints.fill(options.answer_cue, answer=text) for key, text in poll.written.items()}
    return {key: actor.tokenizer.words(sentence) for key, sentence in sentences.items()} if len(sentences) > 1 else {}


def _line_ends(actor: Actor, sample: Sample, every_line: bool) -> list[int]:
    """The count of tokens up to the end of each line but the last, or of every line that is not blank."""
    pieces = [actor.tokenizer.decode([token]) for token in sample.tokens]
    last = max((index for index, piece in enumerate(pieces) if piece.strip()), default=0)
    ends = [index + 1 for index, piece in enumerate(pieces[:last]) if "\n" in piece]
    if not every_line:
        return ends or [0]
    return [end for start, end in itertools.pairwise([0, *ends]) if "".join(pieces[start:end]).strip()] + [last + 1]


def _merged(ends: Sequence[int], options: ConsistencyOptions) -> list[int]:
    count = min(len(ends), options.most_steps)
    return [ends[step * len(ends) // count - 1] for step in range(1, count + 1)]


def curiosity(actor: Actor, sample: Sample, options: ConsistencyOptions) -> float:
    """The mean bonus of a reply's steps, by the probabilities that it was sampled with."""
    steps = itertools.pairwise([0, *_merged(_line_ends(actor, sample, every_line=True), options)])
    return float(np.mean([consensus.step_curiosity(sample.logprobs[start:end]) for start, end in steps]))


def _steps(actor: Actor, sample: Sample, cues: Cues, options: ConsistencyOptions) -> list[Tokens]:
    """The context after each step."""
    prefixes = [sample.tokens[:end] for end in _merged(_line_ends(actor, sample, options.scores_every_line), options)]
    if options.scores_every_line and options.cue_turn is None and "\n" not in actor.tokenizer.decode(prefixes[-1][-1:]):
        prefixes[-1] += actor.tokenizer.words("\n")  # The cue begins a line, as it does after the other steps.
    if options.cue_turn is None:
        contexts = [sample.context + prefix for prefix in prefixes]
    else:
        contexts = [actor.tokenizer.next_turn(sample.context, prefix, options.cue_turn) for prefix in prefixes]
    return [context for context in contexts if actor.room(context) >= max(map(len, cues.values()))]


def load(rollout: Rollout, prompt_tokens: int, options: ConsistencyOptions) -> Load:
    contexts, size = rollout.prompts * rollout.group_size * options.most_steps, rollout.group_size
    longest = prompt_tokens + rollout.max_new_tokens + (hints.size(options.cue_turn) if options.cue_turn else 0)
    cue = hints.size(options.answer_cue, answer=_ANSWER_TOKENS)
    return Load("steps", contexts, size, longest, cue, sampled=False, trained=False, scored=True)
