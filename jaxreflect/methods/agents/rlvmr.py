"""Each turn begins with a tagged thought, and rules check that it does what its tag says. A turn's tag reward is 1 for

- planning, if the episode is won;
- exploring, if no earlier valid turn took this action;
- reflecting, if the last action was invalid and this one differs.

It is 0 for any other turn and for an invalid one, which all share one tag. With `z` standardising:

    A = z(total - invalid_penalty * invalid turns) + tag_weight * z(tag reward among the group's turns with that tag)

A tag that occurs once in a group keeps its reward as it is, as in the code.

**Paper and code.** The paper weights the two parts by a half each, and we follow the code.

**Departures.** The tags are taught by a cold start, which is left to `sft` on episodes. The paper has a row for each
turn, which is `rollout.history=2` or the like.
"""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxreflect.losses import centred_by
from jaxreflect.methods.base import Collected
from jaxreflect.methods.multi_turn import MultiTurn
from jaxreflect.methods.parts import transcripts
from jaxreflect.options import option, pattern
from jaxreflect.rollout import Actor, Graded, Problem, grouping
from jaxreflect.rollout.episodes import episode_of, outcome_metrics, turn_rows

_TAGS = "(?P<planning><planning>)|(?P<explore><explore>)|(?P<reflection><reflection>)"


@dataclasses.dataclass(frozen=True)
class RLVMR(transcripts.ActionOptions, MultiTurn):
    """Adds a rule-checked reward for each turn's tagged planning, exploring or reflecting."""

    paper = "arXiv 2507.22844"

    tag_pattern: str = pattern(_TAGS, "Finds a turn's tag, by the groups planning, explore and reflection.")
    tag_weight: float = option(1.0, "Weight of the tag's advantage.", low=0)
    invalid_penalty: float = option(0.1, "Taken from an episode's total for each invalid action.", low=0)
    action_pattern: str = "(?s)<action>(.*?)</action>"
    kl_weight: float = 0.01

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        groups, rows = actor.attempt(problems), []
        for index, group in enumerate(groups):
            scored = [attempt for attempt in group.members if attempt.verdict.score is not None]
            invalid = np.array([sum(not turn.valid for turn in episode_of(attempt).turns) for attempt in scored])
            totals = np.array([attempt.verdict.score for attempt in scored]) - self.invalid_penalty * invalid
            tagged = [[*self.tag_rewards(actor, attempt)] for attempt in scored]
            by_tag = grouping.split(tag_advantages(grouping.flat(tagged)), tagged)
            by_episode = centred_by(totals, [0] * len(scored), scale=True)
            for attempt, whole, turns in zip(scored, by_episode, by_tag, strict=True):
                rows += turn_rows(attempt, "attempt", index, whole + self.tag_weight * np.array(turns))
            rows += [attempt.row("attempt", index) for attempt in group.members if attempt.verdict.score is None]
        return Collected(rows, metrics=outcome_metrics(grouping.members(groups)))

    def tag_rewards(self, actor: Actor, attempt: Graded) -> Iterator[tuple[str | None, float]]:
        turns = episode_of(attempt).turns
        actions = [transcripts.action(actor, turn, self) for turn in turns]
        for at, turn in enumerate(turns):
            tag = found.lastgroup if turn.valid and (found := re.search(self.tag_pattern, turn.text)) else None
            earned = {
                "planning": attempt.verdict.correct,
                "explore": not any(turns[i].valid and actions[i] == actions[at] for i in range(at)),
                "reflection": at > 0 and not turns[at - 1].valid and actions[at] != actions[at - 1],
            }
            actor.note(f"tags/{tag or 'none'}", *([earned[tag]] if tag in earned else []))
            yield tag, float(earned.get(str(tag), 0))


def tag_advantages(tagged: Sequence[tuple[str | None, float]]) -> np.ndarray:
    tags, rewards = [tag for tag, _ in tagged], [reward for _, reward in tagged]
    return np.where([tags.count(tag) == 1 for tag in tags], rewards, centred_by(rewards, tags, scale=True))
