"""Two answers of a group are set against each other: one as the model's own turn, and the other as a rival's. A second
group replies to that. Each group is standardised on its own, and both are trained in one batch with DAPO's loss.

**Departures.** Groups with equal rewards are dropped, and only `refills` samples others in their place. Rewards are the
verifier's, and not +1 and -1, which standardise to the same. At inference one rival is sampled for one round, where the
paper has five debaters. The prompt is ours.

**Our reading.** We had third parties' notes, and no code. The problems that are debated are the first ones whose groups
were not dropped. Replies are scored in the debate's context, and the two quoted answers are not trained there.
"""

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from jaxreflect.engine.rows import flat_share
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import draws
from jaxreflect.methods.parts.retries import retry
from jaxreflect.methods.parts.retry_metrics import retry_metrics
from jaxreflect.methods.reflection_method import ReflectionMethod
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout, Row, Sample, grouping

_DEBATE = """Another solver answered:

{rival}

Weigh that against your own answer. Then give your whole answer again, whether or not it has changed."""


@dataclasses.dataclass(frozen=True)
class SDRL(ReflectionMethod):
    """Also trains a second group, which answers after seeing two of the first group's answers disagree."""

    paper = "arXiv 2601.22297"
    prompts: ClassVar = {"debate_prompt": ("rival",)}

    debate_prompt: str = option(_DEBATE, "Follows the first answer of a pair.")
    pairs: Literal["frequent", "random"] = option("frequent", "One each of the two commonest answers, or any two.")
    debated_share: float = option(0.5, "The most of a step's problems that are debated.", low=0, high=1)
    debate_size: int = option(8, "Replies to each pair.", low=2)
    clip_high: float = 0.28

    def run_stages(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        attempts, rng = actor.attempt(problems), actor.rng()
        first = self.credit(attempts)
        debated = [index for index, rows in enumerate(first) if _is_mixed(rows)][: self._most_debated(len(problems))]
        pairs = [self._pair(attempts[index], rng) for index in debated]
        defended, rivals = [answer for answer, _ in pairs], [rival.sample for _, rival in pairs]
        replies = self._debate(actor, defended, rivals, self.debate_size)

        sizes = [range(self.debate_size * (index in debated)) for index in range(len(problems))]
        groups = first + self.credit(grouping.regroup(problems, replies, sizes), "debate")
        rows = [row if _is_mixed(group) else row.untrained() for group in groups for row in group]
        metrics = retry_metrics(len(problems), grouping.flat([one] * self.debate_size for one in defended), replies)
        return Collected(rows, metrics={**metrics, "flat_groups": flat_share(grouping.flat(groups))})

    def _most_debated(self, problems: int) -> int:
        return math.ceil(self.debated_share * problems)

    def _pair(self, group: Group, rng: np.random.Generator) -> list[Graded]:
        shuffled = draws.shuffled(rng, group.members)
        answers = [attempt.verdict.answer for attempt in shuffled]
        common = collections.Counter(filter(None, answers)).most_common(2)
        if self.pairs == "random" or len(common) < 2:
            return shuffled[:2]
        return [shuffled[answers.index(common[side][0])] for side in rng.permutation(2)]

    def _debate(self, actor: Actor, answers: Sequence[Graded], rivals: Sequence[Sample], n: int) -> list[Graded]:
        pairs = zip(answers, map(actor.plain_text, rivals), strict=True)
        requests = [self.request(self.debate_prompt, answer, rival=rival) for answer, rival in pairs]
        return grouping.members(retry(actor, answers, requests, n))

    def second_attempts(self, actor: Actor, attempts: Sequence[Graded]) -> Sequence[Graded]:
        temperature = actor.rollout.temperature or 1.0  # A greedy rival would only repeat the first answer.
        rivals = actor.sample([attempt.sample.context for attempt in attempts], temperature=temperature)
        return self._debate(actor, attempts, grouping.flat(rivals), 1)

    def stage_loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        answer = rollout.max_new_tokens
        context = prompt_tokens + answer + self.size(self.debate_prompt, prompt_tokens, rival=answer)
        debate = Load("debate", max(self._most_debated(rollout.prompts), 1), self.debate_size, context, answer)
        return [*super().stage_loads(rollout, prompt_tokens), debate]


def _is_mixed(rows: Sequence[Row]) -> bool:
    return any(row.advantages for row in rows)
