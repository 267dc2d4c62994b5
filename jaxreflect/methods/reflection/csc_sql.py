"""Mends a vote that may have picked the wrong answer. A group's queries vote by their results. A reviser sees one query
and its result from each of the two largest camps, and writes a group of new ones. Both groups get GRPO, on

    R = r + 0.1 [the verifier found an answer]

At inference the revised queries vote again. The verifier `sql` gives a query's rows as its answer; with another
verifier, its answers vote. Where the verifier is not asked, whole replies vote.

**Departures.** One model has both roles, and is trained in both at once. The paper trains two in turn.

**Our reading.** The reward, since the training code is not released. A unanimous group is not revised.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import credit, derived
from jaxreflect.methods.reflection_method import ReflectionMethod
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout, grouping

_MERGE = """Its result is: {result}\n\nAnother attempt is:\n{rival}\n\nIts result is: {rival_result}\n\nOne of the two \
may be right. Compare them, and give the final answer."""
_RESULT_CHARACTERS = 256


@dataclasses.dataclass(frozen=True)
class CSCSQL(ReflectionMethod):
    """Trains a revision of the two answers with the most votes, and votes again on the revisions."""

    paper = "arXiv 2505.13271"
    uses_verdicts: ClassVar[bool] = True  # Their answers, and never their scores.
    prompts: ClassVar = {"debate_prompt": ("rival", "result?", "rival_result?")}

    debate_prompt: str = option(_MERGE, "Follows the commonest answer, and shows the {rival} that came second.")
    keep_thinking: bool = option(False, "Whether {rival} includes that reply's thinking.")
    voters: int = option(64, "At inference, the queries that vote first (N). rollout.group_size are revised.", low=2)

    def run_stages(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        groups = actor.attempt(problems)
        camps = [derived.by_votes(actor, group.members) for group in groups]
        revised, rows = self._revise(actor, camps), []
        for role, stage in {"attempt": groups, "retry": revised}.items():
            rewards = [credit.shaped(group, _reward) for group in stage]
            rows += grouping.flat(self.credit(stage, role, rewards))
        for ranked, group in zip(camps, revised, strict=True):
            actor.note("retry/fired", bool(group.samples))
            actor.note("retry/second_accuracy", *(verdict.correct for verdict in group.verdicts))
            actor.note("retry/first_accuracy", *(ranked[0].verdict.correct for _ in group.verdicts))
        return Collected(rows)

    def _revise(self, actor: Actor, camps: Sequence[Sequence[Graded]]) -> list[Group]:
        """A group for each problem, which is empty unless there are two camps."""

        def request(leader: Graded, rival: Graded) -> str:
            result, other = ((it.verdict.answer or "not known")[:_RESULT_CHARACTERS] for it in (leader, rival))
            quoted = (actor.plain_text if self.keep_thinking else actor.said)(rival.sample)
            return self.request(self.debate_prompt, leader, result=result, rival=quoted, rival_result=other)

        split = {index: ranked[:2] for index, ranked in enumerate(camps) if len(ranked) > 1}
        requests = [request(*pair) for pair in split.values()]
        groups = derived.attempt_derived(actor, [leader for leader, _ in split.values()], requests)
        return grouping.replaced([Group(Problem("", ""), [], [])] * len(camps), split, groups)

    def second_attempts(self, actor: Actor, attempts: Sequence[Graded]) -> Sequence[Graded]:
        actor = derived.varied(actor)
        more = actor.attempt([attempt.problem for attempt in attempts], self.voters - 1)
        camps = [
            derived.by_votes(actor, [it, *group.members]) or [it] for it, group in zip(attempts, more, strict=True)
        ]
        revised = zip(self._revise(actor, camps), camps, strict=True)
        return [(derived.by_votes(actor, group.members) or ranked)[0] for group, ranked in revised]

    def stage_loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        fields = {"rival": rollout.max_new_tokens, "result": _RESULT_CHARACTERS, "rival_result": _RESULT_CHARACTERS}
        return derived.loads(rollout, prompt_tokens, self.size(self.debate_prompt, prompt_tokens, **fields))


def _reward(attempt: Graded) -> float:
    return (attempt.verdict.score or 0) + 0.1 * (attempt.verdict.answer is not None)
