"""DPO in which the policy scores each reply after the other one. Inference sees the prompt alone.

    L(beta * ([log p(y_w | x, y_l) - log p_ref(y_w | x)] - [log p(y_l | x, y_w) - log p_ref(y_l | x)]))

Nothing stands between the two replies. `reference_sees=other` also shows `p_ref` the other reply, and only then does
the loss start at `ln 2`. `eval/pair_accuracy` is DPO's, under the plain prompt.

**Paper and code.** The default is the paper's figure, and `reference_sees=other` is the code's `dpo23`. The code's
`dpo22`, which keeps only the second bracket, is not offered.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

from jaxreflect.engine.terms import Teacher, Term
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import pairs
from jaxreflect.methods.preferences.dpo import DPO
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem, Rollout, Row

_PLAIN = "plain"


@dataclasses.dataclass(frozen=True)
class InSPO(DPO):
    """DPO in which each reply is scored with the other one in its context."""

    paper = "arXiv 2512.23126"

    reference_sees: Literal["prompt", "other"] = option("prompt", "The context of p_ref: also the other reply, or not.")

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        found, sampled = pairs.draw(actor, problems, self)
        rows = pairs.rows(actor, [pair if pair and _fits(actor, pair) else None for pair in found])
        return Collected([*sampled, *(self._crossed(row, rows[index ^ 1]) for index, row in enumerate(rows))])

    def _crossed(self, row: Row, other: Row) -> Row:
        return row.replace(context=row.context + other.tokens, contexts={_PLAIN: row.context} if self._is_plain else {})

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        pairs.check_rollout(rollout, self)
        return [self.preference(Teacher("reference", _PLAIN if self._is_plain else None))]

    @property
    def _is_plain(self) -> bool:
        return self.reference_sees == "prompt" and self.form != "simpo"

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        if self.pairs != "data":
            self.check_room(actor, problem)
        elif self.unusable_pairs == "refuse" and (pair := pairs.from_data(actor, problem, self)):
            actor.require_room(problem.id, pair.chosen.context, len(pair.chosen.tokens + pair.rejected.tokens))

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        *sampled, plain = super().loads(rollout, prompt_tokens)
        crossed = plain.context_tokens + plain.new_tokens
        return [*sampled, plain._replace(context_tokens=crossed, teacher_tokens=plain.context_tokens)]


def _fits(actor: Actor, pair: pairs.Pair) -> bool:
    return len(pair.chosen.tokens + pair.rejected.tokens) <= actor.room(pair.chosen.context)
