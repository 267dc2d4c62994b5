"""The initial model writes a group of traces, and DPO prefers the one whose final answer it was surest of to the one
that it was least sure of. No labels are used.

    confidence = the mean, over the answer's tokens, of the highest probability less the second highest

A trace without a final answer takes no part. `confidence/lead_if_right` is the confidence of the right traces less that
of the wrong ones, where the verifier can tell. The method can only work where that is clearly above 0, and
a run warns otherwise.

**Departures.** The traces are sampled, where the paper decodes greedily from each of the likeliest first tokens. Its
variant with a reward model and PPO is not offered.

**Our reading.** We read no formula. The measure is that of chain-of-thought decoding (arXiv 2402.10200).
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from jaxreflect.methods.base import Collected, Load, Snapshot
from jaxreflect.methods.on_pairs import OnPairs
from jaxreflect.methods.parts import pairs, rewards, scoring, spans
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem, Rollout, Sample, grouping
from jaxreflect.tasks.ballots import ballot
from jaxreflect.tasks.problem import Mark


@dataclasses.dataclass(frozen=True)
class RLSF(OnPairs):
    """Prefers the trace whose final answer the initial model was surest of."""

    paper = "arXiv 2507.21931"

    confidence_over: Literal["answer", "reply"] = option("answer", "The tokens of the final answer, or all of them.")

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        frozen = actor.acting_as("reference")
        traces = frozen.sample([*map(actor.prompt, problems)], actor.rollout.group_size)
        samples = grouping.flat(traces)
        found = [self._confidence(actor, *pair) for pair in zip(samples, scoring.leads(frozen, samples), strict=True)]
        groups = [*map(grouping.with_scores, problems, traces, grouping.split(found, traces))]

        logged = rewards.with_true_verdicts(actor, grouping.logged(groups), problems)
        right, wrong = (
            [r.reward for r in logged if r.reward is not None and r.notes["correct"] is it] for it in (True, False)
        )
        lead = float(np.mean(right) - np.mean(wrong)) if right and wrong else None
        paired = pairs.rows(actor, [pairs.best_and_worst(actor, group) for group in groups])
        return Collected([*logged, *paired], metrics={"confidence/lead_if_right": lead})

    def _confidence(self, actor: Actor, sample: Sample, leads: np.ndarray) -> float:
        answer = ballot(actor.said(sample), "final") if actor.is_graded(sample) else None
        if not answer or (start := sample.text.rfind(answer.written)) < 0:
            return np.nan
        span = spans.marked_tokens(actor.tokenizer, sample.tokens, Mark(start, start + len(answer.written), ""))
        return float(np.mean(leads[span.start : span.end] if self.confidence_over == "answer" else leads))

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {"reference": Snapshot()}

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        [traces] = super().loads(rollout, prompt_tokens)
        return [
            traces._replace(trained=False, scored=True),
            pairs.load(rollout.prompts, prompt_tokens, traces.new_tokens),
        ]

    @property
    def needs_verifier(self) -> bool:
        return False
