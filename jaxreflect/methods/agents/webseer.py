"""A wrong answer does not end a training episode: the model is told its score, and goes on. Each further submission
costs a share of the reward. With `s` the score of the last of `n` submissions, GRPO has the reward

    R = s * discount^(n - 1) - max(0, length - (1 - length_share) limit) / (length_share * limit)

An episode that never submits has `s` = 0. Evaluation allows one submission.

**Paper and code.** The code's `s` is the best recall so far, which pays for long answers. Here it is the environment's
reward, and `env.options.metric=f1` gives the paper's.

**Departures.** The cold start on chains of answers and checks is left to `sft`. The paper finds it necessary.
"""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

from jaxreflect.losses import overlong_penalty
from jaxreflect.methods.base import Load, State
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts import credit, prompts, turn_control
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout, Start
from jaxreflect.rollout.episodes import episode_of


@dataclasses.dataclass(frozen=True)
class WebSeer(GRPO):
    """Lets an episode go on after a wrong answer, and discounts the reward for each further submission."""

    needs_environment: ClassVar[bool] = True

    discount: float = option(0.8, "Multiplies the reward for each submission after the first.", low=0, high=1)
    length_share: float = option(0.273, "Over this last share of the token limit, a penalty rises to 1.", low=0, high=1)
    resubmit_prompt: str = option(
        "That answer scored {score} of 1. Think again, search if you need to, and answer again.",
        "What follows a wrong submission.",
    )
    clip_high: float = 0.28
    kl_weight: float = 1e-4

    def judge(self, actor: Actor, problems: Sequence[Problem], sizes: Sequence[int], state: State) -> list[Group]:
        submitted, limit = set[int | None](), actor.rollout.max_new_tokens

        def after_turn(attempt: Graded) -> list[Start]:
            episode = episode_of(attempt)
            if episode.end != "done":
                return turn_control.going_on(attempt)
            submitted.add((last := episode.turns[-1]).number)
            if not attempt.failed or len(episode.turns) >= actor.rollout.max_turns:
                return []
            told = prompts.request(self.resubmit_prompt, attempt, self, score=f"{last.reward:.2g}")
            reopened = last.position._replace(observation=told, role="user")  # The state from before the answer.
            return [turn_control.start_after(attempt)._replace(position=reopened)]

        def reward(attempt: Graded) -> float:
            scores = [turn.reward for turn in episode_of(attempt).turns if turn.number in submitted]
            actor.note("submissions", len(scores))
            margin = self.length_share * limit
            late = margin and overlong_penalty(len(attempt.sample.tokens), limit=limit, margin=margin)
            return (scores[-1] * self.discount ** (len(scores) - 1) if scores else 0.0) - float(late)

        groups = turn_control.play_by_turns(actor, problems, sizes, lambda attempts, _: [*map(after_turn, attempts)])
        return credit.reshaped(groups, reward)

    def __post_init__(self) -> None:
        super().__post_init__()
        prompts.check_options({"resubmit_prompt": ("score?",)}, self)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        return [*super().loads(rollout, prompt_tokens), turn_control.load(rollout, prompt_tokens)]
