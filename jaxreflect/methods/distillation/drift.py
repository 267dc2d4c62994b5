"""SDPO and GRPO, mixed by how hard each problem has been. A group without a success borrows a stored one. For the first
`distill_only_steps` it is SDPO. After that, with `P` a problem's smoothed pass rate:

    hard, easy = sigmoid((0.3 - P) / 0.08), sigmoid((P - 0.7) / 0.08);  mid = (1 - hard)(1 - easy);  scaled to sum 1
    wrong, with a demonstration   (hard + 0.35 easy) JS_t
    right, with a demonstration   (0.3 hard + mid + 0.05 easy) (1 + mid g_t (b_t - 1)) l_t
    without one                   l_t
    b_t = min(2, exp(max(0, log p(y_t) - log q(y_t) - 0.2)))
    g_t = clip((d_t(q) - d_t(p)) / rhythm_scale, 0, 1)

`d_t` is the mean entropy over the `rhythm_window` tokens up to `t`, less that over as many after it, and at least 0. So
a right response is paid most where it left its teacher at a token that settles more for the teacher than for the
student. `rhythm_window=0` makes the gate `g_t` 1. Pass rates and stored successes help only if problems recur.

**Departures.** The authors' pseudocode has a gradual change of stage and a periodic reset of the counts, and their
first stage prefers the demonstration with the highest entropy. Ours has none of these.

**Our reading.** We had that pseudocode and the authors' summaries, and no training code. They give the gate as a
clipped line in a score that compares the two models' local drops in entropy. The formula of that score, its direction
and both constants are ours. So are SDPO's teacher and top K, the sum of the two losses under one normaliser, the
coefficient 1 on `mid`, and the length of the first stage.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from scipy.special import expit

from jaxreflect.engine.terms import Term
from jaxreflect.errors import UserError
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.methods.base import Collected, State
from jaxreflect.methods.parts import distillation, rhythm, teacher_context, teachers
from jaxreflect.methods.parts.distillation import TERM
from jaxreflect.methods.parts.teacher_terms import STRENGTH, Kind, Support
from jaxreflect.methods.with_teacher import GRPOWithTeacher
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Rollout, Row, grouping

_BOOSTED = "boosted_policy"
History = tuple[float, float, int]  # A problem's successes and failures, as of this step.


class Difficulty(NamedTuple):
    hard: float
    mid: float
    easy: float

    @property
    def distillation_weight(self) -> float:
        return self.hard + 0.35 * self.easy

    @property
    def policy_weight(self) -> float:
        return 0.3 * self.hard + self.mid + 0.05 * self.easy


@dataclasses.dataclass(frozen=True)
class DRIFT(rhythm.RhythmOptions, distillation.RouteOptions, GRPOWithTeacher):
    """Routes each problem between SDPO and GRPO by its pass rate, and keeps past successes as demonstrations."""

    paper = "arXiv 2606.30345"

    distill_only_steps: int = option(20, "The first stage, which is SDPO and fills the store.", low=0)
    history_decay: float = option(0.85, "A problem's counts shrink by this factor at each step.", low=0, high=1)
    history_prior: float = option(8.0, "The count at which a pass rate is trusted by half.", low=1e-9)
    hard_below: float = option(0.3, "The pass rate under which a problem is hard.", low=0, high=1)
    easy_above: float = option(0.7, "The pass rate over which a problem is easy.", low=0, high=1)
    softness: float = option(0.08, "The width of those two borders.", low=1e-9)
    teacher_sees: tuple[teacher_context.View, ...] = ("right_sibling", "stored_success")
    replaces_policy: bool = True
    # The rest are SDPO's.
    keep_thinking: bool = False
    teacher: teachers.Who = "average"
    divergence: Kind = "jensen_shannon"
    support: Support = "student_top_k"
    ratio_cap: float | None = 2.0
    sampler_cap: float | None = 2.0
    aggregation: Aggregation = "sequence_mean"

    def learn_from(self, actor: Actor, groups: Sequence[Group], state: State) -> Collected:
        histories, levels = dict(state.get("histories", {})), dict[Any, Difficulty]()
        for index, group in enumerate(groups):
            histories[group.problem.id] = self.record(histories.get(group.problem.id), group, actor.step)
            levels[index] = self.difficulty(histories[group.problem.id])
        rows = grouping.flat(distillation.scaled_by_reward_weight(self.credit(groups), groups, self.reward_weight))
        rows, metrics = distillation.teach(actor, groups, rows, state, self.annotate, self)
        share = teachers.annealed(actor.step, self)
        if actor.step < self.distill_only_steps and share:
            rows = [row.replace(advantages=0.0) for row in rows]
        else:
            rows = [_routed(row, levels[row.group], share) for row in rows]
        by_level = zip(Difficulty._fields, zip(*levels.values(), strict=True), strict=True)
        metrics |= {f"difficulty/{name}": sum(shares) / len(shares) for name, shares in by_level}
        return Collected(rows, teacher_context.remember(actor, groups, state | {"histories": histories}, self), metrics)

    def record(self, history: History | None, group: Group, step: int) -> History:
        successes, failures, seen = history or (0.0, 0.0, step)
        kept = self.history_decay ** (step - seen)
        outcomes = [verdict.correct for verdict in group.verdicts if verdict.score is not None]
        return kept * successes + sum(outcomes), kept * failures + len(outcomes) - sum(outcomes), step

    def difficulty(self, history: History) -> Difficulty:
        count = history[0] + history[1]
        trust = count / (count + self.history_prior)
        rate = trust * (history[0] + 1) / (count + 2) + (1 - trust) / 2
        hard, easy = expit((self.hard_below - rate) / self.softness), expit((rate - self.easy_above) / self.softness)
        shares = hard, (1 - hard) * (1 - easy), easy
        return Difficulty(*(float(share / sum(shares)) for share in shares))

    @property
    def routes(self) -> distillation.Routes:
        return {TERM: self.divergence}

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        terms = distillation.terms(super().terms(rollout), self.routes, rollout, self)
        boosted = distillation.term("weight", rollout, self, name=_BOOSTED, divergence="reverse", support="sampled")
        return [*terms, rhythm.gated(boosted, self)] if self.distill_weight else terms

    def __post_init__(self) -> None:
        super().__post_init__()
        distillation.check_options(self.routes, self.responses == "all", self)
        if self.enters != "loss" or not self.reward_weight:
            message = "DRIFT distils wrong responses and reinforces right ones. Keep its enters and reward_weight."
            raise UserError(message)


def _routed(row: Row, level: Difficulty, share: float) -> Row:
    if teachers.TEACHER not in row.contexts:
        return row
    taught = row.spread(row.weights[TERM])
    if not row.correct:
        return row.replace(weights={**row.weights, TERM: taught * level.distillation_weight, _BOOSTED: 0.0})
    weights = {TERM: 0.0, _BOOSTED: taught * level.policy_weight, "policy": (1 - taught) * level.policy_weight}
    return row.replace(weights=weights, extras={STRENGTH: level.mid * share})
