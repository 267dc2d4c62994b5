"""The live policy scores each of its own replies from 0 to 100, with no reference.

    R = (score + 1) / 100 for a reply in the right form, and 0 for any other

The paper trains translation. Late in its runs, replies learnt marks that the judge liked and readers did not, so watch
`first_accuracy` or read the rollouts.

**Departures.** Rewards are divided by 100, which `z` undoes. SSR-X, which adds an outside metric, is not offered. The
prompt is ours.

**Our reading.** We had a third party's note. The sum of the two rewards and the greedy judge are ours.
"""

import dataclasses
import re
from collections.abc import Sequence

from jaxreflect.methods.base import State
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts import judges, ratings
from jaxreflect.methods.parts.rewards import Source
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem, hints

_SCORE = ratings.SHOWING + "How well does the response do what was asked? End with a score from 0 to 100."


@dataclasses.dataclass(frozen=True)
class SSRZero(GRPO):
    """Takes the policy's own score of each reply as the reward, if the reply has the right form."""

    paper = "arXiv 2505.16637"

    form_pattern: str = option(r"(?s)<answer>.+</answer>\s*$", "What a reply must hold after any thinking.")
    form_reward: float = option(0.01, "Added to the judge's score, which runs from 0 to 1, for that form.", low=0)
    reward: Source = "judge"
    judge_prompt: str = _SCORE
    judge_scale: judges.Scale = "score"
    judge_range: tuple[float, ...] = (0.0, 100.0)
    judge_temperature: float = 0.0

    def judge(self, actor: Actor, problems: Sequence[Problem], sizes: Sequence[int], state: State) -> list[Group]:
        def with_form(reply: Graded) -> Graded:
            is_formed, score = re.search(self.form_pattern, actor.said(reply.sample)), reply.verdict.score
            actor.note("form/kept", bool(is_formed))
            paid = 0.0 if not is_formed else None if score is None else score + self.form_reward
            return reply._replace(verdict=dataclasses.replace(reply.verdict, score=paid))

        groups = super().judge(actor, problems, sizes, state)
        return [Group.of(group.problem, [*map(with_form, group.members)]) for group in groups]

    def __post_init__(self) -> None:
        super().__post_init__()
        hints.check_pattern("method.form_pattern", self.form_pattern)
