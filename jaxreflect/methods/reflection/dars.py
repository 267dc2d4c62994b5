"""A reasoner and a separate critic, both by fine-tuning alone. A group's best and worst reply are a pair, and are
compared decision by decision. A frozen teacher is told where they differ, and writes a reflection on the worst.

    reasoner:  x -> best,   and   (x, worst, reflection) -> best
    critic:    (x, worst) -> reflection,   and   (x, best) -> approval

At inference the two take turns, with no label, until the critic approves or `rounds` have passed.

**Departures.** The paper marks answers by yes-or-no criteria, and takes its pairs from a tree of those. Here a decision
is whatever `decision_pattern` finds, and pairs come from the reasoner as it learns.

**Our reading.** The limit on rounds.
"""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxreflect.engine.terms import Term
from jaxreflect.methods.base import Collected, Load, Method, Snapshot, TrainedModel
from jaxreflect.methods.parts import derived, prompts, retries, roles, written
from jaxreflect.methods.parts.written import Piece
from jaxreflect.options import option, pattern
from jaxreflect.rollout import Actor, Graded, Problem, Rollout, Row, grouping

_CRITIC = "critic"
_TEACH = "That is wrong in these decisions, counted from 1: {decisions}. Explain briefly what to look at again."
_PROMPTS = {"differences_prompt": ("decisions",), "criticise_prompt": (), "heed_prompt": ("reflection",)}


@dataclasses.dataclass(frozen=True)
class DARS(Method):
    """Fine-tunes a critic on a teacher's reflections, and a reasoner on heeding them."""

    paper = "arXiv 2502.19230"

    decision_pattern: str = pattern(r"(?i)\b(?:yes|no)\b", "Each match in a reply is one decision.")
    reflection_model: str | None = option(None, "The teacher, which may be an endpoint. None is the initial model.")
    differences_prompt: str = option(_TEACH, "Tells the teacher the {decisions} in which the worst reply differs.")
    criticise_prompt: str = option("Review that. If it is right, say only: Correct.", "Asks the critic.")
    approval: str = option("Correct.", "What the critic says of a right reply.")
    heed_prompt: str = option("A critic says: {reflection}\n\nAnswer again.", "Gives the reasoner a {reflection}.")
    reflection_tokens: int = option(256, "The longest reflection.", low=1)
    rounds: int = option(4, "At inference, the most reflections.", low=1)

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        groups, teacher = actor.attempt(problems), roles.frozen(actor, self.reflection_model)
        pairs = {
            index: (group.members[np.nanargmax(group.rewards)], group.members[np.nanargmin(group.rewards)])
            for index, group in enumerate(groups)
            if 0 < group.accuracy < 1
        }
        chats = [
            roles.after_reply(bad.problem, actor.plain_text(bad.sample), self._told(good, bad))
            for good, bad in pairs.values()
        ]
        rows, reflections = grouping.logged(groups), teacher.ask([*map(teacher.prompt, chats)], self.reflection_tokens)
        for (index, pair), reflection in zip(pairs.items(), map(teacher.said, reflections), strict=True):
            rows += self._rows(actor, index, *pair, reflection) if reflection else []
        return Collected(rows, metrics={"pairs/found": len(pairs) / len(groups)})

    def _told(self, good: Graded, bad: Graded) -> str:
        decisions = (
            [it[0].lower() for it in re.finditer(self.decision_pattern, side.sample.text)] for side in (good, bad)
        )
        differing = [str(number) for number, (a, b) in enumerate(itertools.zip_longest(*decisions), 1) if a != b]
        return prompts.request(self.differences_prompt, bad, self, decisions=", ".join(differing))

    def _rows(self, actor: Actor, group: int, good: Graded, bad: Graded, reflection: str) -> list[Row]:
        right, wrong, asking = good.sample.tokens, bad.sample.tokens, prompts.request(self.criticise_prompt, bad, self)
        heeding = prompts.request(self.heed_prompt, bad, self, reflection=reflection)
        chats = [
            (written.WRITTEN, [Piece(right)]),
            (written.WRITTEN, [Piece(wrong, False, heeding), Piece(right)]),
            (_CRITIC, [Piece(wrong, False, asking), Piece(reflection)]),
            (_CRITIC, [Piece(right, False, asking), Piece(self.approval)]),
        ]
        return [
            written.written_row(actor, good.sample.context, pieces, role=role, group=group) for role, pieces in chats
        ]

    def second_attempts(self, actor: Actor, attempts: Sequence[Graded]) -> Sequence[Graded]:
        latest, live = list(attempts), list(range(len(attempts)))
        for _ in range(self.rounds):
            shown = [derived.as_first(actor, latest[index]) for index in live]
            asked = [prompts.request(self.criticise_prompt, attempt, self) for attempt in shown]
            said = map(actor.said, retries.reflect(actor.acting_as(_CRITIC), shown, asked, self.reflection_tokens))
            faulted = [it for it in zip(live, shown, said, strict=True) if not it[2].startswith(self.approval)]
            requests = [prompts.request(self.heed_prompt, it, self, reflection=text) for _, it, text in faulted]
            again = derived.attempt_derived(actor, [attempt for _, attempt, _ in faulted], requests, 1)
            live = [index for index, *_ in faulted]
            latest = grouping.replaced(latest, live, grouping.members(again))
        return latest

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return [written.term(), written.term(_CRITIC, trains=_CRITIC)]

    def trained_models(self) -> Mapping[str, TrainedModel]:
        return {_CRITIC: TrainedModel()}

    def __post_init__(self) -> None:
        prompts.check_options(_PROMPTS, self)

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {} if self.reflection_model else {"reference": Snapshot()}

    def other_models(self) -> Sequence[str]:
        return [self.reflection_model] if self.reflection_model else []

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        reply, reflection = rollout.max_new_tokens, self.reflection_tokens
        fields = {"decisions": 4 * reply, "reflection": reflection}
        told, asked, heeded = (prompts.size(getattr(self, key), prompt_tokens, self, **fields) for key in _PROMPTS)
        context = prompt_tokens + reply + told
        return [
            super().loads(rollout, prompt_tokens)[0]._replace(trained=False),
            Load("reflection", rollout.prompts, 1, context, reflection, trained=False, model=self.reflection_model),
            written.load(2 * rollout.prompts, prompt_tokens, 2 * reply + heeded),
            written.load(2 * rollout.prompts, prompt_tokens, reply + asked + reflection, _CRITIC),
        ]
