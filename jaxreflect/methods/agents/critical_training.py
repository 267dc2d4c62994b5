"""Learns to judge actions before it learns to act. At a state of an expert's episode, the initial model samples an
action that differs from the expert's. Both are shown, and a group of replies reasons and names the better. GRPO has

    R = 1 for the expert's action, 0.1 for another that the environment accepts, -0.5 for none, and otherwise 0

After `critic_steps` steps, the expert's episodes are imitated. The expert is the column `actions`, or `Step.expert`.

**Our reading.** The reward 1, the random order of the two actions, and one random state of each episode a step. The
choice is played for one turn, to see whether it is accepted.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.engine.terms import Term
from jaxreflect.methods.base import Collected, Load, Snapshot
from jaxreflect.methods.parts import advantages, demonstrations, phases, transcripts, turn_control, written
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Group, Problem, Rollout, Turn, grouping
from jaxreflect.rollout.episodes import episode_of

_CHOOSE = "Which of these actions is better here?\n1. {first}\n2. {second}\nThink it over, and then take that action."


@dataclasses.dataclass(frozen=True)
class CriticalTraining(transcripts.ActionOptions, Staged):
    """Rewards telling an expert's action from the model's own, and then imitates the expert."""

    paper = "arXiv 2603.08706"
    needs_environment: ClassVar[bool] = True
    prompts: ClassVar = {"choose_prompt": ("first", "second")}

    choose_prompt: str = option(_CHOOSE, "The note that shows the two actions.")
    critic_steps: int = option(50, "The steps of choosing, before imitation begins.", low=0)

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        shown = demonstrations.play(actor, problems)
        if phases.current(actor, {"choosing": self.critic_steps, "imitation": 1}) == "imitation":
            return Collected([*map(written.imitated, demonstrations.rows(shown, written.WRITTEN))])
        rng, size = actor.rng(), actor.rollout.group_size
        places = [int(rng.integers(len(episode_of(episode).turns))) for episode in shown]
        starts = [*map(turn_control.start_after, shown, places)]
        offered = turn_control.one_turn(actor.acting_as("reference"), starts, size)
        asked, experts = [], []
        for start, episode, place, group in zip(starts, shown, places, offered, strict=True):
            expert = transcripts.action(actor, episode_of(episode).turns[place], self)
            others = (transcripts.action(actor, turn, self) for turn in _last_turns(group))
            if other := next((action for action in others if action and action != expert), None):
                first, second = (expert, other) if rng.random() < 0.5 else (other, expert)
                note = self.request(self.choose_prompt, start.problem, first=first, second=second)
                asked.append(start._replace(note=note))
                experts.append(expert)
        groups = []
        for group, expert in zip(turn_control.one_turn(actor, asked, size), experts, strict=True):
            rewards = [self.reward(actor, turn, expert) for turn in _last_turns(group)]
            groups.append(grouping.with_scores(group.problem, _last_turns(group), rewards))
        actor.note("choice/accuracy", *(reward == 1 for group in groups for reward in group.rewards))
        return Collected(grouping.flat(self.credit(groups)))

    def reward(self, actor: Actor, turn: Turn, expert: str) -> float:
        if not (turn.stopped and re.search(self.action_pattern, actor.said(turn))):
            return -0.5
        return float(np.select([transcripts.action(actor, turn, self) == expert, turn.valid], [1.0, 0.1]))

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return [*super().terms(rollout), written.term()]

    def check(self, actor: Actor, problem: Problem) -> None:
        demonstrations.check_problem(actor, problem)

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        advantages.check_episodes(rollout, self)

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {"reference": Snapshot()}

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        note = self.size(self.choose_prompt, prompt_tokens, first=rollout.turn_tokens, second=rollout.turn_tokens)
        turn = turn_control.load(rollout, prompt_tokens + note, rollout.group_size)
        choices = turn._replace(name="attempt", contexts=rollout.prompts, trained=True)
        return [choices, written.load(rollout.prompts, prompt_tokens, rollout.max_new_tokens)]


def _last_turns(group: Group) -> list[Turn]:
    return [episode_of(member).turns[-1] for member in group.members]
