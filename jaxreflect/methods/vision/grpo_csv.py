"""TimeSearch-R's GRPO with completeness self-verification, for the environment `frame_search`. An answer can be right
although the search found nothing of use. So after a right episode the policy answers again, from the question and the
frames that it searched for, without the preview or its own reasoning. With `a` and `a2` for the two scores:

    R = [well-formed] + 0.5 a + completeness_weight * a * a2,    A = R - the group's mean

In the product, a score above 0.5 counts as 1. Without a search `a2` is 0. The second answer is never trained.

**Departures.** A search names an interval and no query, so no image-text encoder picks its frames. The paper begins
with SFT, which is a run of `sft`. Its script trains on an earlier batch in place of a flat one, and the nearest choice
here is `refills`. The prompts are ours.

**Our reading.** An episode is well-formed if it ends in an answer and all its actions could be read. No think block is
required. The second answer is a turn in the same environment, so it keeps the rules, and a further search scores 0.
"""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from jaxreflect.losses.advantages import Scale
from jaxreflect.methods.base import Collected, Load, State
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts import prompts
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Rollout, Start, grouping
from jaxreflect.rollout.episodes import episode_of

_ANSWER_WEIGHT = 0.5


def found(attempt: Graded) -> str:
    """What an episode's searches returned."""
    return "\n".join(turn.outcome for turn in episode_of(attempt).turns[:-1] if turn.valid)


def is_well_formed(attempt: Graded) -> bool:
    episode = episode_of(attempt)
    return episode.end == "done" and all(turn.valid for turn in episode.turns)


@dataclasses.dataclass(frozen=True)
class GRPOCSV(GRPO):
    """Pays more for a right answer that the searched frames alone would give."""

    paper = "arXiv 2511.05489"
    needs_environment: ClassVar[bool] = True

    completeness_weight: float = option(0.5, "The reward for being right again from the searched frames alone.", low=0)
    answer_again_prompt: str = option("Do not search. Answer from these frames.", "Follows the searched frames.")
    advantage_scale: Scale = "none"
    kl_weight: float = 0.005

    def learn_from(self, actor: Actor, groups: Sequence[Group], state: State) -> Collected:
        attempts = grouping.members(groups)
        first = np.concatenate([group.rewards for group in groups])  # a
        scores = np.array([first, self.second_scores(actor, attempts)])
        complete = np.where(scores > 0.5, 1, scores).prod(0)
        rewards = np.array([*map(is_well_formed, attempts)]) + _ANSWER_WEIGHT * first
        rewards += self.completeness_weight * complete

        actor.note("searched", *(bool(found(attempt)) for attempt in attempts))
        actor.note("complete", *complete[~np.isnan(complete)])
        by_group = grouping.split(rewards, [group.samples for group in groups])
        return Collected(grouping.flat(self.credit(groups, rewards=[*map(np.array, by_group)])), state)

    def second_scores(self, actor: Actor, attempts: Sequence[Graded]) -> list[float]:
        """`a2`. It is not sampled where `a` is 0, since only their product counts."""

        def from_found_alone(attempt: Graded) -> Start:
            opening = episode_of(attempt).turns[0].position._replace(observation=found(attempt))
            note = prompts.request(self.answer_again_prompt, attempt, self)
            return Start(attempt.problem, note, position=opening, follows=attempt.sample.number, turns=1)

        asked = [index for index, attempt in enumerate(attempts) if attempt.verdict.score and found(attempt)]
        answers = actor.play([from_found_alone(attempts[index]) for index in asked]) if asked else []
        return grouping.replaced([0.0] * len(attempts), asked, [np.nansum(answer.rewards) for answer in answers])

    def __post_init__(self) -> None:
        super().__post_init__()
        prompts.check_options({"answer_again_prompt": ()}, self)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        episodes, *others = super().loads(rollout, prompt_tokens)
        context = prompt_tokens + rollout.max_new_tokens + prompts.size(self.answer_again_prompt, prompt_tokens, self)
        again = Load("again", episodes.contexts * episodes.samples, 1, context, rollout.turn_tokens, trained=False)
        return [episodes, *others, again]
