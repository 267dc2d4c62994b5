"""Trains on episodes from which repaired mistakes have been removed. When a call fails, the model sees the error and
tries again, up to `repairs` times. A repair that runs takes the failed call's place, and the error leaves the context.
If the two calls are alike by difflib's ratio, the old reasoning stays and only the call changes. Otherwise the whole
turn is replaced. The episode goes on from there, and GRPO trains on its outcome.

A cleaned episode starts from the ratio 1, with no correction for the context in which its repair was sampled.

**Our reading.** A repair is played again in its new place, so its observation is true. If none runs, the episode goes
on from the first failure, and the tries are dropped.
"""

import dataclasses
import difflib
import re
from collections.abc import Sequence
from typing import ClassVar

from jaxreflect.methods.base import Load, State
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts import turn_control
from jaxreflect.options import option, pattern
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout, Start, Turn
from jaxreflect.rollout.episodes import episode_of


@dataclasses.dataclass(frozen=True)
class Cleaner(GRPO):
    """Replaces a failed tool call by its repair before the episode goes on."""

    paper = "arXiv 2601.15141"
    needs_environment: ClassVar[bool] = True

    cleaned_share: float = option(1.0, "The share of episodes that is cleaned.", low=0, high=1)
    repairs: int = option(3, "The most tries after a failed call.", low=1)
    same_call_above: float = option(0.5, "From this similarity on, only the call is replaced.", low=0, high=1)
    call_pattern: str = pattern("(?s)(?<=<tool_call>).*?(?=</tool_call>)", "Finds the call in a turn.")
    error_pattern: str = pattern(r"(?m)^\w*Error: ", "A call has failed if it was invalid, or its result has this.")
    clip_high: float = 0.28

    def judge(self, actor: Actor, problems: Sequence[Problem], sizes: Sequence[int], state: State) -> list[Group]:
        counts = actor.rng().binomial(sizes, self.cleaned_share).tolist()
        cleaned = turn_control.play_by_turns(actor, problems, counts, lambda attempts, _: self._clean(actor, attempts))
        plain = actor.attempt(problems, [size - count for size, count in zip(sizes, counts, strict=True)])

        def marked(attempt: Graded) -> Graded:
            turns = episode_of(attempt).turns
            actor.note("failed_calls", sum(map(self._has_failed, turns)))
            is_cleaned = any(turn.view.action is not None for turn in turns)
            return attempt._replace(sample=dataclasses.replace(attempt.sample, helped=is_cleaned))

        return [Group.of(a.problem, [*map(marked, a.members + b.members)]) for a, b in zip(cleaned, plain, strict=True)]

    def _clean(self, actor: Actor, attempts: Sequence[Graded]) -> list[list[Start]]:
        starts, lasts = [*map(turn_control.going_on, attempts)], [episode_of(it).turns[-1] for it in attempts]
        trying = {
            index: attempt
            for index, (attempt, last) in enumerate(zip(attempts, lasts, strict=True))
            if episode_of(attempt).end in ("paused", "turns") and last.view.action is None and self._has_failed(last)
        }
        for _ in range(self.repairs):
            again = [turn_control.start_after(attempt)._replace(anew=True) for attempt in trying.values()]
            tries = zip(trying, turn_control.one_turn(actor, again), strict=True)
            trying = {}
            for index, retry in ((index, member) for index, group in tries for member in group.members):
                turn = episode_of(retry).turns[-1]
                if self._has_failed(turn):
                    trying |= {index: retry} if episode_of(retry).end in ("paused", "turns") else {}
                elif turn.stopped and (reply := self.repaired(*map(actor.plain_text, (lasts[index], turn)))):
                    starts[index] = [turn_control.start_after(attempts[index], -1)._replace(actions=[reply])]
                    actor.count("repaired", 1)
        return starts

    def repaired(self, failed: str, repair: str) -> str | None:
        """The turn that takes the failed one's place. None if the repair is no call, as when the model gives up."""
        old, new = (re.search(self.call_pattern, text) for text in (failed, repair))
        if old and new and difflib.SequenceMatcher(None, old[0], new[0]).ratio() >= self.same_call_above:
            return failed[: old.start()] + new[0] + failed[old.end() :]
        return repair if new else None

    def _has_failed(self, turn: Turn) -> bool:
        return not turn.valid or bool(re.search(self.error_pattern, turn.outcome))

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        return [*super().loads(rollout, prompt_tokens), turn_control.load(rollout, prompt_tokens)]
