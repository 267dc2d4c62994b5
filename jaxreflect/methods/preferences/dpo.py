"""Raises the preferred reply of each pair against the other, with no reward model. `form` chooses the loss:

    dpo      L(beta * (h(y_w) - h(y_l)))
    ipo      (h(y_w) / |y_w| - h(y_l) / |y_l| - 1 / (2 beta))^2                               arXiv 2310.12036
    simpo    L(beta * (log p(y_w) / |y_w| - log p(y_l) / |y_l|) - target_margin)              arXiv 2405.14734

`label_smoothing` e turns `L(m)` into `(1 - e) L(m) + e L(-m)`. SimPO keeps no copy of the initial model, and wants a
`beta` near 2. Both log-probabilities may fall while the margin grows, so watch `preference/chosen_logprob`.

`rollout.prompts` is the number of pairs in a step. An evaluation gives `eval/pair_accuracy`: how often the preferred
reply has the higher value in the loss above. It also samples answers if the verifier can grade them.

**Departures.** IPO divides by the lengths, as TRL does. A reply is trained up to the token that ends its turn, without
what the chat template writes after that. A pair that is too long is refused or skipped, and never cut.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxreflect.engine.terms import Term
from jaxreflect.methods.base import Collected, Load, Snapshot
from jaxreflect.methods.on_pairs import OnPairs
from jaxreflect.methods.parts import pairs
from jaxreflect.rollout import Actor, Problem, Rollout


@dataclasses.dataclass(frozen=True)
class DPO(pairs.PairOptions, OnPairs):
    """Raises the likelihood of each preferred reply against that of a rejected one."""

    paper = "arXiv 2305.18290"

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        found, sampled = pairs.draw(actor, problems, self)
        return Collected([*sampled, *pairs.rows(actor, found)])

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        pairs.check_rollout(rollout, self)
        return super().terms(rollout)

    def held_out_metrics(self, actor: Actor, problems: Sequence[Problem]) -> Mapping[str, float]:
        replies = [reply for pair in pairs.draw(actor, problems, self)[0] if pair for reply in pair[:2]]
        texts = [reply.context for reply in replies], [reply.tokens for reply in replies]

        def logprobs(weights: str) -> np.ndarray:
            return np.array([each.sum() for each in actor.score(*texts, weights, temperature=1.0)])

        ratios = logprobs("policy") - (0 if self.form == "simpo" else logprobs("reference"))
        ratios /= 1 if self.form == "dpo" else np.array([len(reply.tokens) for reply in replies])
        return pairs.held_out_metrics(self.beta * (ratios[::2] - ratios[1::2]))

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def check(self, actor: Actor, problem: Problem) -> None:
        pairs.check_problem(actor, problem, self)

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {**super().snapshots(), **pairs.snapshots(self)}

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        return pairs.loads(rollout, prompt_tokens, self)

    @property
    def needs_verifier(self) -> bool:
        return self.pairs != "data"

    @property
    def has_held_out_metrics(self) -> bool:
        """The policy's own pairs change as it learns, so their accuracy would not compare between steps."""
        return self.pairs != "policy"
