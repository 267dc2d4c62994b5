"""A failed reply is a right reply to another problem. With the chance `k / (k + 1)`, a failure gets a goal that it did
reach, drawn uniformly, and is cut down to what reaches it. If the verifier accepts that, it is imitated:

    L = L_GRPO - hindsight_weight * mean over the relabelled rows' tokens of log p(y' | x')

Countdown and the walks of `puzzles` know their goals. For another task, `relabel` names a function from a problem and a
reply's text to a list of (new problem, new reply). Leave out any reasoning that speaks of the old goal.

**Our reading.** The paper is about control, with an off-policy critic and a buffer, so this whole form for text is
ours. A relabelled reply was not sampled under its new prompt, and a policy gradient on it would be biased.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxreflect import plugins
from jaxreflect.engine.terms import Term
from jaxreflect.errors import UserError, refuse
from jaxreflect.methods.base import Collected, Load, Method, State
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts import written
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, Rollout, grouping
from jaxreflect.tasks import hindsight
from jaxreflect.tasks.problem import Response


@dataclasses.dataclass(frozen=True)
class HER(GRPO):
    """Imitates failed replies as answers to the goals that they did reach."""

    paper = "arXiv 1707.01495"

    relabel: str | None = option(None, "file.py:function, which lists what a reply reached. None for a built-in task.")
    relabelled_odds: float = option(4.0, "The failures that are relabelled for each that is not (k).", low=0)
    hindsight_weight: float = option(0.1, "Weight of the likelihood of the relabelled rows.", low=0)

    def learn_from(self, actor: Actor, groups: Sequence[Group], state: State) -> Collected:
        rng, rows = actor.rng(), grouping.flat(self.credit(groups))
        failures = [(index, it) for index, group in enumerate(groups) for it in group.members if it.failed]
        with plugins.blame_plugin(self.relabel or "her"):
            reached = plugins.load_object(self.relabel) if self.relabel else hindsight.reached
            goals = actor.once(lambda: [list(reached(it.problem, actor.plain_text(it.sample))) for _, it in failures])
        chosen: list[Any] = [
            (index, *its[rng.integers(len(its))])
            for (index, _), its in zip(failures, goals, strict=True)
            if its and rng.random() < self.relabelled_odds / (self.relabelled_odds + 1)
        ]
        verdicts = actor.verifier([Response(problem, reply) for _, problem, reply in chosen]) if chosen else []
        actor.note("hindsight/verified", *(verdict.correct for verdict in verdicts))
        for (index, problem, reply), verdict in zip(chosen, verdicts, strict=True):
            if verdict.correct:
                row = written.written_row(actor, actor.prompt(problem), [written.Piece(reply)], group=index)
                rows.append(written.imitated(row))
        return Collected(rows, state)

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return [*super().terms(rollout), written.term(weight=self.hindsight_weight)]

    def __post_init__(self) -> None:
        super().__post_init__()
        faults = {
            f"method.relabel must be file.py:function, not {self.relabel!r}.": self.relabel
            and not plugins.is_plugin(self.relabel),
            "A relabelled reply needs the verifier. Set method.reward=verifier.": self.reward != "verifier",
            "A buffer would keep the relabelled rows from their loss. Set method.replay=none.": self.replay == "buffer",
        }
        refuse(faults)

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        if self.relabel:
            plugins.load_object(self.relabel)
        elif not hindsight.has_goals(problem):
            raise UserError(
                f"{problem.id} is of no task whose goals are known. Set method.relabel to file.py:function."
            )

    check_environment = Method.check_environment

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        relabelled = written.load(rollout.prompts * rollout.group_size, prompt_tokens + 16, rollout.max_new_tokens)
        return [*super().loads(rollout, prompt_tokens), relabelled]
