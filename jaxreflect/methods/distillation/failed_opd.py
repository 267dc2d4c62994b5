"""GRPO, in which a stronger model corrects the advantages of failed responses, token by token. Right ones keep GRPO's.

    A_t = A - distill_weight * sg(log p(y_t) - log q(y_t))

Set `teacher_model`. A group in which all failed still learns.

In episodes with tools, `A` comes from the score plus a bonus for cheap tool use. An episode costs `c` turns with tools
and `s` calls in them, and its problem has a reference `(c*, s*)`:

    right, c <= c* and s <= s*   +0.20 down to +0.05, by the rank of (c, s) among those
    right, any other c >= 1      -0.02 down to -0.10, likewise
    wrong                        -0.1 if c < c* or c > 1.5 c*
    no answer                    -0.5

After each group the reference falls to the cost of its cheapest right episode with `c >= 1`. `cost_column` gives the
first one. `tool_cost=off` leaves the bonus out, and single replies and other environments have none.

**Paper and code.** The paper tightens the reference. The released code skips that step, which is `tool_cost=fixed`.

**Our reading.** The teacher sees nothing that the student does not, and has its vocabulary. The authors correct for
the sampler, and the cap of 2 on that is ours. They count calls and the searches within each, where we count turns and
the calls within each. As in their code, every episode is beyond a missing reference. That the first success then
becomes the reference is ours.
"""

import dataclasses

from jaxreflect.methods.distillation.self_distillation import SelfDistillation
from jaxreflect.methods.parts.distillation import Entry, Responses
from jaxreflect.methods.parts.teacher_context import View
from jaxreflect.methods.parts.teacher_terms import Kind, Support
from jaxreflect.methods.parts.teachers import Who
from jaxreflect.methods.parts.tool_costs import Reference
from jaxreflect.options import corrected


@dataclasses.dataclass(frozen=True)
class FailedOPD(SelfDistillation):
    """Shifts the advantages of failed responses by their gap to another model."""

    paper = "arXiv 2605.07177"

    teacher_sees: tuple[View, ...] = ("nothing",)
    teacher: Who = "model"
    responses: Responses = "wrong"
    divergence: Kind = "reverse"
    support: Support = "sampled"
    enters: Entry = "advantage"
    distill_weight: float = 0.05
    clip_high: float = 0.28
    dual_clip: float | None = 3.0
    sampler_cap: float | None = 2.0
    tool_cost: Reference = corrected("tightened", formerly="off")
