"""The control for methods that try again after feedback. It has their feedback and their further attempts, and neither
a reflection nor a teacher. A method that does not beat it owes its gain to the feedback alone.

    first attempt   A = z(r)   given x
    retry           A = z(r)   given x, the failed attempts and their feedback

Each attempt that fails is followed by one retry, until there have been `attempts`. `z` standardises among a problem's
attempts of the same number, so a lone retry has the advantage 0. Every row has GRPO's loss in the context in which it
was sampled, and no attempt is paid for a later one's success.

A retry of a single reply continues its chat with `retry_prompt`. A retry of an episode starts from the beginning, with
`history_prompt` as a note. There `{turns}` has a line for each turn of the earlier attempts: the action, a space, and
the observation that followed. Set `attempts` to that of the method under test, which is 3 for `lamer` and `pivoarl`.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import prompts, retries, trials
from jaxreflect.methods.parts.trials import Trial, Try
from jaxreflect.methods.reflection_method import ReflectionMethod
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Graded, Group, Problem, Rollout, Start, grouping, hints

_HISTORY = "Your earlier attempts failed. These were your actions, each with what followed it:\n{turns}"


@dataclasses.dataclass(frozen=True)
class GRPOFeedback(prompts.VerdictOptions, ReflectionMethod):
    """A control: GRPO that also trains a plain retry of each failure, which is shown the feedback."""

    prompts: ClassVar = {"retry_prompt": ()}

    attempts: int = option(2, "The most attempts at a problem in one trial, counting the first.", low=2)
    retry_prompt: str = option("{verdict} {feedback}\n\nTry again.", "Asks for the retry of a single reply.")
    history_prompt: str = option(_HISTORY, "The note that an episode's retry is shown, with {turns} or {feedback}.")

    def run_stages(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        groups = actor.attempt(problems)
        played = self._play(actor, grouping.members(groups), self.attempts, lambda attempt: attempt.failed)
        rows, by_problem = grouping.flat(self.credit(groups)), grouping.split(played, [g.samples for g in groups])
        for number in range(1, self.attempts):
            retried = [[trial[number].attempt for trial in group if len(trial) > number] for group in by_problem]
            rows += grouping.flat(self.credit([*map(Group.of, problems, retried)], "retry"))
        return Collected(rows, metrics=trials.metrics(played, self.attempts))

    def _play(
        self, actor: Actor, first: Sequence[Graded], attempts: int, goes_on: Callable[[Graded], bool]
    ) -> list[Trial]:
        played = going = [[Try(attempt)] for attempt in first]
        for number in range(1, attempts):
            going = [trial for trial in going if len(trial) == number and goes_on(trial[-1].attempt)]
            for trial, group in zip(going, self._retry(actor, going), strict=True):
                trial.extend(map(Try, group.members))  # It is empty if an episode has no room for its note.
        return played

    def _retry(self, actor: Actor, failed: Sequence[Trial]) -> list[Group]:
        last = [trial[-1].attempt for trial in failed]
        if not actor.world:
            return retries.retry(actor, last, [self.request(self.retry_prompt, attempt) for attempt in last])

        def start(trial: Trial, attempt: Graded) -> Start:
            note = self.request(self.history_prompt, attempt, turns=trials.transcript(actor, trial, self))
            return Start(attempt.problem, note, follows=attempt.sample.number)

        return actor.play([*map(start, failed, last)])

    def further_attempts(self, actor: Actor, attempts: Sequence[Graded], count: int) -> list[Sequence[Graded]]:
        played = self._play(actor, attempts, count + 1, lambda attempt: not trials.is_over(attempt))
        return trials.outcomes(played, count + 1)[1:]

    def second_attempts(self, actor: Actor, attempts: Sequence[Graded]) -> Sequence[Graded]:
        return self.further_attempts(actor, attempts, 1)[0]

    def __post_init__(self) -> None:
        super().__post_init__()
        fields = "turns", "problem", "verdict", "feedback"
        hints.check_fields("method.history_prompt", self.history_prompt, optional=fields)

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        self.check_episodes(rollout)

    def stage_loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        """A load does not know whether it is of episodes, so it has room for the longer of the two contexts."""
        answer, earlier = rollout.max_new_tokens, self.attempts - 1
        chat = earlier * (answer + self.size(self.retry_prompt, prompt_tokens))
        note = self.size(self.history_prompt, prompt_tokens, turns=earlier * (answer + self.feedback_characters))
        count = rollout.prompts * rollout.group_size * earlier
        retry = Load("retry", count, 1, prompt_tokens + max(chat, note), answer)
        return [*super().stage_loads(rollout, prompt_tokens), retry]
