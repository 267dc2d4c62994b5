"""Learns to improve on a few of its own answers, so that answers can evolve at inference. The prompt holds `examples`
earlier answers, and a group of new ones gets GRPO on

    R = r(y) - r(y') - format_weight * [no answer was found in y]

`y'` is one of the examples. A group shares it, so it cancels in the advantage and only shows in the logged reward. At
inference each round's answers are the next round's examples, with no ranking.

**Departures.** The examples are the policy's, and are not trained. The two rounds of fine-tuning that come first are
left to `sft`. The paper's scorer is a reward model, which is `verifier=reward_model`.

**Our reading.** GRPO as the algorithm, and `format_weight`.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import derived
from jaxreflect.methods.parts.retry_metrics import retry_metrics
from jaxreflect.methods.reflection_method import ReflectionMethod
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout, grouping

_EVOLVE = "Here are other attempts:\n\n{rival}\n\nAny of them and yours may be wrong. Write a better answer."


@dataclasses.dataclass(frozen=True)
class EvoScale(ReflectionMethod):
    """Trains one step of improving on several earlier answers, which is repeated at inference."""

    paper = "arXiv 2505.23604"
    prompts: ClassVar = {"debate_prompt": ("rival",)}

    examples: int = option(5, "The earlier answers in a prompt (K), and the answers of a round at inference.", low=2)
    debate_prompt: str = option(_EVOLVE, "Follows the first example, and shows the others as {rival}.")
    keep_thinking: bool = option(False, "Whether {rival} includes their thinking.")
    format_weight: float = option(0.1, "Taken from a reply in which the verifier finds no answer (lambda).", low=0)

    def run_stages(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        earlier = actor.attempt(problems, self.examples)
        groups = self._evolve(actor, [group.members for group in earlier], actor.rollout.group_size)
        rewards = []
        for group, old in zip(groups, earlier, strict=True):
            is_broken = np.array([verdict.answer is None for verdict in group.verdicts])
            rewards.append(group.rewards - (old.verdicts[0].score or 0) - self.format_weight * is_broken)
        first = [old.members[0] for group, old in zip(groups, earlier, strict=True) for _ in group.samples]
        rows = grouping.logged(earlier) + grouping.flat(self.credit(groups, "retry", rewards))
        return Collected(rows, metrics=retry_metrics(len(problems), first, grouping.members(groups)))

    def _evolve(self, actor: Actor, populations: Sequence[Sequence[Graded]], n: int) -> list[Group]:
        quote = actor.plain_text if self.keep_thinking else actor.said
        rivals = ("\n\n".join(quote(it.sample) for it in others) for _, *others in populations)
        requests = [
            self.request(self.debate_prompt, it[0], rival=text) for it, text in zip(populations, rivals, strict=True)
        ]
        return derived.attempt_derived(actor, [derived.as_first(actor, it[0]) for it in populations], requests, n)

    def further_attempts(self, actor: Actor, attempts: Sequence[Graded], count: int) -> list[Sequence[Graded]]:
        actor = derived.varied(actor)
        more = actor.attempt([attempt.problem for attempt in attempts], self.examples - 1)
        populations = [[attempt, *group.members] for attempt, group in zip(attempts, more, strict=True)]
        rounds: list[Sequence[Graded]] = []
        for _ in range(count):
            populations = [group.members for group in self._evolve(actor, populations, self.examples)]
            rounds.append([population[0] for population in populations])
        return rounds

    def second_attempts(self, actor: Actor, attempts: Sequence[Graded]) -> Sequence[Graded]:
        return self.further_attempts(actor, attempts, 1)[0]

    def stage_loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        request = self.size(self.debate_prompt, prompt_tokens, rival=(self.examples - 1) * (rollout.max_new_tokens + 2))
        attempt, retry = derived.loads(rollout, prompt_tokens, request, trains_attempts=False)
        return [attempt._replace(samples=self.examples), retry]
