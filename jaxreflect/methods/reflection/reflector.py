"""Pays a marked reflection if the reply ends well, and charges for it if not. With `ok` the verifier's verdict:

    R = ok + reflection_weight * [it reflected] * (2 ok - 1)

**Paper and code.** The paper standardises `R`. The code standardises each of its two parts and then adds them, which is
`by_parts=True`.

**Departures.** The paper is about harmful requests, and its verifier is a judge of the final part. Its first stage, in
which a teacher's reflections are spliced into sampled replies and imitated, is left to `sft` on your data.
"""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from jaxreflect.methods.base import Collected, State
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts.credit import RewardPart, credit_by_parts, shaped
from jaxreflect.options import option, pattern
from jaxreflect.rollout import Actor, Group, grouping


@dataclasses.dataclass(frozen=True)
class Reflector(GRPO):
    """Rewards a reflection that leads to a good ending, and charges for one that does not."""

    paper = "arXiv 2605.20654"

    marker_pattern: str = pattern("<reflection>", "A reply that has this has reflected.")
    reflection_weight: float = option(0.3, "The reward or the charge for that (lambda).", low=0)
    by_parts: bool = option(False, "Standardise the verdict and the reflection's reward apart, and then add them.")

    def learn_from(self, actor: Actor, groups: Sequence[Group], state: State) -> Collected:
        ok = np.concatenate([shaped(group, lambda attempt: attempt.verdict.correct) for group in groups])
        reflected = np.array([bool(re.search(self.marker_pattern, it.sample.text)) for it in grouping.members(groups)])
        bonus, weight = reflected * (2 * ok - 1), self.reflection_weight
        actor.note("reflection/share", *reflected)
        actor.note("reflection/paid", *bonus[~np.isnan(bonus)])
        parts = [RewardPart(ok), RewardPart(bonus, weight)] if self.by_parts else [RewardPart(ok + weight * bonus)]
        return Collected(credit_by_parts(groups, parts, self), state)
