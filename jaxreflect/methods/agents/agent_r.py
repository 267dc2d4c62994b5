"""Learns to recover from a mistake, from spliced episodes. A tree search plays each problem: it descends by
`mean + exploration * sqrt(ln N_parent / N)`, expands a node into distinct sampled actions, and plays each to its end.

A good episode, whose reward reaches `good_reward`, is paired with those that are worse by more than `least_gap`. The
policy rates the bad one's actions, and the first that it calls bad, after the two have parted, is the cut. The row is

    the bad episode through the cut (no loss), an admission, the good episode from where they parted

Those rows and the good episodes are imitated. The good episode's observations are pasted, so they are untrue where the
bad actions changed the environment.

**Departures.** Each step searches with the current policy, where the paper has three rounds with a rising
`good_reward`. One request rates all the actions. No chat data is mixed in.
"""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from jaxreflect.engine.terms import Term
from jaxreflect.methods.base import Collected, Load, Method
from jaxreflect.methods.parts import prompts, turn_control, turn_search, written
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Graded, Problem, Rollout, Row, grouping, hints
from jaxreflect.rollout.episodes import episode_of, require_one_sequence

_RATE = "Was each of your actions good? For each in turn, write only yes or no."
_ADMISSION = "I have made a mistake, and need to change course."


@dataclasses.dataclass(frozen=True)
class AgentR(turn_search.TurnSearchOptions, Method):
    """Imitates bad episodes that are spliced, at the first mistake that the model finds, onto good ones."""

    paper = "arXiv 2501.11425"
    needs_environment: ClassVar[bool] = True

    good_reward: float = option(0.5, "The lowest reward of a good episode (alpha).")
    least_gap: float = option(0.2, "A bad episode is worse than the good one by more than this (beta).", low=0)
    cut_by: Literal["policy", "random"] = option("policy", "Who chooses the cut. The second is a control.")
    rate_prompt: str = option(_RATE, "Follows the bad episode.")
    rating_tokens: int = option(64, "The longest reply to that.", low=1)
    admission: str = option(_ADMISSION, "The turn that joins the two episodes.")

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        groups, rng = turn_search.search(actor, problems, self), actor.rng()
        rows, pairs = grouping.logged(groups), []
        for index, group in enumerate(groups):
            if (best := np.nan_to_num(group.rewards, nan=-math.inf).max(initial=-math.inf)) >= self.good_reward:
                good = group.members[rng.choice(np.flatnonzero(group.rewards == best))]
                worse = rng.permutation(np.flatnonzero(group.rewards < best - self.least_gap))
                pairs += [(index, group.members[place], good) for place in worse[: actor.rollout.group_size]]
                rows.append(self._row(actor, index, good, written.of_turns(episode_of(good).turns)))
        for (index, bad, good), ratings in zip(pairs, self._ratings(actor, [it[1] for it in pairs]), strict=True):
            rows.append(self._row(actor, index, good, self.spliced(actor, bad, good, ratings, rng)))
        return Collected(rows, metrics={"revisions": len(pairs)})

    def spliced(
        self, actor: Actor, bad: Graded, good: Graded, ratings: Sequence[bool], rng: np.random.Generator
    ) -> list[written.Piece]:
        """`ratings` say which of the bad episode's actions are good. If all are, it is cut at its end."""
        wrong, right = episode_of(bad).turns, episode_of(good).turns
        shared = range(min(len(wrong), len(right)) - 1)
        parted = next((at for at in shared if wrong[at].tokens != right[at].tokens), len(shared))
        blamed = (at for at, is_good in enumerate(ratings[: len(wrong)]) if at >= parted and not is_good)
        cut = next(blamed, len(wrong) - 1) if self.cut_by == "policy" else int(rng.integers(parted, len(wrong)))
        actor.note("turns_before_cut", cut - parted)
        resumed = right[parted].position
        admission = written.Piece(self.admission, True, resumed.observation or resumed.text, resumed.role)
        return [*written.of_turns(wrong[: cut + 1], trained=False), admission, *written.of_turns(right[parted:])]

    def _ratings(self, actor: Actor, episodes: Sequence[Graded]) -> list[list[bool]]:
        lasts = [(episode_of(it).turns[-1], prompts.request(self.rate_prompt, it, self)) for it in episodes]
        contexts = [
            actor.tokenizer.next_turn(it.context, it.tokens, f"{it.outcome} {ask}".strip()) for it, ask in lasts
        ]
        replies = actor.ask(contexts, self.rating_tokens) if self.cut_by == "policy" else [None] * len(contexts)
        return [[word == "yes" for word in re.findall(r"\b(yes|no)\b", actor.said(it).lower())] for it in replies]

    def _row(self, actor: Actor, group: int, good: Graded, pieces: Sequence[written.Piece]) -> Row:
        return written.written_row(actor, good.sample.context, pieces, group=group, notes={"problem": good.problem.id})

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return [written.term()]

    def __post_init__(self) -> None:
        prompts.check_options({"rate_prompt": ()}, self)

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        require_one_sequence(rollout)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        count, episode = rollout.prompts * rollout.group_size, rollout.max_new_tokens
        asked = prompt_tokens + 2 * episode + hints.size(self.rate_prompt, problem=prompt_tokens)
        return [
            turn_control.load(rollout, prompt_tokens, self.children),
            Load("rating", count, 1, asked, self.rating_tokens, trained=False),
            written.load(count + rollout.prompts, prompt_tokens, 2 * episode + hints.size(self.admission)),
        ]
