"""A turn is paid by how much its result raises the probability of the right answer. That answer appears only in these
scoring passes, and never in the context that the model acts in.

    s_t = mean log p(answer's tokens | the context after t turns),   gain_t = exp(s_t) - exp(s_(t-1))
    A_t = sum over k >= t of discount^(k - t) z_k

`z` standardises a group's gains together, and its last turns' rewards apart. The paper's last reward is the F1 of the
answer, which is `env.options.metric=f1`.

**Paper and code.** The gain is the code's, and `gains=log` that of the revised paper. The advantage is the revised
paper's; the code's subtracts the mean return at each token position. `unanswered_reward` is the code's, which also
gives it for a broken tag; here that only costs a turn.

**Departures.** Each prefix is scored in a pass of its own, and the cue's own tokens count in `s`. Of several right
answers the first is scored.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from jaxreflect.losses import centred_by, discounted_returns
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.multi_turn import MultiTurn
from jaxreflect.methods.parts.scoring import gold_cue, logprobs_by_pair
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Problem, Rollout, grouping, hints
from jaxreflect.rollout.episodes import episode_of, outcome_metrics, turn_rows


@dataclasses.dataclass(frozen=True)
class IGPO(MultiTurn):
    """Pays each search by how much it raises the probability of the right answer."""

    paper = "arXiv 2510.14967"

    answer_cue: str = option("<answer>{answer}</answer>", "The text that is scored in place of each turn.")
    gains: Literal["probability", "log"] = option("probability", "A gain is a difference of exp(s), or of s.")
    discount: float = option(1.0, "Discount factor (gamma) applied to each later turn's credit.", low=0, high=1)
    unanswered_reward: float = option(-2.0, "The last reward of an episode that a limit ends.")
    kl_weight: float = 0.001

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        groups, cues = actor.attempt(problems), [gold_cue(actor, problem, self.answer_cue) for problem in problems]
        played = [(attempt, index) for index, group in enumerate(groups) for attempt in group.members]
        asked = [[(turn.context, cues[group]) for turn in episode_of(attempt).turns] for attempt, group in played]
        scores = {pair: of_cue.mean() for pair, of_cue in logprobs_by_pair(actor, grouping.flat(asked)).items()}  # s_t

        rewards, compared_with = [], []
        for (attempt, group), prefixes in zip(played, asked, strict=True):
            rewards.append(paid := self.turn_rewards(actor, attempt, [scores[pair] for pair in prefixes]))
            compared_with += [(group, turn == len(paid) - 1) for turn in range(len(paid))]
        standardised = grouping.split(centred_by(grouping.flat(rewards), compared_with, scale=True), rewards)  # z
        rows = [
            turn_rows(attempt, "attempt", group, discounted_returns(credit or [0], self.discount))
            for (attempt, group), credit in zip(played, standardised, strict=True)
        ]
        return Collected(grouping.flat(rows), metrics=outcome_metrics(grouping.members(groups)))

    def turn_rewards(self, actor: Actor, attempt: Graded, scores: Sequence[float]) -> list[float]:
        """Each turn's gain, but the outcome for the last turn. An episode without a score has none."""
        if attempt.verdict.score is None:
            return []
        gains = np.diff([score if self.gains == "log" else np.exp(score) for score in scores])
        actor.note("gain", *gains)
        return [*gains, attempt.verdict.score if episode_of(attempt).end == "done" else self.unanswered_reward]

    def __post_init__(self) -> None:
        super().__post_init__()
        hints.check_fields("method.answer_cue", self.answer_cue, needed=["answer"])

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        actor.check_prompt(problem, actor.rollout.max_new_tokens + len(gold_cue(actor, problem, self.answer_cue)))

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        count = rollout.prompts * rollout.group_size * rollout.max_turns
        context = prompt_tokens + rollout.max_new_tokens
        beliefs = Load("belief", count, 1, context, rollout.turn_tokens, sampled=False, trained=False, scored=True)
        return [*super().loads(rollout, prompt_tokens), beliefs]
