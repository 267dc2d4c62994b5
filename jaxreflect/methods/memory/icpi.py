"""Policy iteration with a frozen model as the model of the world. The memory is every transition so far. Before each
turn, for each legal action, the helper imagines an episode that begins with it:

    Q(s, a) = sum over t of discount^t r_t

The action with the highest `Q` is played, and ties are broken at random. Reward, end and next state are predicted
apart, from shuffled examples with the same action that are balanced over their outcomes. Later actions are predicted
from the latest episodes, so the imagined policy improves as those do. With `n` such episodes stored, the action is
random with probability `1 - sigmoid(2 (n - 3))`, and always while some action has no example. **No weights change.**

The environment must list its legal actions in `Step.actions`, as `chain` does. `predictor=table` looks the examples up,
as the authors' code can, and asks no model at all. A model is asked up to four times for each imagined turn.

**Departures.** The requests are chats, and not Python to be completed. The store is bounded, and is written after each
step, so the episodes of one step do not learn from each other. An imagined episode ends at `rollout.max_turns`.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import scipy.special

from jaxreflect.errors import UserError
from jaxreflect.methods.base import Collected
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import planning, store, transcripts, turn_hooks
from jaxreflect.methods.with_memory import WithMemory
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout, Situation, View, grouping
from jaxreflect.rollout.episodes import episode_of

_USUAL_ACTIONS = 4  # For the size of the sampler, which serves more in turn.


@dataclasses.dataclass(frozen=True)
class ICPI(planning.PlanningOptions, store.StoreOptions, WithMemory):
    """Plays the action whose imagined episode pays most, with stored transitions as the examples to imagine from."""

    paper = "arXiv 2210.03821"
    needs_environment: ClassVar[bool] = True
    prompts: ClassVar = {"predict_prompt": ("examples", "query", "what?")}

    helper_temperature: float | None = 0.1
    helper_tokens: int = 64

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        state, memory = self.opened(state)
        groups = self.answer_with(actor, problems, actor.rollout.group_size, memory)
        attempts = grouping.members(groups)
        # The problems take turns, so that the latest episodes are not all of one.
        mixed = (it for turn in itertools.zip_longest(*(group.members for group in groups)) for it in turn if it)
        scored, written = [attempt for attempt in mixed if attempt.verdict.score is not None], []
        batch = memory[-1]["id"] if memory else "first"  # Not the step, which a loaded memory's games have had too.
        for place, attempt in enumerate(scored):
            written += self.transitions(actor, f"{batch}.{place}", attempt)
        store.write(actor, memory, written, self)
        return self.collected(transcripts.logged(groups), state, attempts)

    def transitions(self, actor: Actor, game: str, attempt: Graded) -> list[Entry]:
        """An entry's key is the state, and its text the next one."""
        episode, written = episode_of(attempt), []
        for number, turn in enumerate(episode.turns, 1):
            is_done = number == len(episode.turns) and episode.end == "done"
            details = {"action": actor.said(turn), "reward": turn.reward, "done": is_done, "game": game, "turn": number}
            fields = {"key": turn.position.observation, "details": details}
            written.append(store.after(actor, attempt, turn.outcome or "(nothing)", **fields))
        return written

    def answer_with(self, actor: Actor, problems: Sequence[Problem], n: int, memory: Sequence[Entry]) -> list[Group]:
        known = [*map(planning.Transition.of, memory)]
        games, tried = {it.game for it in planning.recent(known, self.recent_episodes)}, {it.action for it in known}

        def before_turn(situations: Sequence[Situation]) -> list[View]:
            rng, positions = actor.rng(), [situation.position for situation in situations]
            is_ready = rng.random(len(positions)) < scipy.special.expit(2 * (len(games) - 3))
            plans = [ready and tried.issuperset(it.actions) for ready, it in zip(is_ready, positions, strict=True)]
            actor.note("planning/planned", *plans)
            legal = ([(position.observation, action) for action in position.actions] for position in positions)
            starts = [pairs if is_planned else [] for pairs, is_planned in zip(legal, plans, strict=True)]
            views, imagined = [], planning.values(actor, grouping.flat(starts), known, self)
            for position, values in zip(positions, grouping.split(imagined, starts), strict=True):
                best = np.flatnonzero(np.equal(values, max(values))) if values else range(len(position.actions))
                views.append(View(action=position.actions[rng.choice(best)] if position.actions else None))
            return views

        return turn_hooks.attempt(turn_hooks.turn_by_turn(actor, 0), problems, n, before_turn)

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        if problem.opening and not problem.opening.actions:
            raise UserError("This method needs the legal actions, and this environment lists none in Step.actions.")

    def largest_call(self, rollout: Rollout) -> int:
        return super().largest_call(rollout) * _USUAL_ACTIONS
